import argparse
from pathlib import Path

from hiertx.data.download.corpora import download_corpus

_MOST_NAMES_SHOWN = 6


def run(arguments: argparse.Namespace) -> None:
    out = Path(arguments.out).expanduser().resolve()
    names = download_corpus(arguments.name, out, arguments.pairs, arguments.corpus, arguments.url, arguments.sha256)
    more = f" and {len(names) - _MOST_NAMES_SHOWN} more" if len(names) > _MOST_NAMES_SHOWN else ""
    print(f"{out}: {', '.join(names[:_MOST_NAMES_SHOWN])}{more}")
