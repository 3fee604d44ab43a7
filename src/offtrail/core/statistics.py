"""Running means and variances, in float64."""

import numpy as np

from offtrail.core.state import Stateful, state_keys


class Moments(Stateful):
    """The mean and variance (divisor n) of a stream of samples of one shape.

    With `memory`, a sample's weight falls by a factor e for every `memory` later samples, whatever the
    size of the batches. Without it all samples weigh the same.
    """

    saved = state_keys("count", "mean", "var")

    def __init__(self, shape: tuple[int, ...] = (), memory: float = np.inf) -> None:
        self.memory = memory
        self.count = 0.0
        self.mean = np.zeros(shape)
        self.var = np.zeros(shape)

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.var)

    def update(self, samples: np.ndarray) -> None:
        """Take in a batch [n, *shape], which may be empty."""
        if len(samples):
            self.merge(len(samples), samples.mean(0, dtype=np.float64), samples.var(0, dtype=np.float64))

    def merge(self, count: float, mean: np.ndarray, var: np.ndarray) -> None:
        """Take in the moments of a batch (Chan et al. 1979)."""
        self.count = float(self.count * np.exp(-count / self.memory) + count)
        share = count / self.count
        shift = mean - self.mean
        self.mean = np.asarray(self.mean + share * shift)
        self.var = np.asarray((1 - share) * self.var + share * var + share * (1 - share) * shift**2)
