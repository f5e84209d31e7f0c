import argparse
import json
import logging
from typing import Any

from hiertx.cli.config_files import read_request
from hiertx.data.inspection import inspect_corpus
from hiertx.terminal import print_table

log = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> None:
    found = inspect_corpus(read_request(arguments.config, arguments.overrides).config())
    if arguments.json:
        print(json.dumps(found, indent=1))
        return
    print(f"A vocabulary of {found['vocabulary']:,} pieces, and rows of {found['row_length']} tokens")
    rows = [{"direction": name} | _row(facts) for name, facts in found["directions"].items()]
    print_table(list(rows[0]), [list(row.values()) for row in rows])
    for name, facts in found["directions"].items():
        if len(facts["corpora"]) > 1:
            print(f"{name}: " + ", ".join(f"{corpus} {pairs:,}" for corpus, pairs in facts["corpora"].items()))
    print("\n".join(f"Check {sign}." for sign in found["warnings"]) or "No signs of misalignment.")


def _row(facts: dict[str, Any]) -> dict[str, str]:
    def both(measure: str, style: str) -> str:
        return " / ".join(format(facts[side][measure], style) for side in ("source", "target"))

    def overlap(split: str) -> str:
        return f"{facts[split]['sources_in_train']:,} of {facts[split]['pairs']:,}" if split in facts else "none"

    return {
        "pairs": f"{facts['pairs']:,}",
        "dropped": f"{sum(facts['dropped'].values()):,}",
        "duplicates": f"{facts['duplicates']:,}",
        "too long": f"{facts['too_long']:.1%}",
        "share": f"{facts['share']:.1%}",
        "mean pieces": both("mean_pieces", ".1f"),
        "95% within": both("pieces_at_95_percent", "d"),
        "pieces per word": both("pieces_per_word", ".2f"),
        "dev in train": overlap("dev"),
        "test in train": overlap("test"),
    }
