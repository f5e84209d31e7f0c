"""Kills `hiertx train` again and again with SIGKILL, and checks that it ends exactly where an unbroken run does.

    python scripts/kill_and_resume.py SCRATCH_DIR --kills=20

The first kills land while the vocabulary is built. The rest take turns: during a save, and at a random moment.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from etils import epath

from hiertx.demo.corpus import write_corpus
from hiertx.training.loop import Run
from hiertx.workdir import Workdir

SETTINGS = {
    "data.directions": "tr-en,az-en",
    "data.vocab_size": 400,
    "model.width": 16,
    "model.ffn_width": 32,
    "model.heads": 2,
    "model.encoder_layers": 1,
    "model.decoder_layers": 1,
    "train.batch_tokens": 512,
    "train.log_every": 2,
    "train.checkpoint_every": 5,
    "train.validate_every": 15,
    "train.validation_sentences": 4,
    "train.patience": 0,
}
STEPS_PER_KILL = 15


def kill_when(command: list[str], has_come: Callable[[], bool], delay: float) -> None:
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    while process.poll() is None and not has_come():
        time.sleep(0.002)
    time.sleep(delay)
    process.kill()
    if process.wait() != -signal.SIGKILL:
        sys.exit(f"The run ended before it could be killed:\n{process.communicate()[1]}")
    try:
        os.killpg(process.pid, 0)
    except ProcessLookupError:
        return
    sys.exit("A child outlived the killed process.")


def touched_since(start: float, folder: Path, pattern: str) -> Callable[[], bool]:
    def check() -> bool:
        try:
            return any(path.stat().st_mtime > start for path in folder.glob(pattern))
        except FileNotFoundError:
            return False

    return check


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--kills", type=int, default=20)
    arguments = parser.parse_args()
    corpus, unbroken, broken = (arguments.scratch / name for name in ("corpus", "unbroken", "broken"))
    write_corpus(epath.Path(corpus), {"train": 3000, "dev": 20}, ("en", "tr", "az"))
    settings = SETTINGS | {"data.dir": corpus, "train.steps": STEPS_PER_KILL * arguments.kills}
    train = [sys.executable, "-m", "hiertx", "train", "--config=default"]
    train += [f"--config.{key}={value}" for key, value in settings.items()]
    subprocess.run([*train, f"--workdir={unbroken}"], check=True)

    rng = random.Random(0)
    for kill in range(arguments.kills):
        if kill < max(1, arguments.kills // 6):
            moment, pattern, delay = "preparing", "manifest.json", rng.uniform(0, 0.1) + 0.1 * kill
        elif kill % 2:
            moment, pattern, delay = "saving", "checkpoints/*tmp*", rng.uniform(0, 0.15)
        else:
            moment, pattern, delay = "training", "metrics.jsonl", rng.uniform(0, 0.6)
        kill_when([*train, f"--workdir={broken}"], touched_since(time.time(), broken, pattern), delay)
        left = sorted(path.name for path in [*broken.glob("checkpoints/*")] or broken.iterdir())
        print(f"kill {kill + 1}, while {moment}, left: {' '.join(left)}", flush=True)
    subprocess.run([*train, f"--workdir={broken}"], check=True)

    expected, found = Run(Workdir(unbroken)), Run(Workdir(broken))
    jax.tree.map(np.testing.assert_array_equal, found.state, expected.state)
    steps = [[json.loads(line)["step"] for line in (each / "metrics.jsonl").open()] for each in (unbroken, broken)]
    if found.progress != expected.progress or steps[0] != steps[1]:
        sys.exit(f"The runs differ: {expected.progress} against {found.progress}; rows {steps}")
    print(f"After {arguments.kills} kills, the weights, moments, schedule and rows equal the unbroken run's.")


if __name__ == "__main__":
    main()
