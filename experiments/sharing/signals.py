"""How well do gradients, SVCCA and lineage say which large language a small one gains most beside?

    python experiments/sharing/signals.py [--measure=runs/sharing/runs/THE_SHARED_RUN]

It prints a table from signals.csv and the search's scores. `--measure` first writes that file anew.
"""

import argparse
from pathlib import Path

import pandas as pd

import hiertx
from hiertx.api.configs import request_of
from hiertx.languages.grouping import linguistic_similarity
from hiertx.studies.plan import make_plan
from hiertx.studies.runner import Runner

FOLDER = Path(__file__).parent
PAIR = ["small", "large"]
SIGNALS = ["gradients", "svcca", "both", "lineage"]


def scores_by_partner() -> pd.DataFrame:
    """Each small language's dev BLEU beside each large one, in trees that differ in nothing else."""
    rows = []
    for run, record in Runner(make_plan(request_of("sharing:search")), FOLDER).finished():
        if run.system != "relatives" and not run.system.startswith("strangers"):
            continue
        decoder = run.stated_routes().decoder
        scores = {direction.target: record["directions"][str(direction)] for direction in run.directions}
        for block in range(decoder.block_counts[0]):
            small, large = sorted(decoder.members(0, block), key=lambda code: scores[code]["training_pairs"])
            rows.append((small, large, run.system == "relatives", scores[small]["bleu"]))
    return pd.DataFrame(rows, columns=[*PAIR, "related", "bleu"])


def measure(shared_run: Path) -> pd.DataFrame:
    """For every pair of targets, what a plan reads: all the decoder's gradients, and its top layer."""
    analysis, pair = hiertx.analyze(shared_run, subsamples=0), ["language", "other"]
    gradients, svcca = analysis.gradients, analysis.pairs
    in_the_decoder = gradients[gradients.layer.str.startswith("decoder")]
    at_the_top = svcca[svcca.layer == in_the_decoder.layer.max()]
    signals = pd.DataFrame(
        {"gradients": in_the_decoder.groupby(pair).agreement.mean(), "svcca": at_the_top.set_index(pair).excess}
    )
    return signals.round(4).reset_index()


def with_signals(scores: pd.DataFrame, measured: pd.DataFrame) -> pd.DataFrame:
    signals = measured.set_index(["language", "other"])
    signals["both"] = (signals / signals.std()).sum(axis="columns")
    signals["lineage"] = [linguistic_similarity(pair)[0, 1] for pair in signals.index]
    return scores.join(pd.concat([signals, signals.swaplevel()]), on=PAIR)


def predictions(pairings: pd.DataFrame) -> pd.DataFrame:
    """Languages differ far more than their partners do, so each is measured from its own mean."""

    def centred(chosen: pd.DataFrame) -> pd.DataFrame:
        columns = ["bleu", *SIGNALS]
        return chosen[columns] - chosen.groupby("small")[columns].transform("mean")

    everyone, strangers = centred(pairings), centred(pairings[~pairings.related])
    best = set(pairings.groupby("small").bleu.idxmax())
    rows = {}
    for signal in SIGNALS:
        picked = pairings.groupby("small")[signal].idxmax()
        rows[signal] = {
            "correlation": everyone[signal].corr(everyone.bleu),
            "among strangers": strangers[signal].corr(strangers.bleu),
            "best partners found": len(best & set(picked)),
            "gain of its picks": everyone.bleu[picked].mean(),
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--measure", type=Path, help='the workdir of the search\'s system "shared"')
    if shared_run := parser.parse_args().measure:
        measure(shared_run).to_csv(FOLDER / "signals.csv", index=False)
    pairings = with_signals(scores_by_partner(), pd.read_csv(FOLDER / "signals.csv"))
    print(pairings.pivot_table("bleu", *PAIR).round(1), predictions(pairings).round(2), sep="\n\n")


if __name__ == "__main__":
    main()
