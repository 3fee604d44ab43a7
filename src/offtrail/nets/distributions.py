"""Action distributions. Sampling is done in NumPy, so one generator decides a run on any device."""

import math

import numpy as np
import torch
from torch import nn

from offtrail.core.actions import ActionCodec, one_hot


class Categorical(nn.Module):
    """Independent choices. Its parameters are the logits of each choice, side by side."""

    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        self.sizes = sizes
        ends = np.cumsum(sizes)
        self._slices = [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]

    def forward(self, outputs: torch.Tensor) -> torch.Tensor:
        return outputs

    def sample(self, logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        noisy = logits - np.log(rng.standard_exponential(logits.shape) + 1e-300)  # the Gumbel-max trick
        if len(self.sizes) == 1:
            return noisy.argmax(1)[:, None]
        return np.stack([noisy[:, where].argmax(1) for where in self._slices], 1)

    # The most likely action often walks in circles where the view is partial, so evaluation samples too.
    evaluation_action = sample

    def log_prob_and_entropy(
        self, logits: torch.Tensor, actions: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The log-probability of `actions` [n, width] and the entropy, each [n]."""
        # Softmax is several times faster across a few long rows than along many short ones.
        parts = [part.log_softmax(0) for part in logits.t().contiguous().split(self.sizes)]
        chosen = [part.gather(0, column[None])[0] for part, column in zip(parts, actions.t(), strict=True)]
        every = parts[0] if len(parts) == 1 else torch.cat(parts)
        return sum(chosen[1:], chosen[0]), -(every.exp() * every).sum(0)

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """Actions as a network's input: one-hot."""
        return one_hot(actions, self.sizes)


class Gaussian(nn.Module):
    """A diagonal Gaussian with a learned deviation that is the same in every state.

    Its parameters are the means, then the log-deviations. The network works in units of the
    space's half-range, so that any bounds suit it.
    """

    centre: torch.Tensor
    radius: torch.Tensor

    def __init__(self, codec: ActionCodec) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.zeros(codec.width))
        self._centre, self._radius = box_frame(codec)
        self.register_buffer("centre", torch.tensor(self._centre), persistent=False)
        self.register_buffer("radius", torch.tensor(self._radius), persistent=False)

    def forward(self, outputs: torch.Tensor) -> torch.Tensor:
        return torch.cat([outputs, self.log_std.expand_as(outputs)], 1)

    def sample(self, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        mean, log_std = np.split(parameters, 2, 1)
        return self._centre + self._radius * (
            mean + np.exp(log_std) * rng.standard_normal(mean.shape, np.float32)
        )

    def evaluation_action(self, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._centre + self._radius * np.split(parameters, 2, 1)[0]

    def log_prob_and_entropy(
        self, parameters: torch.Tensor, actions: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The log-density of `actions` [n, width] and the entropy, each [n], in units of the half-range."""
        mean, log_std = parameters.chunk(2, 1)
        z = ((actions - self.centre) / self.radius - mean) * (-log_std).exp()
        spread = log_std.sum(1) + 0.5 * math.log(2 * math.pi) * mean.shape[1]
        return -0.5 * z.square().sum(1) - spread, spread + 0.5 * mean.shape[1]

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """Actions as a network's input: within [-1, 1]."""
        return np.clip((actions - self._centre) / self._radius, -1, 1)


def box_frame(codec: ActionCodec, scale: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """The centre, and `scale` times the half-range, of each entry of a Box. One without bounds is ±1."""
    low, high = codec.bounds()
    bounded = (high > low) & np.isfinite(low) & np.isfinite(high)
    low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
    return ((high + low) / 2).astype(np.float32), (scale * (high - low) / 2).astype(np.float32)
