import argparse

from etils import epath

from hiertx.data.massive import URL, download_massive


def run(arguments: argparse.Namespace) -> None:
    out = epath.Path(arguments.out).expanduser()
    languages = download_massive(out, arguments.url or URL)
    print(f"{out}: train, dev and test in {len(languages)} languages: {' '.join(languages)}")
