"""A bonus in the rewards of a TorchRL env, as a transform. Nothing leaves the env's device."""

from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from offtrail.core.errors import InputError, require, unknown
from offtrail.core.spaces import Spaces
from offtrail.integrations.controls import Controls
from offtrail.integrations.stream import BonusStream, check_is_reward
from offtrail.rewards import BaseReward

require("torchrl", "torchrl")

from torchrl import data, envs  # noqa: E402

PARTS = ("extrinsic_reward", "intrinsic_reward")


def spaces_of(env: envs.EnvBase, keys: Iterable[str] | str = "observation") -> Spaces:
    """The spaces to build a reward from: a Dict of the chosen entries of the observation."""
    if not isinstance(env, envs.EnvBase):
        raise InputError(f"Expected a TorchRL env, but got a {type(env).__name__}.")
    if (
        len(env.action_keys) != 1
        or len(env.reward_keys) != 1
        or env.reward_spec.shape != (*env.batch_size, 1)
    ):
        raise InputError("A bonus needs an env with one action and one reward for each env in its batch.")
    found, lead = dict(env.observation_spec.items()), len(env.batch_size)
    chosen = [keys] if isinstance(keys, str) else list(keys)
    for key in chosen:
        if key not in found:
            raise unknown("observation key", key, found)
    observations = gym.spaces.Dict({key: _space_of(found[key], lead) for key in chosen})
    if isinstance(env.action_spec, data.OneHot) and not isinstance(env.action_spec, data.MultiOneHot):
        return Spaces(observations, gym.spaces.Discrete(env.action_spec.shape[-1]))
    return Spaces(observations, _space_of(env.action_spec, lead))


class IntrinsicRewardTransform(Controls, envs.Transform):
    """Adds a bonus to every reward, and trains it. Append it to the env that it was given.

    The entries `("next", "extrinsic_reward")` and `("next", "intrinsic_reward")` hold the two parts. Later
    transforms see their sum, so `RewardSum` belongs before this one.

    Args:
        env: The env, with the transforms that come before this one.
        bonus: A reward built from `spaces_of(env)`, on the env's device.
        update_every: As for `IntrinsicReward`.
        frozen: Start as after `freeze()`.
    """

    def __init__(
        self, env: envs.EnvBase, bonus: BaseReward, *, update_every: int | None = None, frozen: bool = False
    ) -> None:
        super().__init__(in_keys=[], out_keys=[])
        check_is_reward(bonus)
        if not isinstance(space := bonus.spaces.observation_space, gym.spaces.Dict):
            raise InputError("Build the reward from offtrail.integrations.torchrl.spaces_of(env).")
        spaces = spaces_of(env, space.keys())
        if PARTS[1] in env.observation_spec.keys():  # noqa: SIM118
            raise InputError("The env has a bonus already. Add one transform, with a mix of rewards.")
        self._stream = BonusStream(spaces, env.batch_size.numel(), bonus, update_every, frozen)
        self._keys, self._lead = list(space), env.batch_size
        self._action_key, self._reward_key = env.action_key, env.reward_key
        self._one_hot = isinstance(env.action_spec, data.OneHot) and not spaces.action_space.shape
        # Such envs give a placeholder or the next episode's first observation in place of the last.
        resets_itself = isinstance(env, envs.AutoResetEnv) or vars(env).get("_torchrl_native_autoreset")
        self._mode = AutoresetMode.SAME_STEP if resets_itself else AutoresetMode.DISABLED

    def transform_observation_spec(self, observation_spec: Any) -> Any:
        for key in PARTS:
            shape, device = (*self._lead, 1), observation_spec.device
            observation_spec[key] = data.Unbounded(shape, device=device, dtype=torch.float32)
        return observation_spec

    def _reset(self, tensordict: Any, tensordict_reset: Any) -> Any:
        mask = tensordict.get("_reset", None)
        mask = None if mask is None else mask.reshape(-1)
        self._stream.reset(self._observations(tensordict_reset), self._mode, mask)
        return tensordict_reset.update({key: self._stream.zeros().view(*self._lead, 1) for key in PARTS})

    def _step(self, tensordict: Any, next_tensordict: Any) -> Any:
        actions = tensordict.get(self._action_key)
        actions = actions.long().argmax(-1) if self._one_hot else actions
        actions = self._stream.copy_actions(actions.reshape(-1, *actions.shape[len(self._lead) :]))
        rewards, terminateds = next_tensordict.get(self._reward_key), next_tensordict.get("terminated")
        flat = (
            value.reshape(-1) for value in (rewards, terminateds, next_tensordict.get("done") & ~terminateds)
        )
        bonus = self._stream.step(actions, self._observations(next_tensordict), *flat, None).view_as(rewards)
        next_tensordict.update({PARTS[0]: rewards.to(torch.float32, copy=True), PARTS[1]: bonus})
        return next_tensordict.set(self._reward_key, rewards + bonus)

    def _observations(self, tensordict: Any) -> Any:
        return tensordict.select(*self._keys).reshape(-1)


def _space_of(spec: Any, lead: int) -> gym.Space[Any]:
    """The space of one env, from a spec with `lead` batch dimensions."""
    if isinstance(spec, data.Composite):
        return gym.spaces.Dict({key: _space_of(child, lead) for key, child in spec.items()})
    shape = tuple(spec.shape[lead:])

    def first(values: torch.Tensor) -> np.ndarray:
        return np.array(values.expand(spec.shape)[(0,) * lead].numpy(force=True))

    if isinstance(spec, data.Binary | data.OneHot):
        return gym.spaces.MultiBinary(shape)
    if isinstance(spec, data.MultiCategorical):
        return gym.spaces.MultiDiscrete(first(spec.nvec))
    if isinstance(spec, data.Categorical):
        return gym.spaces.MultiDiscrete(np.full(shape, spec.n)) if shape else gym.spaces.Discrete(spec.n)
    if isinstance(spec, data.Bounded):
        low, high = first(spec.low), first(spec.high)
        return gym.spaces.Box(low, high, shape, low.dtype.type)
    if spec.dtype == torch.uint8:
        return gym.spaces.Box(0, 255, shape, np.uint8)
    return gym.spaces.Box(-np.inf, np.inf, shape, np.float32)
