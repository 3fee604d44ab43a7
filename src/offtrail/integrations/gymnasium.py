"""A bonus in the rewards of a Gymnasium env or vector env."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from offtrail.core.errors import InputError, unknown
from offtrail.core.numeric import is_tensor
from offtrail.core.spaces import Spaces
from offtrail.envs.autoreset import autoreset_mode
from offtrail.integrations.controls import Controls
from offtrail.integrations.hindsight import add_stored_bonus
from offtrail.integrations.last_observations import protect_last_observations
from offtrail.integrations.steps import tensor_device
from offtrail.integrations.stream import BonusStream
from offtrail.rewards import BaseReward

Info = dict[str, Any]


class IntrinsicReward(Controls, gym.utils.RecordConstructorArgs):
    """Adds a bonus to every reward, and trains it. The result is a `Wrapper` or a `VectorWrapper`.

    `info["extrinsic_reward"]` and `info["intrinsic_reward"]` hold the two parts. Wrappers outside this
    one see their sum, so `RecordEpisodeStatistics` belongs inside and `NormalizeReward` outside.

    Args:
        env: A single env, or a vector env in any autoreset mode that returns arrays or tensors.
        bonus: A reward built for the spaces of `env`.
        update_every: The bonus trains on each step once, whenever this many, summed over envs, have come.
            By default 1,024, or 8 for each env if that is more.
        frozen: Start as after `freeze()`. A frozen wrapper may share its bonus with another.
        autoreset_mode: How the env resets after an episode, where it does not say or says it wrongly.
    """

    env: Any

    def __new__(cls, env: Any = None, *_: Any, **__: Any) -> "IntrinsicReward":
        return super().__new__(_class_for(env) if cls is IntrinsicReward else cls)

    def __init__(
        self, env: Any, bonus: BaseReward, *, update_every: int | None = None, frozen: bool = False,
        autoreset_mode: AutoresetMode | str | None = None,
    ) -> None:  # fmt: skip
        self._given_mode = None if autoreset_mode is None else _mode_called(autoreset_mode)
        if any(isinstance(layer, IntrinsicReward) for layer in _layers(env)):
            raise InputError("The env has a bonus already. Wrap it once, in a mix: E3B(env) + RND(env).")
        count = 1 if isinstance(self, SingleIntrinsicReward) else env.unwrapped.num_envs
        remote = isinstance(env.unwrapped, gym.vector.AsyncVectorEnv)
        self._stream = BonusStream(Spaces.of(env), count, bonus, update_every, frozen, remote)
        options = {"update_every": update_every, "frozen": frozen, "autoreset_mode": autoreset_mode}
        super().__init__(bonus=bonus, _disable_deepcopy=True, **options)
        wrapper: Any = VectorWrapper if isinstance(env, VectorEnv) else gym.Wrapper
        wrapper.__init__(self, env)


class SingleIntrinsicReward(IntrinsicReward, gym.Wrapper[Any, Any, Any, Any]):
    """What `IntrinsicReward` gives for a single env."""

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        resets_itself = any(isinstance(layer, gym.wrappers.Autoreset) for layer in _layers(self.env))
        mode = self._given_mode or (AutoresetMode.NEXT_STEP if resets_itself else AutoresetMode.DISABLED)
        self._stream.reset(_batch_of_one(observation, self.observation_space), mode)
        return observation, {**(info or {}), "extrinsic_reward": 0.0, "intrinsic_reward": 0.0}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        actions = self._stream.copy_actions(np.asarray(action)[None])
        observation, reward, terminated, truncated, info = self.env.step(action)
        observations = _batch_of_one(observation, self.observation_space)
        rewards, *ends = (np.asarray(value).reshape(1) for value in (reward, terminated, truncated))
        bonus = self._stream.step(actions, observations, rewards, *ends, [info]).item()
        reward = float(rewards[0])
        info = {**(info or {}), "extrinsic_reward": reward, "intrinsic_reward": bonus}
        return observation, reward + bonus, terminated, truncated, info

    @property
    def compute_reward(self) -> Callable[..., Any]:
        """A goal env's own, plus the bonus in each info. Other envs have no such attribute."""
        task_reward = self.env.get_wrapper_attr("compute_reward")
        return lambda achieved_goal, desired_goal, info: add_stored_bonus(
            task_reward(achieved_goal, desired_goal, info), info, self.frozen
        )


class _BatchedSteps(IntrinsicReward):
    """`reset` and `step` for envs that return batches."""

    _default_mode = AutoresetMode.NEXT_STEP

    @property
    def autoreset_mode(self) -> AutoresetMode:
        """The env's own. TorchRL asks the outermost wrapper for it."""
        if self._given_mode is None and _is_plain_maniskill(self.env):
            return AutoresetMode.DISABLED
        return self._given_mode or autoreset_mode(self.env, self._default_mode)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Any]:
        mask = self._reset_mask(options or {})  # read first, as Gymnasium takes it out of `options`
        given = {} if options is None else {"options": options}  # some of ManiSkill's versions refuse None
        observations, info = self.env.reset(seed=seed, **given)
        if isinstance(info, list) or tensor_device(self.bonus.spaces.observation_space, observations):
            self._default_mode = AutoresetMode.SAME_STEP  # as in SuperSuit, Isaac Lab and ManiSkillVectorEnv
        mode, base = self.autoreset_mode, self.env.unwrapped
        if mode is AutoresetMode.SAME_STEP and isinstance(base, gym.vector.SyncVectorEnv):
            protect_last_observations(base.envs)
        self._stream.reset(observations, mode, mask)
        return observations, _with_parts(info, self._stream.zeros(), self._stream.zeros())

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        copied = self._stream.copy_actions(actions)
        observations, rewards, terminateds, truncateds, info = results = self.env.step(actions)
        bonus = self._stream.step(copied, *results)
        return observations, rewards + bonus, terminateds, truncateds, _with_parts(info, rewards, bonus)

    def _reset_mask(self, options: Info) -> Any:
        if (chosen := options.get("env_idx")) is None:  # ManiSkill's way to reset some envs
            return options.get("reset_mask")
        chosen = torch.as_tensor(chosen)
        if chosen.dtype == torch.bool:
            return chosen
        mask = torch.zeros(self.env.unwrapped.num_envs, dtype=torch.bool, device=chosen.device)
        return mask.index_fill(0, chosen.long(), True)


class VectorIntrinsicReward(_BatchedSteps, VectorWrapper):  # type: ignore[misc]
    """What `IntrinsicReward` gives for a vector env."""


class BatchedIntrinsicReward(_BatchedSteps, gym.Wrapper[Any, Any, Any, Any]):  # type: ignore[misc]
    """What `IntrinsicReward` gives for a `gymnasium.Env` that holds many envs, as Isaac Lab's do."""


def _class_for(env: Any) -> type[IntrinsicReward]:
    if isinstance(env, VectorEnv):
        return VectorIntrinsicReward
    if not isinstance(env, gym.Env):
        raise InputError(
            f"IntrinsicReward wraps a Gymnasium env or vector env, not a {type(env).__name__}. "
            "offtrail.integrations.sb3, .rsl_rl and .torchrl have the wrappers for those libraries."
        )
    batched = hasattr(env.unwrapped, "num_envs") and Spaces.of(env).observation_space != env.observation_space
    return BatchedIntrinsicReward if batched else SingleIntrinsicReward


def _is_plain_maniskill(env: Any) -> bool:
    """ManiSkill's env, outside its vector env, never resets itself.

    Its metadata cannot tell: a vector env that is made anywhere in the process writes to its class's.
    """
    return not isinstance(env, VectorEnv) and hasattr(env.unwrapped, "elapsed_steps")


def _mode_called(name: AutoresetMode | str) -> AutoresetMode:
    try:
        return AutoresetMode(name)
    except ValueError:
        raise unknown("autoreset_mode", name, [mode.value for mode in AutoresetMode]) from None


def _with_parts(info: Any, rewards: Any, bonus: Any) -> Any:
    """A copy of `info` with the two parts of the reward. A list that is not one per env is left as it is."""
    if isinstance(info, list | tuple):
        return with_parts_in_each(info, rewards, bonus) if len(info) == len(bonus) else info
    info = dict(info or {})
    for key, values in (("extrinsic_reward", rewards), ("intrinsic_reward", bonus)):
        if is_tensor(values):
            info[key], info[f"_{key}"] = values.clone(), torch.ones_like(values, dtype=torch.bool)
        else:
            info[key], info[f"_{key}"] = np.array(values, np.float64), np.ones(len(values), bool)
    return info


def with_parts_in_each(infos: Any, rewards: Any, bonus: Any) -> list[Info]:
    """Copies of the infos, one per env, that hold the two parts of the reward."""
    return [
        {**(info if isinstance(info, Mapping) else {}), "extrinsic_reward": task, "intrinsic_reward": added}
        for info, task, added in zip(infos, rewards.tolist(), bonus.tolist(), strict=True)
    ]


def _layers(env: Any) -> Iterator[Any]:
    yield env
    if isinstance(env, gym.Wrapper | VectorWrapper):
        yield from _layers(env.env)


def _batch_of_one(observation: Any, space: gym.Space[Any]) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: _batch_of_one(observation[key], child) for key, child in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_batch_of_one(*pair) for pair in zip(observation, space, strict=True))
    return np.asarray(observation)[None]
