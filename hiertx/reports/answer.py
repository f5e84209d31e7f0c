"""The plain sentences that a report opens with."""

from collections.abc import Sequence
from dataclasses import dataclass

_MOST_LISTED = 3


@dataclass(frozen=True)
class Answer:
    found: Sequence[str]
    certainty: Sequence[str]
    next_step: str

    @property
    def paragraphs(self) -> dict[str, str]:
        """By their headings."""
        return {"Found": " ".join(self.found), "How sure": " ".join(self.certainty), "Next": self.next_step}

    def __str__(self) -> str:
        return "\n".join(f"{heading}: {text}" for heading, text in self.paragraphs.items())


def listed(items: Sequence[str]) -> str:
    """As in "a, b and c". Of a long list it names the first few, and counts the rest."""
    if len(items) > _MOST_LISTED:
        items = [*items[: _MOST_LISTED - 1], f"{len(items) - _MOST_LISTED + 1} more"]
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
