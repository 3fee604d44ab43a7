"""The one rule for when a training run or a search is stuck."""

PATIENCE = 3.0


def is_stuck(steps: int, last_progress_step: int, after: float, patience: float = PATIENCE) -> bool:
    """Whether a run is past step `after`, and `patience` times as long as it was at its last progress."""
    return steps >= max(after, patience * last_progress_step)
