"""How far a run has come. It is saved with each checkpoint."""

from dataclasses import dataclass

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
