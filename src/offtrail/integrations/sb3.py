"""A bonus in the rewards of a Stable-Baselines3 `VecEnv`, and callbacks that log and save it."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from offtrail.core.errors import InputError, require
from offtrail.core.spaces import Spaces
from offtrail.integrations.controls import Controls
from offtrail.integrations.gymnasium import with_parts_in_each
from offtrail.integrations.hindsight import add_stored_bonus
from offtrail.integrations.last_observations import protect_last_observations
from offtrail.integrations.stream import BonusStream
from offtrail.rewards import BaseReward

require("stable_baselines3", "sb3")

from stable_baselines3.common import callbacks, vec_env  # noqa: E402
from stable_baselines3.common.monitor import Monitor  # noqa: E402


class VecIntrinsicReward(Controls, vec_env.VecEnv):
    """Adds a bonus to every reward, and trains it. It serves every SB3 algorithm.

    Each info gets the two parts as "extrinsic_reward" and "intrinsic_reward". The episode returns that
    SB3 logs and evaluates stay the task's own: an env with no monitor is given a `VecMonitor`.

    Args:
        venv: The envs. `VecNormalize` goes outside this wrapper.
        bonus: A reward built for the spaces of `venv`.
        update_every: As for `IntrinsicReward`.
        frozen: Start as after `freeze()`. A frozen wrapper may share its bonus with another.
    """

    # This is no VecEnvWrapper, because EvalCallback demands that the evaluation env has as many of those as
    # the training env. It borrows the methods that only pass a call on.
    seed: Any = vec_env.VecEnvWrapper.seed
    set_options: Any = vec_env.VecEnvWrapper.set_options
    close: Any = vec_env.VecEnvWrapper.close
    render: Any = vec_env.VecEnvWrapper.render
    get_images: Any = vec_env.VecEnvWrapper.get_images
    has_attr: Any = vec_env.VecEnvWrapper.has_attr
    get_attr: Any = vec_env.VecEnvWrapper.get_attr
    set_attr: Any = vec_env.VecEnvWrapper.set_attr

    def __init__(
        self,
        venv: vec_env.VecEnv,
        bonus: BaseReward,
        *,
        update_every: int | None = None,
        frozen: bool = False,
    ) -> None:
        _check_order(venv)
        remote = isinstance(venv.unwrapped, vec_env.SubprocVecEnv)
        self._stream = BonusStream(Spaces.of(venv), venv.num_envs, bonus, update_every, frozen, remote)
        if isinstance(venv.unwrapped, vec_env.DummyVecEnv):
            protect_last_observations(venv.unwrapped.envs)
        self._task_returns = np.zeros(venv.num_envs)
        self.venv = venv if _monitored(venv) else vec_env.VecMonitor(venv)
        super().__init__(venv.num_envs, venv.observation_space, venv.action_space)

    def reset(self) -> Any:
        observations = self.venv.reset()
        self._stream.reset(observations, AutoresetMode.SAME_STEP)
        self._task_returns[:] = 0
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = self._stream.copy_actions(actions)
        self.venv.step_async(actions)

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, dones, infos = self.venv.step_wait()
        ended = np.flatnonzero(dones).tolist()
        truncateds = np.zeros(self.num_envs, bool)
        truncateds[ended] = [infos[i].get("TimeLimit.truncated", False) for i in ended]
        terminateds = np.logical_and(dones, ~truncateds)
        bonus = self._stream.step(self._actions, observations, rewards, terminateds, truncateds, infos)
        infos = with_parts_in_each(infos, rewards, bonus)
        self._task_returns += rewards
        for i in ended:
            infos[i] = _LastInfo(infos[i], float(self._task_returns[i]))
            self._task_returns[i] = 0
        return observations, rewards + bonus, dones, infos

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        """Call a method of the envs. A goal env's `compute_reward`, which HER calls, keeps the bonus."""
        results = self.venv.env_method(method_name, *args, indices=indices, **kwargs)
        if method_name != "compute_reward":
            return results
        infos = args[2] if len(args) > 2 else kwargs.get("info")
        return [add_stored_bonus(rewards, infos, self.frozen) for rewards in results]

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        """Every env counts as having a `Monitor`, so that `evaluate_policy` reads the recorded returns."""
        if wrapper_class is Monitor:
            return [True for _ in self._get_indices(indices)]
        return self.venv.env_is_wrapped(wrapper_class, indices)

    @property
    def unwrapped(self) -> vec_env.VecEnv:
        return self.venv.unwrapped

    def __getattr__(self, name: str) -> Any:
        if name == "venv" or name.startswith("__"):  # asked for while copying
            raise AttributeError(name)
        return getattr(self.venv, name)

    def getattr_recursive(self, name: str) -> Any:
        """How SB3's outer wrappers look up a name."""
        return getattr(self, name)


class _LastInfo(dict[str, Any]):
    """The info of an episode's last step, which keeps the bonus out of an outer `VecMonitor`'s record.

    A wrapper cannot see what wraps it. But `VecMonitor` copies this info and puts its record under
    "episode" before anything reads that, so the return is set right as the record goes in.
    """

    def __init__(self, info: dict[str, Any], task_return: float) -> None:
        super().__init__(info)
        self.task_return = task_return

    def copy(self) -> "_LastInfo":
        return _LastInfo(self, self.task_return)

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "episode" and isinstance(value, dict) and value is not self.get(key):
            value["r"] = self.task_return
        super().__setitem__(key, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class LogBonus(callbacks.BaseCallback):
    """Writes the bonus, its weight, its losses and the coverage to SB3's logger, which no env can reach."""

    def _init_callback(self) -> None:
        self._wrapper = _find(self.training_env)

    def _on_step(self) -> bool:
        if not self._wrapper.frozen:
            for name, value in self._wrapper.bonus.metrics.items():
                self.logger.record_mean(name, value)
            exploration = self._wrapper._stream.exploration  # as of the last update, which costs nothing
            self.logger.record("exploration/coverage", exploration.cells.counted)
            if (first := exploration.steps_to_first_reward) is not None:
                self.logger.record("exploration/steps_to_first_reward", first)
        return True


class CheckpointWithBonus(callbacks.CheckpointCallback):
    """SB3's `CheckpointCallback`, which also writes `<name_prefix>_bonus_<steps>_steps.pt`."""

    def _init_callback(self) -> None:
        self._wrapper = _find(self.training_env)
        super()._init_callback()

    def _on_step(self) -> bool:
        if self.n_calls % self.save_freq == 0:
            self._wrapper.save_bonus(self._checkpoint_path("bonus_", extension="pt"))
        return super()._on_step()


def _check_order(venv: Any) -> None:
    if not isinstance(venv, vec_env.VecEnv):
        raise InputError(
            f"VecIntrinsicReward wraps an SB3 VecEnv, not a {type(venv).__name__}. Make one with "
            "stable_baselines3.common.env_util.make_vec_env."
        )
    if vec_env.is_vecenv_wrapped(venv, vec_env.VecNormalize):
        raise InputError(
            "VecNormalize must be outside the bonus: write VecNormalize(VecIntrinsicReward(venv, bonus)). "
            "Off-policy algorithms store the reward that goes into VecNormalize, so they would lose the "
            "bonus, and its moving statistics would make old observations look new."
        )
    if isinstance(_innermost_layer(venv), VecIntrinsicReward):
        raise InputError("The env has a bonus already. Wrap it once, in a mix: E3B(venv) + RND(venv).")


def _monitored(venv: vec_env.VecEnv) -> bool:
    try:
        return vec_env.is_vecenv_wrapped(venv, vec_env.VecMonitor) or venv.env_is_wrapped(Monitor)[0]
    except AttributeError:  # as VecMonitor allows, for vector envs that are not made of single ones
        return False


def _find(venv: vec_env.VecEnv) -> VecIntrinsicReward:
    wrapper = _innermost_layer(venv)
    if not isinstance(wrapper, VecIntrinsicReward):
        raise InputError(
            "The model's env has no bonus. Wrap it before you build the model: "
            "PPO(policy, VecIntrinsicReward(venv, bonus))."
        )
    return wrapper


def _innermost_layer(venv: vec_env.VecEnv) -> vec_env.VecEnv:
    """The first layer that is no `VecEnvWrapper`: the bonus's wrapper, if there is one."""
    return _innermost_layer(venv.venv) if isinstance(venv, vec_env.VecEnvWrapper) else venv
