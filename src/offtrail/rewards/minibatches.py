"""One shuffled pass over a batch, arranged so that the encoder sees few distinct states."""

from collections.abc import Iterator

import numpy as np
import torch

from offtrail.core.numeric import Array, arange, like, maximum
from offtrail.kernels.hashing import distinct
from offtrail.rewards.batch import Batch, Merge

RUN = 8  # neighbouring transitions that stay together, as they share states


def automatic_size(least: int, num_envs: int, samples: int) -> int:
    """`least` for up to 128 envs, and four vector steps for more, so that more envs take no more steps.

    A reward that has only been trained knows no number of envs. It takes at most 32 steps for its samples.
    """
    return max(least, -(-samples // 32) if not num_envs else 4 * num_envs if num_envs > 128 else 0)


def share_of(batch: Batch, proportion: float, rng: np.random.Generator) -> Batch:
    """A random share of the batch, in order. Its size is rounded at random, so single steps train too."""
    if proportion == 1:  # a device indexes anyway, so that its operations are the same for any number of envs
        return batch[arange(len(batch), batch.step)] if batch.on_device else batch
    count = int(proportion * len(batch) + rng.random())
    return batch[like(np.sort(rng.permutation(len(batch))[:count]), batch.step)]


def minibatches(
    batch: Batch, size: int, merge: Merge | None, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """Places in the batch and their weights, for len(batch) / size steps of the optimiser, rounded up.

    On the host and with `merge`, equal samples count as one of greater weight. The weighted losses of all the
    minibatches then add up to what they would without it.
    """
    steps = -(-len(batch) // size)
    if batch.on_device:
        order = like(rng.permutation(len(batch)), batch.step)
        real = torch.ones_like(order, dtype=torch.bool) if batch.valid is None else batch.valid[order]
        order = order.where(real, order.gather(0, real.byte().argmax()[None]))  # no network sees a filler
        shares = (real * (steps / maximum(batch.count, 1))).float()
        yield from zip(order.tensor_split(steps), shares.tensor_split(steps), strict=True)
        return
    counts: np.ndarray
    if merge is None:
        places, counts = rng.permutation(len(batch)), np.ones(len(batch))
    else:
        places, inverse = batch.distinct(merge)
        order = (
            _in_runs(batch, places, rng)
            if merge == "transitions" and steps > 1
            else rng.permutation(len(places))
        )
        places, counts = places[order], np.bincount(inverse)[order]
    if len(places) < steps:  # too few to go round: every step takes them all
        yield from [(places, (counts / len(batch)).astype(np.float32))] * steps
    else:
        weights = (counts * (steps / len(batch))).astype(np.float32)
        yield from zip(np.array_split(places, steps), np.array_split(weights, steps), strict=True)


def _in_runs(batch: Batch, places: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An order of `places` in shuffled runs: steps from one state, and consecutive steps of one env."""
    order = np.argsort(batch.env[places], kind="stable")
    order = order[np.argsort(distinct(batch.observations.index[places[order]])[1], kind="stable")]
    runs = (np.arange(len(order)) + rng.integers(RUN)) // RUN
    return order[np.argsort(rng.permutation(runs[-1] + 1)[runs], kind="stable")]
