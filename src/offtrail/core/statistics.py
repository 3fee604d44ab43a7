"""Running means and variances, in float64, of arrays or of tensors."""

import math
from typing import Any

import numpy as np

from offtrail.core.numeric import Array, Portable, Scalar, cast, exp, maximum, total, where
from offtrail.core.state import state_keys


class Moments(Portable):
    """The mean and variance (divisor n) of a stream of samples of one shape. They stay where the samples are.

    With `memory`, a sample's weight falls by a factor e for every `memory` later samples, whatever the
    size of the batches. Without it all samples weigh the same.
    """

    saved = state_keys("count", "mean", "var")

    def __init__(self, shape: tuple[int, ...] = (), memory: Scalar = math.inf) -> None:
        self.memory = memory
        self.count: Scalar = 0.0
        self.mean: Array = np.zeros(shape)[()]
        self.var: Array = np.zeros(shape)[()]

    @property
    def std(self) -> Array:
        return self.var**0.5

    def update(self, samples: Array, mask: Array | None = None) -> None:
        """Take in a batch [n, *shape], which may be empty, or what `mask` marks of [..., *shape]."""
        if mask is not None and isinstance(samples, np.ndarray):
            samples, mask = samples[mask], None
        if not samples.shape[0]:
            return
        samples = cast(samples, "float64")
        if mask is None and samples.shape[0] == 1:
            self.merge(1, samples[0], 0.0)
            return
        if mask is None:
            count = divisor = samples.shape[0]
        else:
            count = total(mask)
            divisor = maximum(count, 1)
            samples = samples.flatten(0, mask.ndim - 1)
            mask = mask.reshape(-1, *[1] * (samples.ndim - 1))

        def average(values: Array) -> Array:
            return (values if mask is None else where(mask, values, 0)).sum(0) / divisor

        mean = average(samples)
        self.merge(count, mean, average((samples - mean) ** 2))

    def merge(self, count: Scalar, mean: Array, var: Array) -> None:
        """Take in the moments of a batch (Chan et al. 1979)."""
        self.follow(mean)
        self.count = self.count * exp(-count / self.memory) + count
        share = count / maximum(self.count, 1e-300)
        shift = mean - self.mean
        self.mean = self.mean + share * shift
        self.var = (1 - share) * self.var + share * var + share * (1 - share) * shift**2

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._device, self.count = None, float(state["count"])
        self.mean, self.var = (
            np.asarray(state[key], np.float64).reshape(np.shape(self.mean)).copy()[()]
            for key in ("mean", "var")
        )
