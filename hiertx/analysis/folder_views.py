"""Reads `LAYER/LANGUAGE.npy`, written by any model in any framework."""

import functools
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hiertx.analysis.sentences import chosen_languages
from hiertx.analysis.views import Stack, View
from hiertx.errors import UserError
from hiertx.inference.scores import evenly_spaced
from hiertx.similarity.precision import as_float32

log = logging.getLogger(__name__)


def natural_order(name: str) -> list[int | str]:
    """`layer2` comes before `layer10`."""
    return [int(part) if index % 2 else part.lower() for index, part in enumerate(re.split(r"([0-9]+)", name))]


def folder_view(folder: Path, languages: Sequence[str] | None, layer: str | None, sentences: int) -> View:
    # Names that start with a dot are the bookkeeping of macOS and Jupyter.
    found = [
        path
        for path in folder.glob("*/*.npy")
        if not path.name.startswith(".") and not path.parent.name.startswith(".")
    ]
    if not found:
        raise UserError(f"{folder} holds no LAYER/LANGUAGE.npy files, such as layer_1/tr.npy.")
    layers = sorted({path.parent.name for path in found}, key=natural_order)
    names = chosen_languages(sorted({path.stem for path in found}), languages)
    if len(names) < 2:
        raise UserError(f"There is only {names[0]} to analyse. Comparing needs two languages or more.")
    if layer is not None and layer not in layers:
        raise UserError(f"There is no layer {layer}. The layers are {', '.join(layers)}.")
    paths = {name: [folder / name / f"{code}.npy" for code in names] for name in layers}
    for files in paths.values():
        shapes = [_opened(path).shape for path in files]
        for path, shape in zip(files, shapes, strict=True):
            if shape[0] != shapes[0][0]:
                raise UserError(
                    f"{files[0]} has {shapes[0][0]} rows but {path} has {shape[0]}. "
                    "Every language needs the same sentences in the same order."
                )
    if (total := len(_opened(paths[layers[0]][0]))) > sentences:
        log.info("Using %d of the %d sentences; --sentences changes that", sentences, total)
    loaders = {name: functools.partial(_stack, files, sentences) for name, files in paths.items()}
    return View("activations", folder.resolve().name, names, names, loaders, layer or layers[-1], trees=("tree",))


def _opened(path: Path) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except FileNotFoundError as error:
        raise UserError(f"{path} is missing. Every layer needs the same languages.") from error
    except (ValueError, OSError, EOFError) as error:
        raise UserError(f"{path} is not a plain array saved by numpy.save ({error}).") from error
    if array.ndim != 2 or array.dtype.kind not in "fiu" or 0 in array.shape:
        raise UserError(f"{path} holds {array.dtype} of shape {array.shape}. It must be numbers, [sentences, width].")
    return array


def _stack(files: Sequence[Path], sentences: int) -> Stack:
    """A narrower language is padded with dead units, which change no score."""
    arrays = [_opened(path) for path in files]
    rows = evenly_spaced(range(len(arrays[0])), sentences)
    stack = np.zeros((len(arrays), len(rows), max(array.shape[1] for array in arrays)), np.float32)
    for path, array, slot in zip(files, arrays, stack, strict=True):
        values = array[rows]
        if not np.isfinite(values).all():
            raise UserError(f"{path} holds NaN or infinity. Write it again, in float32.")
        slot[:, : array.shape[1]] = as_float32(values)
    return stack
