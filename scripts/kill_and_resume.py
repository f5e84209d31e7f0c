"""Kills `hiertx train` again and again with SIGKILL, and checks that it ends exactly where an unbroken run does.

    python scripts/kill_and_resume.py SCRATCH_DIR --kills=20

The first kills land while the vocabulary is built. Each later one waits for a new checkpoint, so that the run
moves on, and then they take turns: during the next save, and at a random moment.

It runs on whatever devices JAX finds, and each kill costs one start of `train`. On a GPU, try `--kills=4` first.
"""

import argparse
import functools
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np
from etils import epath

from hiertx.cli.main import main as hiertx
from hiertx.data.toy_corpus import write_corpus
from hiertx.store.checkpoints import Checkpoints
from hiertx.store.workdir import Workdir
from hiertx.training.trainer import Trainer

# Without it, two unbroken runs on a GPU already differ. Other devices ignore it.
DETERMINISTIC = "--xla_gpu_exclude_nondeterministic_ops=true"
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
    # With these, no step depends on where the run ends.
    "train.shared_first": 0.0,
    "train.warmup_steps": 2,
    "train.cooldown": 0.0,
}


def kill_when(arguments: list[str], events: Sequence[Callable[[], bool]], delay: float) -> None:
    command = [sys.executable, "-m", "hiertx", *arguments]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    for has_come in events:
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


def kill_repeatedly(train: list[str], workdir: Path, kills: int, longest_delay: float = 1.0) -> None:
    """`train` has the arguments of a run in `workdir` that saves every 5 steps."""
    rng = random.Random(0)
    for kill in range(kills):
        touched = functools.partial(touched_since, time.time(), workdir)
        saved = touched("checkpoints/*[05]")
        if kill < max(1, kills // 6):
            moment, events, delay = "preparing", [touched("manifest.json")], rng.uniform(0, 0.1) + 0.2 * kill
        elif kill % 2:
            moment, events, delay = "saving", [saved, touched("checkpoints/*tmp*")], rng.uniform(0, longest_delay / 5)
        else:
            moment, events, delay = "running", [saved], rng.uniform(0, longest_delay)
        kill_when(train, events, delay)
        left = sorted(path.name for path in [*workdir.glob("checkpoints/*")] or workdir.iterdir())
        print(f"kill {kill + 1}, while {moment}, left: {' '.join(left)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--kills", type=int, default=20)
    arguments = parser.parse_args()
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {DETERMINISTIC}".strip()
    corpus, unbroken, broken = (arguments.scratch / name for name in ("corpus", "unbroken", "broken"))
    write_corpus(epath.Path(corpus), {"train": 3000, "dev": 20}, ("en", "tr", "az"))
    train = ["train", "--config=default"]
    train += [f"--config.{key}={value}" for key, value in (SETTINGS | {"data.dir": corpus}).items()]

    kill_repeatedly([*train, f"--workdir={broken}", "--config.train.steps=100000"], broken, arguments.kills)
    reached = max(Checkpoints(Workdir(broken)).steps(), default=0)
    # Only now does this process take the devices.
    for workdir in (broken, unbroken):
        if status := hiertx([*train, f"--workdir={workdir}", f"--config.train.steps={reached + 12}"]):
            sys.exit(status)

    expected, found = Trainer(Workdir(unbroken)), Trainer(Workdir(broken))
    jax.tree.map(np.testing.assert_array_equal, found.state, expected.state)
    steps = [[json.loads(line)["step"] for line in (each / "metrics.jsonl").open()] for each in (unbroken, broken)]
    if found.progress != expected.progress or steps[0] != steps[1]:
        sys.exit(f"The runs differ: {expected.progress} against {found.progress}; rows {steps}")
    print(f"Devices: {jax.device_count()} of kind {jax.devices()[0].device_kind}, with JAX {jax.__version__}.")
    print(f"After {arguments.kills} kills in {reached} steps, the state and rows equal the unbroken run's.")


if __name__ == "__main__":
    main()
