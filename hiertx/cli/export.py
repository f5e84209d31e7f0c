import argparse

import hiertx


def run(arguments: argparse.Namespace) -> None:
    model = hiertx.load(arguments.workdir, step=arguments.step)
    hiertx.export(
        model, arguments.out, src=arguments.src, tgt=arguments.tgt, format=arguments.format, dtype=arguments.dtype
    )
