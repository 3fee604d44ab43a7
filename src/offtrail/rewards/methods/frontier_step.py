"""A shortcut for Frontier on one env of vectors, where passing a `Batch` around is much of the cost.

It moves the same parts as `compute`. A test checks that both give the same bonuses and the same state.
"""

import numpy as np
import torch

from offtrail.core.transitions import Step
from offtrail.rewards.base import BaseReward
from offtrail.rewards.methods.frontier import Frontier, TileCounts


def bonus_of_one_step(reward: BaseReward, step: Step) -> np.ndarray | None:
    """The bonus [1] that `compute` would give for a step of packed arrays, or None to leave it to that."""
    if not (type(reward) is Frontier and _fits(reward, step)):
        return None
    steps, episodes, tiles = Step.stack([step]), reward._stream.episodes, reward.tiles
    starts = episodes.mark_one(steps.valid, ends := steps.ends)
    if not reward.backlog.hold(*steps, starts[None]):
        reward._catch_up()
        reward.backlog.hold(*steps, starts[None])
    keys, raw = tiles.keys_of(np.concatenate([step.observations, step.next_observations])), 0.0
    for lifetime, episode, own in zip(reward.lifetime_counts, reward.episode_counts, keys, strict=True):
        raw += (lifetime.visit_one(starts, own) * episode.visit_one(starts, own)) ** -0.5

    weight, normaliser = reward._schedule, reward._normaliser
    normaliser.update_one(raw)
    if weight.beta == "auto":
        weight.automatic.update(steps.rewards, ends, steps.valid)
        if weight.automatic.needs_cells:
            weight.automatic.visit(keys[:1, 1:] * tiles.fitted, steps.valid)
    bonus = weight.advance(normaliser.z_score(raw), normaliser.zero_bonus, step.terminateds.item(), np.True_)
    reward._log_raw(np.float64(raw), 1)
    reward._log(np.float64(bonus), 1)
    reward._last = torch.from_numpy(earned := np.array([[bonus]], np.float32))
    return earned[0].copy()


def _fits(reward: Frontier, step: Step) -> bool:
    """A step in the backlog shows that `compute` has set every part up for the host."""
    stream, valid = reward._stream, step.valid
    if stream.device is not None or not isinstance(valid, np.ndarray) or not len(reward.backlog):
        return False
    usual = reward.rwd_norm_type == "zscore" and reward.gamma is reward.observe is None and not reward.kappa
    return usual and reward._form is TileCounts and len(valid) == len(stream.episodes.open) == 1 and valid[0]
