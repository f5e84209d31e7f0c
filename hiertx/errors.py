"""Failures that a message explains better than a traceback."""

import difflib
import signal
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in the user's input. The message names the cause and the fix; the command exits with status 2."""


class RunError(RuntimeError):
    """A run that cannot go on through no fault of its input, such as a full disk. The command exits with status 1."""


class Stopped(Exception):
    """Training saved its state and ended early because of a signal."""

    def __init__(self, number: int, step: int) -> None:
        name = signal.Signals(number).name
        super().__init__(f"Stopped by {name} and saved step {step}. Run the same command again to resume.")
        self.exit_status = 128 + number


def suggestion(typed: str, known: Iterable[str]) -> str:
    matches = difflib.get_close_matches(typed, list(known), n=1)
    return f" Did you mean {matches[0]}?" if matches else ""
