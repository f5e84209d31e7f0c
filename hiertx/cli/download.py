import argparse

import hiertx

_MOST_NAMES_SHOWN = 6


def run(arguments: argparse.Namespace) -> None:
    options = {name: getattr(arguments, name) for name in ("pairs", "corpus", "url", "sha256")}
    names = hiertx.download(arguments.name, arguments.out, **options)
    more = f" and {len(names) - _MOST_NAMES_SHOWN} more" if len(names) > _MOST_NAMES_SHOWN else ""
    print(f"{arguments.out}: {', '.join(names[:_MOST_NAMES_SHOWN])}{more}")
