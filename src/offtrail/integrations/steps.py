"""Transitions from what a vector env returns, as arrays or as tensors."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from offtrail.core.arrays import as_array, check_shape, finite_floats, leaves_of, map_leaves
from offtrail.core.errors import InputError
from offtrail.core.numeric import Array, is_tensor, placed, where
from offtrail.core.spaces import Spaces
from offtrail.core.transitions import Step, Transitions
from offtrail.integrations.last_observations import last_observation, last_observations
from offtrail.rewards.reading.samples import Reader


class Steps:
    """Makes a `Step` of each vector step. All is copied, since envs may write into the same buffers again.

    Arrays are checked and packed at once. Tensors stay as they are and no value is read; the reward checks
    them.

    Args:
        device: That of the env's tensors, or None for arrays.
        remote: Whether the envs step in other processes, where one that reuses its buffer cannot be made to
            copy its last observation. That observation then always equals the next episode's first. So
            such observations count as missing until one has differed.
    """

    def __init__(
        self, spaces: Spaces, num_envs: int, mode: AutoresetMode, device: torch.device | None, remote: bool
    ) -> None:
        self._reader, self._lead, self._mode = Reader(spaces), (num_envs,), mode
        self.device, self._doubtful = device, remote
        self.observations: Any = None
        self._filler = self.copy(np.zeros(num_envs), "bool")

    def reset(self, observations: Any, mask: Array | None) -> None:
        """Take in what `reset` returned, for all envs or those in `mask`."""
        observations = self._read(observations, self._lead)
        if mask is None or self.observations is None:
            self.observations, self._filler = observations, self._filler & False
        else:
            self.observations = _choose(mask, observations, self.observations)
            self._filler = self._filler & ~mask

    def read_as(self, spaces: Spaces) -> None:
        """Pack observations as `spaces` says from now on, the current ones included."""
        old, self._reader = self._reader, Reader(spaces)
        if self.device is None:
            self.observations = self._read(old.observations.unpack(self.observations), self._lead)

    def to(self, device: torch.device) -> None:
        """Follow a tensor env to `device`."""
        self.device = device
        self.observations, self._filler = map_leaves(self.copy, (self.observations, self._filler))

    def copy(self, values: Any, dtype: str | None = None) -> Array:
        """The values as the env's kind of array."""
        if self.device is None:
            return np.array(placed(values, None), dtype)
        return torch.as_tensor(values).detach().to(self.device, dtype and getattr(torch, dtype), copy=True)  # type: ignore[arg-type]

    def copy_actions(self, actions: Any) -> Array:
        """A batch of one tensor env may be given that env's action, as in ManiSkill."""
        if self.device is None:
            return self._reader.actions.pack(actions, self._lead)
        actions = self.copy(actions)
        return (
            actions[None] if self._lead == (1,) and actions.shape == self._reader.actions.shape else actions
        )

    def zeros(self) -> Array:
        """A bonus of 0 for each env."""
        return self.copy(self._filler & False, "float32")

    def step(
        self, actions: Array, observations: Any, rewards: Any, terminateds: Any, truncateds: Any, info: Any,
        stepped: Any = None,
    ) -> tuple[Step, Array | None]:  # fmt: skip
        """The transition, and the envs that stand still in it, as their last observation is missing.

        The envs outside the mask `stepped` stay where they were, whatever was returned for them.
        """
        if self.device is None:
            check_shape(rewards := as_array(rewards, "rewards"), self._lead, "rewards")
            rewards = finite_floats(rewards, self._lead, "rewards", np.float64) * ~self._filler
        else:
            rewards = self.copy(rewards, "float32")
        valid, current = ~self._filler, self._read(observations, self._lead)
        if stepped is not None:
            stepped = self.copy(stepped, "bool")
            valid, current = valid & stepped, _choose(stepped, current, self.observations)
        terminateds, truncateds = (
            self.copy(terminateds, "bool") & valid,
            self.copy(truncateds, "bool") & valid,
        )
        successors, missing, ends = current, None, terminateds | truncateds
        if self.device is not None or (self._mode is AutoresetMode.SAME_STEP and np.count_nonzero(ends)):
            successors, missing = self._successors(current, ends, info)
            successors = _choose(missing, self.observations, successors)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._filler = ends
        step = Step(self.observations, actions, rewards, terminateds, truncateds, successors, valid)
        self.observations = current
        return step, missing

    def _successors(self, current: Any, ends: Array, info: Any) -> tuple[Any, Array]:
        """`current` with the last observations that `info` holds, and the envs that lack theirs."""
        last = last_observations(info)
        if self.device is not None and last is None:
            return current, ends if self._mode is AutoresetMode.SAME_STEP else ends & _has_nan(current)
        if self.device is not None and not (isinstance(last, list) or getattr(last, "dtype", 0) == object):  # noqa: E721
            return _choose(ends, self._read(last, self._lead), current), ends & False
        successors, missing = map_leaves(self.copy, current), self.copy(ends)
        for i in np.flatnonzero(ends).tolist() if self.device is None else range(len(ends)):
            if (entry := last_observation(info, i)) is not None:
                entry, missing[i] = self._read(entry, (), f"the last observation of env {i}"), False
                for rows, row in zip(leaves_of(successors), leaves_of(entry), strict=True):
                    rows[i] = row
        self._doubtful = self._doubtful and self.device is None and np.array_equal(successors, current)
        return successors, ends if self._doubtful else missing

    def _read(self, observations: Any, lead: tuple[int, ...], name: str = "observations") -> Any:
        if self.device is None:
            return self._reader.observations.pack(observations, lead, name).copy()
        return map_leaves(self.copy, _select(self._reader.observations.space, observations))


def stack(steps: Sequence[Step]) -> Step:
    """Steps [env, ...] as [time, env, ...]. Tensors go where the last are, as loaded ones are on the CPU."""
    if not is_tensor(steps[0].valid):
        return Step.stack(steps)
    with torch.inference_mode(False):  # so that the bonus can train on them
        return Step(*map_leaves(lambda *each: torch.stack([x.to(each[-1].device) for x in each]), *steps))


def as_samples(stacked: Step) -> Any:
    """As a reward takes them: a `Step` counts as packed and checked, which tensors are not yet."""
    return Transitions(*stacked) if is_tensor(stacked.valid) else stacked


def tensor_device(space: gym.Space[Any], observations: Any) -> torch.device | None:
    """The device of the observations, or None if they are not tensors."""
    return next((leaf.device for leaf in leaves_of(_select(space, observations)) if is_tensor(leaf)), None)


def _select(space: gym.Space[Any], observations: Any) -> Any:
    """The numeric parts that `space` declares, in plain dicts and tuples."""
    try:
        if isinstance(space, gym.spaces.Dict):
            return {key: _select(child, observations[key]) for key, child in space.items()}
        if isinstance(space, gym.spaces.Tuple):
            return tuple(_select(child, observations[i]) for i, child in enumerate(space))
    except (IndexError, KeyError, TypeError) as error:
        raise InputError(f"The env's observations are not laid out like its space, {space}.") from error
    return None if space.dtype is not None and space.dtype.kind == "U" else observations


def _choose(mask: Array, chosen: Any, other: Any) -> Any:
    """For each env, its observation from `chosen` where `mask` [env] holds, else from `other`."""
    return map_leaves(lambda a, b: where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b), chosen, other)


def _has_nan(observations: Any) -> torch.Tensor:
    """For each env. That is how TorchRL marks an observation that it lacks."""
    return torch.stack([leaf.isnan().reshape(len(leaf), -1).any(1) for leaf in leaves_of(observations)]).any(
        0
    )
