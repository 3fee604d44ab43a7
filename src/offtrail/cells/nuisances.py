"""Telling which entries of an observation are clocks or noise, from samples of random play.

Each function takes one array [steps + 1, entries] for each sample, and returns a Boolean for each entry.
"""

from collections import Counter

import numpy as np

from offtrail.cells.base import Sample

FEWEST_TO_COMPARE = 4
BUSY = 0.25  # an entry that changes in a smaller share of the steps is not tested for noise
PREDICTABLE = 0.2  # the least correlation, or agreement above chance, of an entry that is not noise
SAMPLES_PER_VALUE = 8  # with fewer, an entry's values count as continuous


def uncontrolled(values: list[np.ndarray], samples: list[Sample]) -> np.ndarray:
    """The entries that keep changing, and do so alike whatever the actions are.

    Under one seed that finds clocks, and all noise whose draws do not depend on the actions. Where the
    samples share no seed it finds only clocks.
    """
    seed, count = Counter(sample.seed for sample in samples).most_common(1)[0]
    if count >= FEWEST_TO_COMPARE:
        values = [own for own, sample in zip(values, samples, strict=True) if sample.seed == seed]
    changes, agreements, latest = np.zeros((3, values[0].shape[1]), np.int64)
    horizon = sorted(map(len, values))[-FEWEST_TO_COMPARE] if len(values) >= FEWEST_TO_COMPARE else 0
    for t in range(1, horizon):
        before, now = np.stack([own[t - 1 : t + 1] for own in values if len(own) > t], 1)
        changed = (now != before).any(0)
        changes += changed
        agreements += changed & (now == now[0]).all(0)
        latest[changed] = t
    return (changes >= 2) & (agreements >= 0.9 * changes) & (3 * latest >= horizon)


def noisy(values: list[np.ndarray], samples: list[Sample], *, numbers: bool = False) -> np.ndarray:
    """The entries that differ between seeds from the start, and that their last value does not predict.

    With `numbers`, no entry is taken for a label, which is much quicker for the pixels of a picture.
    """
    before, after = np.concatenate([own[:-1] for own in values]), np.concatenate([own[1:] for own in values])
    actions = np.concatenate([sample.actions for sample in samples])
    discrete = actions.dtype.kind != "f"
    found = _random_at_start(values, samples) & ((before != after).sum(0) > BUSY * len(after))
    which = np.flatnonzero(found)
    if not len(which):
        return found
    x, y = (array[:, which] - array[:, which].mean(0, dtype=float) for array in (before, after))
    found[which] = (x * y).sum(0) < PREDICTABLE * np.sqrt((x * x).sum(0) * (y * y).sum(0))
    choices = np.unique(actions, axis=0, return_inverse=True)[1].ravel() if discrete else 0
    for entry in () if numbers else np.flatnonzero(found):
        distinct, labels = np.unique([before[:, entry], after[:, entry]], return_inverse=True)
        if len(distinct) * SAMPLES_PER_VALUE <= len(after) or (discrete and (distinct % 1 == 0).all()):
            old, new = labels.reshape(2, -1)
            found[entry] = not _predicts(old + len(distinct) * choices, new)
    return found


def _random_at_start(values: list[np.ndarray], samples: list[Sample]) -> np.ndarray:
    """The entries that differ between samples after the reset, or after the same first action."""
    differs = np.zeros(values[0].shape[1], bool)
    seconds: dict[bytes, np.ndarray] = {}
    for own, sample in zip(values, samples, strict=True):
        differs |= own[0] != values[0][0]
        if len(own) > 1:
            differs |= own[1] != seconds.setdefault(sample.actions[0].tobytes(), own[1])
    return differs


def _predicts(contexts: np.ndarray, labels: np.ndarray) -> bool:
    """Whether two steps with the same context have the same label clearly more often than by chance."""

    def pairs(numbers: np.ndarray) -> int:
        counts = np.unique(numbers, return_counts=True)[1]
        return int((counts * (counts - 1)).sum())

    chance = pairs(labels) / max(1, len(labels) * (len(labels) - 1))
    agreement = pairs(contexts * (labels.max() + 1) + labels) / max(1, pairs(contexts))
    return agreement - chance > PREDICTABLE * (1 - chance)
