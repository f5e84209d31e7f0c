"""What a failure of Orbax or TensorStore means."""

import os
import re

# TensorStore raises nearly every status as a ValueError. These say nothing against the stored bytes.
_NOT_THE_FILES = re.compile(
    r"\b(RESOURCE_EXHAUSTED|UNAVAILABLE|DEADLINE_EXCEEDED|ABORTED|CANCELLED|PERMISSION_DENIED|UNAUTHENTICATED)\b"
)
_SYSTEM_ERROR = re.compile(r"os_error_code='(\d+)'")


def _root(error: BaseException) -> BaseException:
    """Orbax wraps the failure that matters."""
    while not isinstance(error, OSError) and error.__cause__:
        error = error.__cause__
    if code := _SYSTEM_ERROR.search(str(error)):
        return OSError(int(code[1]), os.strerror(int(code[1])))
    return error


def reason(error: BaseException) -> str:
    """Without the pages of detail that TensorStore appends."""
    root = _root(error)
    return re.split(r"\n| \[[a-z_ ]+=", str(root))[0][:300] or type(root).__name__


def is_damage(error: BaseException) -> bool:
    """Whether a file is missing or holds the wrong bytes. Memory, the network and permissions fail in other ways."""
    root = _root(error)
    of_content = isinstance(root, (FileNotFoundError, ValueError, LookupError, TypeError))
    return of_content and not _NOT_THE_FILES.search(str(root))
