"""A bonus in the rewards of a Gymnasium env or vector env."""

from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from offtrail.core.errors import InputError
from offtrail.envs.autoreset import autoreset_mode
from offtrail.integrations.controls import Controls
from offtrail.integrations.payer import UPDATE_EVERY, Payer
from offtrail.rewards import BaseReward

Info = dict[str, Any]


class IntrinsicReward(Controls):
    """Adds a bonus to every reward, and trains it. The result is a `Wrapper` or a `VectorWrapper`.

    `info["extrinsic_reward"]` and `info["intrinsic_reward"]` hold the two parts. Wrappers outside this
    one see their sum, so `RecordEpisodeStatistics` belongs inside and `NormalizeReward` outside.

    Args:
        env: A single env, or a vector env in any autoreset mode.
        bonus: A reward built for the spaces of `env`.
        update_every: The bonus trains on each step once, whenever this many, summed over envs, have come.
        frozen: Start as after `freeze()`. A frozen wrapper may share its bonus with another.
    """

    env: Any

    def __new__(cls, env: Any = None, *_: Any, **__: Any) -> "IntrinsicReward":
        if cls is IntrinsicReward:
            if not isinstance(env, gym.Env | VectorEnv):
                raise InputError(
                    f"IntrinsicReward wraps a Gymnasium env or vector env, not a {type(env).__name__}. "
                    "For an SB3 VecEnv use offtrail.integrations.sb3.VecIntrinsicReward."
                )
            cls = VectorIntrinsicReward if isinstance(env, VectorEnv) else SingleIntrinsicReward
        return super().__new__(cls)

    def __init__(
        self, env: Any, bonus: BaseReward, *, update_every: int = UPDATE_EVERY, frozen: bool = False
    ) -> None:
        layers = list(_layers(env))
        if any(isinstance(layer, IntrinsicReward) for layer in layers):
            raise InputError("The env has a bonus already. Wrap it once, in a mix: E3B(env) + RND(env).")
        if isinstance(env, VectorEnv):
            count, mode = env.num_envs, autoreset_mode(env)
        else:
            resets_itself = any(isinstance(layer, gym.wrappers.Autoreset) for layer in layers)
            count, mode = 1, AutoresetMode.NEXT_STEP if resets_itself else AutoresetMode.DISABLED
        self._payer = Payer(env, count, mode, bonus, update_every, frozen)
        super().__init__(env)  # type: ignore[call-arg]


class SingleIntrinsicReward(IntrinsicReward, gym.Wrapper[Any, Any, Any, Any]):
    """What `IntrinsicReward` gives for a single env."""

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._payer.reset(_batch_of_one(observation, self.observation_space))
        return observation, {**info, "extrinsic_reward": 0.0, "intrinsic_reward": 0.0}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        actions = self._payer.pack(np.asarray(action)[None])
        observation, reward, terminated, truncated, info = self.env.step(action)
        observations = _batch_of_one(observation, self.observation_space)
        rewards, *ends = (np.reshape(value, 1) for value in (reward, terminated, truncated))
        bonus = self._payer.pay(actions, observations, rewards, *ends, info).item()
        parts = {"extrinsic_reward": float(rewards[0]), "intrinsic_reward": bonus}
        return observation, sum(parts.values()), terminated, truncated, {**info, **parts}


class VectorIntrinsicReward(IntrinsicReward, VectorWrapper):
    """What `IntrinsicReward` gives for a vector env."""

    @property
    def autoreset_mode(self) -> AutoresetMode:
        """The env's own. TorchRL asks the outermost wrapper for it."""
        return autoreset_mode(self.env)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        mask = (options or {}).get("reset_mask")  # read first, as Gymnasium takes it out of `options`
        observations, info = self.env.reset(seed=seed, options=options)
        if not isinstance(info, Mapping):
            raise InputError("IntrinsicReward needs info as a dict. Put DictInfoToList outside it.")
        self._payer.reset(observations, None if mask is None else np.asarray(mask, bool))
        return observations, self._with_parts(info, *np.zeros((2, self.num_envs)))

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        packed = self._payer.pack(actions)
        observations, rewards, terminateds, truncateds, info = results = self.env.step(actions)
        if not isinstance(rewards, np.ndarray):
            raise InputError("IntrinsicReward needs NumPy arrays. Put NumpyToTorch and its like outside it.")
        bonus = self._payer.pay(packed, *results)
        return observations, rewards + bonus, terminateds, truncateds, self._with_parts(info, rewards, bonus)

    def _with_parts(self, info: Mapping[str, Any], rewards: np.ndarray, bonus: np.ndarray) -> Info:
        info = dict(info)
        for key, values in (("extrinsic_reward", rewards), ("intrinsic_reward", bonus)):
            info[key], info[f"_{key}"] = values.astype(np.float64), np.ones(self.num_envs, bool)
        return info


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
