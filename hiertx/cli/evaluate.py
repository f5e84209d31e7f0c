import argparse
import json
import logging
from typing import Any

from hiertx.cli import runtime
from hiertx.decoding.translator import SearchOptions
from hiertx.scoring import translate_split
from hiertx.terminal import print_table
from hiertx.workdir import Workdir

log = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> None:
    runtime.configure()
    options = SearchOptions(arguments.beam or SearchOptions.beam, arguments.length_penalty, arguments.batch_size)
    workdir = Workdir.open(arguments.workdir)
    outputs = translate_split(workdir, arguments.split, options, arguments.step, arguments.data)
    scores = outputs.scores()
    if arguments.json:
        print(json.dumps(scores, indent=1))
    else:
        print_scores(scores)
    out = Workdir(arguments.out or workdir.root / "evaluation")
    try:
        outputs.save(out)
        log.info("Sources, hypotheses and references are in %s", out.root)
    except OSError as error:
        if arguments.out:
            raise
        log.warning("The translations were not saved (%s). Name a folder for them in --out.", error)


def print_scores(scores: dict[str, Any]) -> None:
    rows = [
        [
            name,
            f"{each['bleu']:.2f}",
            f"{each['chrf']:.2f}",
            f"{each['chrf++']:.2f}",
            f"{each['off_target']:.1%}",
            str(each.get("sentences", "")),
        ]
        for name, each in (scores["directions"] | {"mean": scores["mean"]}).items()
    ]
    print(f"{scores['split']} scores of step {scores['step']}, beam {scores['beam']}")
    print_table(["direction", "BLEU", "chrF", "chrF++", "off-target", "sentences"], rows)
    signatures = [signature for each in scores["directions"].values() for signature in each["signatures"].items()]
    for name, signature in dict.fromkeys(signatures):
        print(f"{name}: {signature}")
