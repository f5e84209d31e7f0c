import argparse

import hiertx


def run(arguments: argparse.Namespace) -> None:
    model = hiertx.load(arguments.workdir, step=arguments.step)
    options = {name: getattr(arguments, name) for name in ("beam", "length_penalty", "batch_size", "sample", "seed")}
    counts = hiertx.backtranslate(
        model, arguments.input, arguments.out, src=arguments.src, tgt=arguments.tgt, **options
    )
    print(
        f"Read {counts.read:,} lines and wrote {counts.written:,} pairs. "
        f"Dropped {counts.held_out:,} held out and {counts.empty:,} empty.\n"
        f"To train {arguments.tgt}-{arguments.src} on them, set data.extra_dirs={arguments.out}"
    )
