"""The learning rate, and when a run ends. Everything here is saved with each checkpoint."""

import math
from dataclasses import dataclass

from hiertx.config import TrainConfig

_MOST_WARMUP = 0.2
# Under this, BLEU comes from a few chance matches.
_CHANCE_BLEU = 1.0


@dataclass
class Progress:
    step: int = 0
    # Steps that the run in `train.init_from` took, when its schedule is continued.
    schedule_offset: int = 0
    # In the phase of `train.shared_first`.
    sharing: bool = False
    best_step: int | None = None
    best_bleu: float = 0.0
    best_loss: float = 0.0
    validations_since_best: int = 0
    stalled_at: int | None = None
    skipped_steps: int = 0
    skipped_in_a_row: int = 0

    @property
    def scheduled_step(self) -> int:
        """It chooses the batch and the dropout too, so a continued run does not repeat its parent's."""
        return self.step + self.schedule_offset

    def record_validation(self, bleu: float, loss: float, patience: int) -> None:
        """Loss decides until BLEU rises above chance, and breaks ties after that."""
        if self.best_step is None or _merit(bleu, loss) > _merit(self.best_bleu, self.best_loss):
            self.best_step, self.best_bleu, self.best_loss, self.validations_since_best = self.step, bleu, loss, 0
            return
        self.validations_since_best += 1
        if self.stalled_at is None and 0 < patience <= self.validations_since_best:
            self.stalled_at = self.step

    def record_step(self, finite: bool) -> None:
        self.skipped_steps += not finite
        self.skipped_in_a_row = 0 if finite else self.skipped_in_a_row + 1


def _merit(bleu: float, loss: float) -> tuple[float, float]:
    return bleu if bleu >= _CHANCE_BLEU else 0.0, -loss


def _cooldowns(config: TrainConfig, progress: Progress) -> list[tuple[int, int]]:
    """The steps after which the rate falls linearly, and at which it ends: one for the cap, and one after a stall."""
    spans = [(config.steps - round(config.cooldown * config.steps), config.steps)]
    if progress.stalled_at is not None:
        spans.append((progress.stalled_at, progress.stalled_at + round(config.cooldown * progress.stalled_at)))
    return spans


def last_step(config: TrainConfig, progress: Progress) -> int:
    return min(end for _, end in _cooldowns(config, progress))


def learning_rate(config: TrainConfig, progress: Progress, step: int) -> float:
    """Linear warm-up, then inverse-square-root decay, times the cool-down. Steps count from 1."""
    scheduled = step + progress.schedule_offset
    warmup = min(config.warmup_steps, max(1.0, _MOST_WARMUP * (config.steps + progress.schedule_offset)))
    cooling = min(1.0, *((end - step + 1) / (end - start + 1) for start, end in _cooldowns(config, progress)))
    return config.learning_rate * min(scheduled / warmup, 1.0, math.sqrt(config.warmup_steps / scheduled)) * cooling
