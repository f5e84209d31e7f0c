"""Multilingual translation with layers shared along a language tree, and SVCCA analysis.

The names in `__all__` are the public interface. Every module inside the package is private and may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hiertx.api.analysis import Analysis, analyze
    from hiertx.api.studies import loop, robustness, study
    from hiertx.api.study_results import LoopResult, RobustnessResult, StudyResult
    from hiertx.inference.model import load
    from hiertx.similarity.api import cka, pwcca, svcca, svcca_matrix

__all__ = [
    "Analysis", "LoopResult", "RobustnessResult", "StudyResult",
    "analyze", "cka", "load", "loop", "pwcca", "robustness", "study", "svcca", "svcca_matrix",
]  # fmt: skip
_HOMES = {
    **dict.fromkeys(["Analysis", "analyze"], "hiertx.api.analysis"),
    **dict.fromkeys(["loop", "robustness", "study"], "hiertx.api.studies"),
    **dict.fromkeys(["LoopResult", "RobustnessResult", "StudyResult"], "hiertx.api.study_results"),
    **dict.fromkeys(["cka", "pwcca", "svcca", "svcca_matrix"], "hiertx.similarity.api"),
    "load": "hiertx.inference.model",
}


def __getattr__(name: str) -> Any:
    # Importing on first use keeps JAX out of `hiertx --help`.
    if name not in _HOMES:
        raise AttributeError(f"module 'hiertx' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
