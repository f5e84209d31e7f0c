"""Sends each row of metrics to a tracker. This one is TensorBoard; for Weights & Biases, pass `on_metrics=wandb.log`.

python examples/log_to_tracker.py CONFIG WORKDIR TRACKER_DIR
"""

import sys
from typing import Any

from tensorboardX import SummaryWriter

import hiertx


def main(config: str, workdir: str, tracker_dir: str) -> hiertx.Model:
    with SummaryWriter(tracker_dir) as tracker:

        def log(row: dict[str, Any]) -> None:
            if row["loss"] is not None:  # It is None if every step since the last row was skipped.
                tracker.add_scalar("train/loss", row["loss"], row["step"])
            if "dev" in row:
                tracker.add_scalar("dev/bleu", row["dev"]["bleu"], row["step"])

        return hiertx.train(hiertx.get_config(config), workdir, on_metrics=log)


if __name__ == "__main__":
    hiertx.set_up_process()
    main(*sys.argv[1:])
