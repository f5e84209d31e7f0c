import argparse
import itertools
import sys

import hiertx
from hiertx.data.text import decoded_lines
from hiertx.inference.translation import SearchOptions

_LINES_AT_A_TIME = 4096


def run(arguments: argparse.Namespace) -> None:
    model = hiertx.load(arguments.workdir, step=arguments.step)
    n_best = arguments.n_best or 1
    options = {
        "beam": arguments.beam or max(n_best, SearchOptions.beam),
        "length_penalty": arguments.length_penalty,
        "batch_size": arguments.batch_size,
        "pivot": arguments.pivot,
    }
    # Refuses a wrong direction or option before waiting for input.
    model.n_best([], arguments.src, arguments.tgt, n_best, **options)
    lines = decoded_lines(sys.stdin.buffer, "stdin")
    numbers = itertools.count(1)
    while chunk := list(itertools.islice(lines, 1 if sys.stdin.isatty() else _LINES_AT_A_TIME)):
        for ranked in model.n_best(chunk, arguments.src, arguments.tgt, n_best, **options):
            number = next(numbers)
            rows = (
                [f"{number}\t{score:.4f}\t{text}" for text, score in ranked] if arguments.n_best else [ranked[0].text]
            )
            sys.stdout.buffer.write("".join(f"{row}\n" for row in rows).encode())
        sys.stdout.buffer.flush()
