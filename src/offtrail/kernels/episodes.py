"""Numbering the episodes of a stream of vector steps.

`current` [env] holds each env's open episode, or -1 between two, and `begun` counts the episodes so far.
"""

import numpy as np
import torch

from offtrail.core.numeric import Scalar
from offtrail.kernels.compiling import kernel


def plain_number(
    valid: torch.Tensor, ends: torch.Tensor, current: torch.Tensor, begun: Scalar
) -> tuple[torch.Tensor, torch.Tensor, Scalar]:
    """Whether each step [time, env] starts an episode, its episode, and `begun`. Updates `current`."""
    ends = ends & valid
    ended_before = ends.cumsum(0) - ends.long()
    # For each time, how many episodes had ended before the latest real step; -1 if none is open at first.
    latest = torch.cat([current.clamp(max=0)[None], ended_before.where(valid, -1)]).cummax(0).values
    starts = valid & (ended_before > latest[:-1])
    numbers = begun + starts.flatten().cumsum(0).view_as(starts) - 1
    episode = torch.maximum(numbers.where(starts, -1).cummax(0).values, current)
    current.copy_(episode[-1].where(latest[-1] == ends.sum(0), -1))
    return starts, episode, begun + starts.sum()


def number(
    valid: np.ndarray, ends: np.ndarray, current: np.ndarray, begun: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """`plain_number`, with results [n] for the real steps only."""
    count = np.count_nonzero(valid)
    starts, episode = np.empty(count, bool), np.empty(count, np.int64)
    return starts, episode, _number(valid, ends, current, begun, starts, episode)


@kernel
def _number(
    valid: np.ndarray,
    ends: np.ndarray,
    current: np.ndarray,
    begun: int,
    starts: np.ndarray,
    episode: np.ndarray,
) -> int:
    i = 0
    for t in range(len(valid)):
        for env in range(len(current)):
            if valid[t, env]:
                starts[i] = current[env] < 0
                if starts[i]:
                    current[env] = begun
                    begun += 1
                episode[i] = current[env]
                if ends[t, env]:
                    current[env] = -1
                i += 1
    return begun
