"""Compiles Transformer-Big for 8 and 64 H100s, and prints the memory and traffic of each way to share. It needs no GPU.

python -m benchmarks.pods --out=runs/pods.jsonl

It needs the `cuda` extra. Rows that `--out` already has are not compiled again. It fails if a tree moves over 1.25
times the bytes of full sharing while each device has one group.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from tabulate import tabulate

_SYSTEMS = {
    "full sharing": ["--config=kudugunta:full"],
    "tree": ["--config=kudugunta:tree"],
    "rank-8 tree": ["--config=kudugunta:tree", "--config.model.branch_rank=8"],
}
# Devices and groups. A step has 524,288 tokens in all three.
_PODS = ((64, 64), (8, 8), (8, 64))
_MOST_TRAFFIC = 1.25


def compiled(system: str, devices: int, groups: int) -> dict[str, Any]:
    flags = [*_SYSTEMS[system], f"--devices={devices}", f"--config.train.groups={groups}"]
    command = [sys.executable, "-m", "hiertx", "train", "--dry_run", "--target=h100", "--json", *flags]
    return {"system": system} | json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    out = parser.parse_args().out
    saved = map(json.loads, out.read_text().splitlines()) if out.exists() else ()
    found = {(each["system"], each["devices"], each["groups"]): each for each in saved}
    rows, passed = [], True
    for devices, groups in _PODS:
        for system in _SYSTEMS:
            if (system, devices, groups) not in found:
                found[system, devices, groups] = compiled(system, devices, groups)
                with out.open("a") as file:
                    print(json.dumps(found[system, devices, groups]), file=file)
            own = found[system, devices, groups]
            ratio = own["collective_bytes"] / found["full sharing", devices, groups]["collective_bytes"]
            passed &= ratio <= _MOST_TRAFFIC or groups > devices
            gibibytes = [f"{own[name] / 2**30:.2f}" for name in ("state_bytes", "temporary_bytes")]
            rows.append(
                [devices, groups, system, f"{own['collective_bytes'] / 2**20:,.0f}", f"{ratio:.2f}", *gibibytes]
            )
    headers = ["H100s", "Groups", "Sharing", "MiB moved", "Over full sharing", "State, GiB", "Temporaries, GiB"]
    print(tabulate(rows, headers, "github", disable_numparse=True))
    raise SystemExit(0 if passed else 1)


if __name__ == "__main__":
    main()
