"""Transitions from what a vector env returns: packed rows for NumPy envs, tensors for tensor envs.

The two classes have the same methods, but for `to`. Where an env gave no last observation for an episode,
`step` makes the successor equal to the observation acted in, and marks the env as missing.
"""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from offtrail.core.arrays import leaves_of, map_leaves
from offtrail.core.errors import InputError
from offtrail.core.spaces import Spaces
from offtrail.core.transitions import Step, Transitions
from offtrail.envs.autoreset import StepMaker
from offtrail.integrations.last_observations import last_observation, last_observations


class ArraySteps:
    """Checks and packs each observation once.

    Args:
        remote: Whether the envs step in other processes, where one that reuses its buffer cannot be made to
            copy its last observation. That observation then always equals the next episode's first. So
            such observations count as missing until one has differed.
    """

    def __init__(self, spaces: Spaces, num_envs: int, mode: AutoresetMode, remote: bool) -> None:
        self._maker = StepMaker(spaces, num_envs, mode)
        self._lead, self._doubtful = (num_envs,), remote
        self._same_step = mode is AutoresetMode.SAME_STEP

    @property
    def observations(self) -> np.ndarray:
        return self._maker.observations

    def reset(self, observations: Any, mask: Any) -> None:
        self._maker.reset(observations, mask)

    def read_as(self, spaces: Spaces) -> None:
        """Pack observations as `spaces` says from now on, the current ones included."""
        old, self._maker = self._maker, StepMaker(spaces, *self._lead, self._maker.mode)
        self._maker.reset(old.observation_codec.unpack(old.observations))
        self._maker.filler = old.filler

    def as_mask(self, mask: Any) -> np.ndarray:
        return np.array(mask, bool)

    def copy_actions(self, actions: Any) -> np.ndarray:
        return self._maker.action_codec.pack(actions, self._lead)

    def step(
        self, actions: Any, observations: Any, rewards: Any, terminateds: Any, truncateds: Any, info: Any
    ) -> tuple[Step, np.ndarray | None]:
        maker, results = self._maker, (actions, observations, rewards, terminateds, truncateds)
        if not (self._same_step and (ends := np.logical_or(terminateds, truncateds)).any()):
            return maker.step(*results, {}), None
        last, missing = {}, np.zeros(self._lead, bool)
        for i in np.flatnonzero(ends).tolist():
            last[i] = last_observation(info, i)
            if last[i] is None:
                last[i], missing[i] = maker.observation_codec.unpack(maker.observations[i]), True
        step = maker.step(*results, {"final_obs": last})
        if self._doubtful:
            self._doubtful = np.array_equal(step.next_observations, maker.observations)
        if self._doubtful:
            missing = ends
            step.next_observations[ends] = step.observations[ends]
        return step, missing

    def stack(self, steps: Sequence[Step]) -> Step:
        return Step.stack(steps)

    def samples(self, stacked: Step) -> Step:
        return stacked

    def zeros(self) -> np.ndarray:
        return np.zeros(self._lead, np.float32)

    def output(self, bonus: torch.Tensor) -> np.ndarray:
        return bonus.numpy(force=True)[0].copy()


class TensorSteps:
    """Works by masks on the env's device, and reads no value back. The reward checks the values."""

    def __init__(self, spaces: Spaces, num_envs: int, mode: AutoresetMode, device: torch.device) -> None:
        self._space, self._action_shape = spaces.observation_space, spaces.action_space.shape
        self._lead, self._mode, self._device = (num_envs,), mode, device
        self.observations: Any = None
        self._filler = torch.zeros(num_envs, dtype=torch.bool, device=device)

    def reset(self, observations: Any, mask: Any) -> None:
        observations = self._copy(observations)
        if mask is None or self.observations is None:
            self.observations, self._filler = observations, torch.zeros_like(self._filler)
        else:
            self.observations = _where(mask, observations, self.observations)
            self._filler = self._filler & ~mask

    def read_as(self, spaces: Spaces) -> None:
        """Nothing is packed here."""

    def to(self, device: torch.device) -> None:
        self._device = device
        self.observations, self._filler = map_leaves(self._tensor, (self.observations, self._filler))

    def as_mask(self, mask: Any) -> torch.Tensor:
        return self._tensor(mask, torch.bool)

    def copy_actions(self, actions: Any) -> torch.Tensor:
        """A batch of one env may be given that env's action, as in ManiSkill."""
        actions = self._tensor(actions)
        return actions[None] if self._lead == (1,) and actions.shape == self._action_shape else actions

    def step(
        self, actions: Any, observations: Any, rewards: Any, terminateds: Any, truncateds: Any, info: Any,
        stepped: Any = None,
    ) -> tuple[Step, torch.Tensor]:  # fmt: skip
        """The envs outside the mask `stepped` stay where they were, whatever was returned for them."""
        valid, current = ~self._filler, self._copy(observations)
        if stepped is not None:
            stepped = self.as_mask(stepped)
            valid, current = valid & stepped, _where(stepped, current, self.observations)
        terminateds, truncateds = self.as_mask(terminateds) & valid, self.as_mask(truncateds) & valid
        successors, ends = current, terminateds | truncateds
        if self._mode is AutoresetMode.NEXT_STEP:
            self._filler = ends
        if (last := last_observations(info)) is not None:
            successors, missing = _where(ends, self._batch(last, current), current), torch.zeros_like(ends)
        elif self._mode is AutoresetMode.SAME_STEP:
            missing = ends
        else:
            missing = ends & self._has_nan(successors)  # as TorchRL marks an observation that it lacks
        successors = _where(missing, self.observations, successors)
        rewards = self._tensor(rewards, torch.float32)
        step = Step(self.observations, actions, rewards, terminateds, truncateds, successors, valid)  # type: ignore[arg-type]
        self.observations = current
        return step, missing

    def stack(self, steps: Sequence[Step]) -> Step:
        def stack(*leaves: torch.Tensor) -> torch.Tensor:
            return torch.stack([leaf.to(self._device) for leaf in leaves])  # loaded steps are on the CPU

        with torch.inference_mode(False):  # so that the bonus can train on them
            return Step(*map_leaves(stack, *steps))

    def samples(self, stacked: Step) -> Transitions:
        return Transitions(*stacked)

    def zeros(self) -> torch.Tensor:
        return torch.zeros(self._lead, dtype=torch.float32, device=self._device)

    def output(self, bonus: torch.Tensor) -> torch.Tensor:
        return bonus[0].to(self._device, copy=True)

    def _tensor(self, value: Any, dtype: torch.dtype | None = None) -> torch.Tensor:
        """A copy, since simulators write each step into the same buffers."""
        return torch.as_tensor(value).detach().to(self._device, dtype, copy=True)

    def _copy(self, observations: Any) -> Any:
        return map_leaves(self._tensor, _select(self._space, observations))

    def _batch(self, last: Any, current: Any) -> Any:
        """The last observations as a batch. Gymnasium's own vector envs give one entry or None per env."""
        if not (isinstance(last, list) or (isinstance(last, np.ndarray) and last.dtype == object)):
            return self._copy(last)
        batch = self._copy(current)
        for i, entry in enumerate(last):
            if entry is not None:
                for rows, row in zip(leaves_of(batch), leaves_of(self._copy(entry)), strict=True):
                    rows[i] = row
        return batch

    def _has_nan(self, observations: Any) -> torch.Tensor:
        found = torch.zeros_like(self._filler)
        for leaf in leaves_of(observations):
            if leaf.is_floating_point():
                found = found | leaf.isnan().reshape(*self._lead, -1).any(1)
        return found


def tensor_device(space: gym.Space[Any], observations: Any) -> torch.device | None:
    """The device of the observations, or None if they are not tensors."""
    leaves = leaves_of(_select(space, observations))
    return next((leaf.device for leaf in leaves if isinstance(leaf, torch.Tensor)), None)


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


def _where(mask: torch.Tensor, chosen: Any, other: Any) -> Any:
    """For each env, its observation from `chosen` where `mask` [env] holds, else from `other`."""
    return map_leaves(lambda a, b: torch.where(mask.view(-1, *[1] * (a.ndim - 1)), a, b), chosen, other)
