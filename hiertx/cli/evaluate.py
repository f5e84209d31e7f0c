import argparse
import json
import logging
from typing import Any

from hiertx.cli import runtime
from hiertx.inference.evaluation import sets_to_score, translate_sets
from hiertx.inference.metrics import spbleu_metric
from hiertx.inference.other_systems import read_hypotheses
from hiertx.inference.translation import SearchOptions
from hiertx.store.folders import ResultFolder
from hiertx.store.identity import digest
from hiertx.store.workdir import Workdir
from hiertx.terminal import print_table

log = logging.getLogger(__name__)

_TITLES = {"bleu": "BLEU", "spbleu": "spBLEU", "chrf": "chrF", "chrf++": "chrF++"}


def run(arguments: argparse.Namespace) -> None:
    runtime.configure()
    options = SearchOptions(arguments.beam or SearchOptions.beam, arguments.length_penalty, arguments.batch_size)
    workdir, split = Workdir.open(arguments.workdir), arguments.split
    sets = sets_to_score(workdir, split, arguments.data, arguments.directions)
    others = {location: read_hypotheses(location, split, sets) for location in arguments.hypotheses}
    spbleu = spbleu_metric(arguments.spbleu) if arguments.spbleu else None
    names = [f"{split}.{direction}.{kind}" for direction in sets for kind in ("src", "hyp", "ref")]
    out = ResultFolder.named(arguments.out, workdir.root / "evaluation", "evaluate", [*names, f"{split}.scores.json"])

    outputs = translate_sets(workdir, sets, split, options, arguments.step)
    scores = outputs.scores(spbleu, others)
    if arguments.json:
        print(json.dumps(scores, indent=1))
    else:
        print_scores(scores)
    made_from = {
        "weights": [workdir.read_json(workdir.manifest_file)["id"], outputs.step],
        "data": arguments.data,
        "text": digest({str(direction): vars(lines) for direction, lines in sets.items()}),
        "search": [options.beam, options.length_penalty],
    }
    try:
        with out.writing(made_from, part=split, shared=("weights", "data")) as folder:
            outputs.save(folder)
            (folder / f"{split}.scores.json").write_text(json.dumps(scores, indent=1) + "\n")
        log.info("Sources, hypotheses and references are in %s", out.path)
    except OSError as error:
        if arguments.out:
            raise
        log.warning("The translations were not saved (%s). Name a folder for them in --out.", error)


def print_scores(scores: dict[str, Any]) -> None:
    print(f"{scores['split']} scores of step {scores['step']}, beam {scores['beam']}")
    _print_system(scores)
    for name, other in scores.get("others", {}).items():
        print(f"\n{name}, and this model's BLEU over it, by a paired bootstrap")
        _print_system(other)
    signatures = [signature for each in scores["directions"].values() for signature in each["signatures"].items()]
    for name, signature in dict.fromkeys(signatures):
        print(f"{name}: {signature}")


def _print_system(scores: dict[str, Any]) -> None:
    rows = []
    for name, each in (scores["directions"] | {"mean": scores["mean"]}).items():
        row = {"direction": name} | {title: f"{each[key]:.2f}" for key, title in _TITLES.items() if key in each}
        row |= {"off-target": f"{each['off_target']:.1%}", "sentences": str(each.get("sentences", ""))}
        if gain := scores.get("bleu_difference", {}).get(name):
            row["difference (95%)"] = "{difference:+.2f} ({low:+.2f} to {high:+.2f})".format(**gain)
            row["p"] = f"{gain['p']:.3f}"
        rows.append(row)
    print_table(list(rows[0]), [list(row.values()) for row in rows])
    for name, each in scores["directions"].items():
        for note in _notes(each):
            print(f"{name}: {note}")


def _notes(scores: dict[str, Any]) -> list[str]:
    notes = []
    if "bleu_normalised" in scores:
        notes.append(
            f"BLEU is {scores['bleu_normalised']:.2f} and chrF is {scores['chrf_normalised']:.2f} once the text is "
            "normalised (NFC, single spaces, no BOM). The table has what the sacrebleu command gives."
        )
    if "blank_rows" in scores:
        notes.append(
            f"{scores['blank_rows']:,} row(s) have a blank side. Without them, BLEU is "
            f"{scores['bleu_without_blank_rows']:.2f}."
        )
    if scores.get("sources_in_train") or scores.get("references_in_train"):
        notes.append(
            "{sources_in_train:,} sources and {references_in_train:,} references occur in training.".format(**scores)
        )
    return notes
