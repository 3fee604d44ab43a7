"""A bonus in the rewards of an rsl_rl `VecEnv`. Nothing leaves the env's device."""

from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from offtrail.core.errors import InputError, unknown
from offtrail.core.spaces import Spaces
from offtrail.integrations.controls import Controls
from offtrail.integrations.stream import BonusStream, check_is_reward
from offtrail.rewards import BaseReward


def spaces_of(env: Any, groups: Iterable[str] | str | None = None) -> Spaces:
    """The spaces to build a reward from: a Dict of the chosen observation groups, by default of all."""
    observations = env.get_observations() if hasattr(env, "get_observations") else None
    if not hasattr(observations, "keys"):
        raise InputError(
            f"Expected a VecEnv of rsl_rl 3 or later, whose get_observations() returns a TensorDict, but got "
            f"a {type(env).__name__}."
        )
    found = dict(observations.items())  # type: ignore[union-attr]
    chosen = [groups] if isinstance(groups, str) else list(groups or found)
    for name in chosen:
        if name not in found:
            raise unknown("observation group", name, found)
    actions = gym.spaces.Box(-np.inf, np.inf, (env.num_actions,), np.float32)
    return Spaces(_space_of({name: found[name] for name in chosen}), actions)


class RslIntrinsicReward(Controls):
    """Adds a bonus to every reward, and trains it. It stands in for the env in rsl_rl's runners.

    `extras` gets the two parts as "extrinsic_reward" and "intrinsic_reward". The runner's own mean reward is
    that of their sum, so its log gains `Bonus/task_return` and `Bonus/intrinsic_reward`.

    Args:
        env: An rsl_rl `VecEnv`, such as Isaac Lab's `RslRlVecEnvWrapper`.
        bonus: A reward built from `spaces_of(env)`, on the env's device.
        update_every: As for `IntrinsicReward`.
        frozen: Start as after `freeze()`.
    """

    _returns: torch.Tensor  # the task's, in each env's open episode

    def __init__(
        self, env: Any, bonus: BaseReward, *, update_every: int | None = None, frozen: bool = False
    ) -> None:
        check_is_reward(bonus)
        if isinstance(env, RslIntrinsicReward):
            raise InputError(
                "The env has a bonus already. Wrap it once, in a mix such as E3B(...) + RND(...)."
            )
        if not isinstance(space := bonus.spaces.observation_space, gym.spaces.Dict):
            raise InputError("Build the reward from offtrail.integrations.rsl_rl.spaces_of(env).")
        self.env = env
        self._stream = BonusStream(spaces_of(env, space.keys()), env.num_envs, bonus, update_every, frozen)
        self._restart()
        # For each env, the task's return in its last finished episode, or NaN.
        self._finished_returns = torch.full_like(self._returns, torch.nan)

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        """The env's own `reset`, where it has one."""
        result = self.env.reset(*args, **kwargs)
        self._restart()
        return result

    def step(self, actions: torch.Tensor) -> tuple[Any, torch.Tensor, torch.Tensor, dict[str, Any]]:
        """The env's step, with the bonus in its rewards."""
        copied = self._stream.copy_actions(actions)
        observations, rewards, dones, extras = self.env.step(actions)
        ends = dones.bool()
        truncateds = ends & extras["time_outs"].bool() if "time_outs" in extras else torch.zeros_like(ends)
        bonus = self._stream.step(copied, observations, rewards, ends & ~truncateds, truncateds, extras)
        returns = self._returns + rewards
        self._finished_returns = torch.where(ends, returns, self._finished_returns)
        self._returns = returns * ~ends
        logged = {
            "Bonus/task_return": self._finished_returns.nanmean().nan_to_num(),
            "Bonus/intrinsic_reward": bonus.mean(),
        }
        log = "episode" if "episode" in extras else "log"  # the runner reads the first of these only
        parts = {"extrinsic_reward": rewards.clone(), "intrinsic_reward": bonus}
        return (
            observations,
            rewards + bonus,
            dones,
            {**extras, **parts, log: {**extras.get(log, {}), **logged}},
        )

    @property
    def episode_length_buf(self) -> torch.Tensor:
        """The env's own. The runner assigns to it to spread the first time-outs."""
        return self.env.episode_length_buf

    @episode_length_buf.setter
    def episode_length_buf(self, lengths: torch.Tensor) -> None:
        self.env.episode_length_buf = lengths

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("__"):  # asked for while copying
            raise AttributeError(name)
        return getattr(self.env, name)

    def _restart(self) -> None:
        self._stream.reset(self.env.get_observations(), AutoresetMode.SAME_STEP)
        self._returns = self._stream.zeros()


def _space_of(batch: Any) -> gym.Space[Any]:
    if not isinstance(batch, torch.Tensor):
        return gym.spaces.Dict({key: _space_of(child) for key, child in batch.items()})
    if batch.dtype == torch.uint8:
        return gym.spaces.Box(0, 255, tuple(batch.shape[1:]), np.uint8)
    return gym.spaces.Box(-np.inf, np.inf, tuple(batch.shape[1:]), np.float32)
