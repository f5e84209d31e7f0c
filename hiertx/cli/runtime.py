"""Process-wide settings that make the commands faster. The Python API leaves the caller's process alone."""

import ctypes
import inspect
import logging
import os
import platform
import sys

import jax

from hiertx.workdir import cache_folder

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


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
    if platform.libc_ver()[0] == "glibc" and "GLIBC_TUNABLES" not in os.environ:
        # By default glibc maps and unmaps a CPU step's buffers every time, and the kernel zeroes each page again.
        libc = ctypes.CDLL(None)
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**30), (_M_ARENA_MAX, 1)):
            libc.mallopt(option, value)
