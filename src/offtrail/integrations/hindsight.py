"""Keeping the bonus in rewards that hindsight experience replay (HER) computes anew for other goals."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from offtrail.core.errors import InputError


def add_stored_bonus(rewards: Any, infos: Any, frozen: bool) -> Any:
    """The result of a goal env's `compute_reward`, plus the bonus that each step earned, from its info."""
    if isinstance(infos, Mapping):
        return rewards + infos.get("intrinsic_reward", 0.0)
    if infos is None or not len(infos):
        return rewards
    if not frozen and not any(infos):
        raise InputError(
            "compute_reward() was given empty infos, so the relabelled rewards would lose the bonus. "
            'With HerReplayBuffer, pass replay_buffer_kwargs={"copy_info_dict": True}.'
        )
    bonus = np.array([info.get("intrinsic_reward", 0.0) for info in infos])
    return rewards + bonus.reshape(np.shape(rewards))
