"""Normalising a raw bonus, and running moments that do not depend on how steps are chunked."""

import numpy as np

from offtrail.core.returns import running_sums
from offtrail.core.state import Stateful, state_keys
from offtrail.core.statistics import Moments
from offtrail.rewards.batch import Batch

# The z-score's moments move. They span a share of the samples so far, or an untrained network's
# huge first errors would set the deviation, and so silence the bonus, for a long time.
SHARE, LEAST_MEMORY, MEMORY = 1 / 12, 256, 80_000
LEAST_SPREAD = 0.02  # of the mean: a bonus that hardly varies is not blown up
WORST = -3.0  # deviations: a raw 0 can lie far below any bonus that a step really earns


class Normaliser(Stateful):
    """One of none, rms, minmax and zscore. With `gamma`, the deviation is that of discounted sums."""

    saved = state_keys("bonuses", "returns", "sums", "seen")

    def __init__(self, kind: str, gamma: float | None) -> None:
        self.kind, self.gamma = kind, gamma
        self.bonuses, self.returns = Moments(), Moments()
        self.seen = 0
        self.sums = np.zeros(0)

    def update(self, raw: np.ndarray, batch: Batch) -> None:
        if self.kind not in ("rms", "zscore") or not len(raw):
            return
        self.seen += len(raw)
        if self.kind == "zscore":
            self.bonuses.memory = self.returns.memory = min(max(SHARE * self.seen, LEAST_MEMORY), MEMORY)
        mean = raw.sum() / len(raw)  # NumPy's own mean and var take longer than the rest of a single step
        self.bonuses.merge(len(raw), mean, (raw - mean) @ (raw - mean) / len(raw))
        if self.gamma is not None:
            valid = batch.packed.valid
            start = self.sums if len(self.sums) == batch.num_envs else np.zeros(batch.num_envs)
            sums, self.sums = running_sums(batch.spread(raw), start, self.gamma, np.zeros_like(valid), valid)
            self.returns.update(sums[valid])

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        if self.kind == "none" or not len(raw):
            return raw
        if self.kind == "minmax":
            low, high = raw.min(), raw.max()
            constant = high - low <= 1e-5 * max(abs(low), abs(high))  # up to rounding in float32
            return np.zeros_like(raw) if constant else (raw - low) / (high - low)
        return (raw - self.bonuses.mean if self.kind == "zscore" else raw) / self._deviation

    @property
    def worn(self) -> float:
        """What a raw bonus of 0 becomes."""
        return max(-float(self.bonuses.mean) / self._deviation, WORST) if self.kind == "zscore" else 0.0

    @property
    def _deviation(self) -> float:
        moments = self.bonuses if self.gamma is None else self.returns
        return max(float(moments.var) ** 0.5, LEAST_SPREAD * abs(float(moments.mean))) or 1.0


class StepMoments(Stateful):
    """Cumulative moments as they stand after each vector step."""

    saved = state_keys(
        "totals",
    )

    def __init__(self) -> None:
        self.totals = np.zeros(3)  # the count, the sum and the sum of squares

    def advance(self, values: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take in the finite ones of `values` [n, k]; give the mean and deviation [n] up to each `step`."""
        known = np.isfinite(values)
        values = np.where(known, values, 0).astype(np.float64)
        by_step = [np.bincount(step, terms.sum(1)) for terms in (known, values, values**2)]
        totals = self.totals[:, None] + np.cumsum(by_step, 1)
        self.totals = totals[:, -1].copy()
        mean, square = totals[1:] / np.maximum(totals[0], 1)
        return mean[step], np.sqrt(np.maximum(square - mean**2, 0))[step]
