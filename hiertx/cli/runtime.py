"""Process-wide settings that make the commands faster. The Python API leaves the caller's process alone."""

import inspect
import logging
import sys

import jax

from hiertx.store.workdir import cache_folder


def _unless_abandoned_transfer(failure: "sys.UnraisableHookArgs") -> None:
    """When one array fails to load or save, Orbax closes its event loop on the transfers of all the others."""
    waiting = inspect.iscoroutine(failure.object) and "orbax" in failure.object.cr_code.co_filename
    if not (waiting or str(failure.exc_value) == "Event loop is closed"):
        sys.__unraisablehook__(failure)


def configure() -> None:
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
    # Orbax logs a failed read or write once for each array. hiertx reports it once.
    for library in ("absl", "asyncio"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    sys.unraisablehook = _unless_abandoned_transfer
