"""Times training and decoding in this checkout and in an older one, side by side, on Linux."""

import argparse
import dataclasses
import json
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.bench import ADAFACTOR, Bench
from benchmarks.turns import Contender, in_turn

_WINDOW_STEPS = 10
_BATCH_SIZE = 128
_SENTENCES = 256


def command_in(checkout: Path, command: Sequence[object]) -> list[str]:
    return ["env", f"--chdir={checkout}", f"PYTHONPATH={checkout}", *map(str, command)]


def _moved_to(checkout: Path, contender: Contender) -> Contender:
    return dataclasses.replace(contender, command=command_in(checkout, contender.command))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--other", type=Path, required=True, help="the older checkout")
    parser.add_argument("--multi30k", type=Path, required=True, help="with train, dev and test in en and de")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=7)
    given = parser.parse_args()
    # Contenders run until they are killed, which a plain SIGTERM would skip.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    scratch, multi30k = given.out.resolve(), given.multi30k.resolve()
    scratch.mkdir(parents=True, exist_ok=True)
    bench = Bench(multi30k, multi30k, scratch, sys.executable, None, given.rounds, settings={})
    checkouts = {"this": Path(__file__).parents[1], "other": given.other.resolve()}

    # The older checkout trains the model that both decode, since only its format is sure to open in both.
    model = scratch / "model"
    training = bench.train_command(model, {"train.steps": 300, "train.validate_every": 300})
    subprocess.run(command_in(checkouts["other"], training), check=True)
    job = bench.new_folder()
    (job / "sentences.json").write_text(json.dumps([{"text": pair[0]} for pair in bench.pairs("test")[:_SENTENCES]]))

    settings = {"this": ADAFACTOR, "other": {}}
    trainers = {name: _moved_to(path, bench.trainer(_WINDOW_STEPS, settings[name])) for name, path in checkouts.items()}
    decoders = {}
    for name, path in checkouts.items():
        worker = bench.worker("decode", model, job, _BATCH_SIZE)
        # Checkouts differ in whether their worker sets the allocator. With this variable, neither does.
        worker.command = ["env", "GLIBC_TUNABLES=", *worker.command]
        decoders[name] = _moved_to(path, worker)
    results = {
        "training": in_turn(trainers, given.rounds),
        "decoding": in_turn(decoders, given.rounds),
        "same_translations": decoders["this"].rows[0]["outputs"] == decoders["other"].rows[0]["outputs"],
    }
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
