"""Normalising a raw bonus, and running moments that do not depend on how steps are chunked."""

import math

import numpy as np

from offtrail.core.numeric import Array, Portable, Scalar, cast, maximum, minimum, namespace, where, zeros
from offtrail.core.returns import running_sums
from offtrail.core.state import state_keys
from offtrail.core.statistics import Moments
from offtrail.rewards.batch import Batch

# The z-score's moments move. They span a share of the samples so far, or an untrained network's
# huge first errors would set the deviation, and so silence the bonus, for a long time.
SHARE, LEAST_MEMORY, MEMORY = 1 / 12, 256.0, 80_000.0
LEAST_SPREAD = 0.02  # of the mean: a bonus that hardly varies is not blown up
WORST = -3.0  # deviations: a raw 0 can lie far below any bonus that a step really earns


class Normaliser(Portable):
    """One of none, rms, minmax and zscore. With `gamma`, the deviation is that of discounted sums."""

    saved = state_keys("bonuses", "returns", "sums", "seen")

    def __init__(self, kind: str, gamma: float | None) -> None:
        self.kind, self.gamma = kind, gamma
        self.bonuses, self.returns = Moments(), Moments()
        self.seen: Scalar = 0
        self.sums: Array = np.zeros(0)

    def update(self, raw: Array, batch: Batch) -> None:
        if self.kind not in ("rms", "zscore") or not batch.most:
            return
        self.follow(raw)
        self._count(batch.count)
        self.bonuses.update(raw, batch.valid)
        if self.gamma is not None:
            valid = batch.packed.valid
            start = self.sums if len(self.sums) == batch.num_envs else zeros(batch.num_envs, raw)
            sums, self.sums = running_sums(batch.spread(raw), start, self.gamma, valid & ~valid, valid)
            self.returns.update(sums, valid)

    def update_one(self, raw: float) -> None:
        """`update` by one step on the host, without `gamma`."""
        self._count(1)
        self.bonuses.merge(1, raw, 0.0)

    def __call__(self, raw: Array, valid: Array | None = None) -> Array:
        """The normalised bonus [n]. Only the `valid` ones set the range of "minmax"."""
        if self.kind == "none" or not len(raw):
            return raw
        if self.kind == "minmax":
            low, high = (
                raw if valid is None else where(valid, raw, bound) for bound in (math.inf, -math.inf)
            )
            low, high = low.min(), high.max()
            varies = high - low > 1e-5 * maximum(abs(low), abs(high))  # by more than rounding in float32
            return where(varies, raw - low, raw * 0) / where(varies, high - low, 1.0)
        self.follow(raw)
        return self.z_score(raw) if self.kind == "zscore" else raw / self._deviation

    def z_score(self, raw: Array) -> Array:
        return (raw - self.bonuses.mean) / self._deviation

    @property
    def zero_bonus(self) -> Scalar:
        """What a raw bonus of 0 becomes."""
        return maximum(self.z_score(0.0), WORST) if self.kind == "zscore" else 0.0

    def _count(self, steps: Scalar) -> None:
        self.seen = self.seen + steps
        if self.kind == "zscore":
            memory = minimum(maximum(SHARE * self.seen, LEAST_MEMORY), MEMORY)
            self.bonuses.memory = self.returns.memory = memory

    @property
    def _deviation(self) -> Scalar:
        moments = self.bonuses if self.gamma is None else self.returns
        deviation = maximum(moments.std, LEAST_SPREAD * abs(moments.mean))
        return where(deviation > 0, deviation, 1.0)


class StepMoments(Portable):
    """Cumulative moments as they stand after each vector step."""

    saved = state_keys("totals")

    def __init__(self) -> None:
        self.totals: Array = np.zeros(3)  # the count, the sum and the sum of squares

    def advance(self, values: Array, batch: Batch) -> tuple[Array, Array]:
        """Take in the finite ones of `values` [n, k]; give the mean and deviation [n] up to each step."""
        self.follow(values)
        xp = namespace(values)
        known = xp.isfinite(values)
        values = cast(where(known, values, 0), "float64")
        terms = xp.stack([cast(known, "float64").sum(1), values.sum(1), (values * values).sum(1)], 1)
        totals = self.totals + batch.spread(terms).sum(1).cumsum(0)
        self.totals = totals[-1] + 0
        mean, square = totals.T[1:] / maximum(totals[:, 0], 1)
        return mean[batch.step], (maximum(square - mean**2, 0) ** 0.5)[batch.step]
