"""Times `hiertx.svcca_matrix` against the NumPy recipe applied pair by pair, or measures memory at full size.

python benchmarks/svcca.py speed     # 40 languages, n=2,000, d=128
python benchmarks/svcca.py memory    # 103 languages, n=3,000, d=1,024
python benchmarks/svcca.py analyze   # the whole `hiertx analyze` command on 1,000 languages, n=200, d=8
"""

import argparse
import itertools
import resource
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Float

import hiertx
from hiertx.languages import codes


def languages(count: int, samples: int, width: int, decay: float) -> Float[np.ndarray, "languages n d"]:
    """Noisy views of one signal. `decay` shapes the spectrum, and so sets the kept rank."""
    rng = np.random.default_rng(0)
    shared = rng.standard_normal((samples, width), np.float32)
    spectrum = np.exp(-decay * np.arange(width, dtype=np.float32) / width)
    stack = np.empty((count, samples, width), np.float32)
    for view in stack:
        view[:] = (shared + rng.standard_normal(shared.shape, np.float32)) * spectrum
    return stack


def numpy_svcca(x: Float[np.ndarray, "n d"], y: Float[np.ndarray, "n d"]) -> float:
    """The leanest form of the recipe: two SVDs that also whiten, and one more for the correlations."""
    bases = []
    for view in (x, y):
        left, values, _ = np.linalg.svd(view - view.mean(0), full_matrices=False)
        bases.append(left[:, : np.searchsorted(np.cumsum(values**2) / np.sum(values**2), 0.99) + 1])
    return np.linalg.svd(bases[0].T @ bases[1], compute_uv=False).mean()


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def speed() -> None:
    stack = languages(40, 2000, 128, decay=2.5)
    on_device, in_float64 = jax.device_put(stack), stack.astype(np.float64)
    first = seconds(lambda: hiertx.svcca_matrix(on_device))
    ours = sorted(seconds(lambda: hiertx.svcca_matrix(on_device)) for _ in range(5))
    expected: dict[tuple[int, int], float] = {}
    pairs = list(itertools.combinations(range(len(stack)), 2))
    theirs = seconds(lambda: expected.update({(i, j): numpy_svcca(in_float64[i], in_float64[j]) for i, j in pairs}))
    found = np.asarray(hiertx.svcca_matrix(on_device))
    print(f"hiertx: {ours[2]:.2f} s (median of 5, {ours[0]:.2f} to {ours[-1]:.2f}; first call {first:.2f})")
    print(f"NumPy, {len(pairs)} pairs: {theirs:.1f} s, which is {theirs / ours[2]:.1f} times as long")
    print(f"largest difference: {max(abs(found[pair] - score) for pair, score in expected.items()):.1e}")


def memory() -> None:
    stack = languages(103, 3000, 1024, decay=4.15)
    took = seconds(lambda: hiertx.svcca_matrix(stack))
    print(f"{took:.0f} s; peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB, input included")


def write_families(layer: Path, count: int, samples: int, width: int) -> None:
    """Varieties of real languages, so that the tests of family and script run too. A family shares a signal."""
    rng = np.random.default_rng(0)
    two_letters = map("".join, itertools.product(string.ascii_lowercase, repeat=2))
    families = {code: language.family for code in two_letters if (language := codes.lookup(code))}
    signals = {family: rng.standard_normal((samples, width)) for family in sorted(set(families.values()))}
    layer.mkdir(parents=True)
    for number, code in zip(range(count), itertools.cycle(families)):
        values = signals[families[code]] + rng.standard_normal((samples, width))
        np.save(layer / f"{code}_{number}.npy", values.astype(np.float32))


def analyze() -> None:
    with tempfile.TemporaryDirectory() as folder:
        activations, out = Path(folder, "activations"), Path(folder, "out")
        write_families(activations / "layer", 1000, 200, 8)
        command = [sys.executable, "-m", "hiertx", "analyze", f"--activations={activations}", f"--out={out}"]
        took = seconds(lambda: subprocess.run(command, check=True).returncode)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        sizes = [f"{name} {(out / name).stat().st_size / 1e6:.0f} MB" for name in ("report.html", "pairs.csv")]
    print(f"{took:.0f} s; peak {peak / 2**20:.1f} GiB; {', '.join(sizes)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    measures = {"speed": speed, "memory": memory, "analyze": analyze}
    parser.add_argument("measure", choices=measures)
    measure = parser.parse_args().measure
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    measures[measure]()
