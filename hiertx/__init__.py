"""Multilingual translation with layers shared along a language tree, and SVCCA analysis.

The names in `__all__` are the public interface. Every module inside the package is private and may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hiertx.inference.model import load
    from hiertx.similarity.api import svcca, svcca_matrix

__all__ = ["load", "svcca", "svcca_matrix"]
_HOMES = {"load": "hiertx.inference.model", "svcca": "hiertx.similarity.api", "svcca_matrix": "hiertx.similarity.api"}


def __getattr__(name: str) -> Any:
    # Importing on first use keeps JAX out of `hiertx --help`.
    if name not in _HOMES:
        raise AttributeError(f"module 'hiertx' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
