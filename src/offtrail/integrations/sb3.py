"""A bonus in the rewards of a Stable-Baselines3 `VecEnv`, and callbacks that log and save it."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from offtrail.core.errors import InputError, require
from offtrail.integrations.controls import Controls
from offtrail.integrations.payer import UPDATE_EVERY, Payer
from offtrail.rewards import BaseReward

require("stable_baselines3", "sb3")

from stable_baselines3.common import callbacks, vec_env  # noqa: E402
from stable_baselines3.common.monitor import Monitor  # noqa: E402


class VecIntrinsicReward(Controls, vec_env.VecEnvWrapper):
    """Adds a bonus to every reward, and trains it. It serves every SB3 algorithm.

    Each info gets the two parts as "extrinsic_reward" and "intrinsic_reward". The episode returns that
    SB3 logs and evaluates stay the task's own: an env with no monitor is given a `VecMonitor`.

    Args:
        venv: The envs. `VecNormalize` goes outside this wrapper.
        bonus: A reward built for the spaces of `venv`.
        update_every: The bonus trains on each step once, whenever this many, summed over envs, have come.
        frozen: Start as after `freeze()`. A frozen wrapper may share its bonus with another.
    """

    def __init__(
        self,
        venv: vec_env.VecEnv,
        bonus: BaseReward,
        *,
        update_every: int = UPDATE_EVERY,
        frozen: bool = False,
    ) -> None:
        _check_order(venv)
        self._payer = Payer(venv, venv.num_envs, AutoresetMode.SAME_STEP, bonus, update_every, frozen)
        self._task_returns = np.zeros(venv.num_envs)
        super().__init__(venv if _monitored(venv) else vec_env.VecMonitor(venv))

    def reset(self) -> Any:
        observations = self.venv.reset()
        self._payer.reset(observations)
        self._task_returns[:] = 0
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._packed_actions = self._payer.pack(actions)
        self.venv.step_async(actions)

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, dones, infos = self.venv.step_wait()
        ended = np.flatnonzero(dones).tolist()
        truncateds, last = np.zeros(self.num_envs, bool), {}
        for i in ended:
            if "terminal_observation" not in infos[i]:
                raise InputError(f"Env {i} ended its episode, but its info has no 'terminal_observation'.")
            truncateds[i] = infos[i].get("TimeLimit.truncated", False)
            last[i] = infos[i]["terminal_observation"]
        terminateds = np.logical_and(dones, ~truncateds)
        results = observations, rewards, terminateds, truncateds, {"final_obs": last}
        bonus = self._payer.pay(self._packed_actions, *results)
        infos = [
            {**info, "extrinsic_reward": extrinsic, "intrinsic_reward": intrinsic}
            for info, extrinsic, intrinsic in zip(infos, rewards.tolist(), bonus.tolist(), strict=True)
        ]
        self._task_returns += rewards
        for i in ended:
            infos[i] = _LastInfo(infos[i], float(self._task_returns[i]))
            self._task_returns[i] = 0
        return observations, rewards + bonus, dones, infos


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
    """Writes the means of the bonus, its weight and its losses to SB3's logger, which no env can reach."""

    def _init_callback(self) -> None:
        self._wrapper = _find(self.training_env)

    def _on_step(self) -> bool:
        if not self._wrapper.frozen:
            for name, value in self._wrapper.bonus.metrics.items():
                self.logger.record_mean(name, value)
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
    if vec_env.is_vecenv_wrapped(venv, VecIntrinsicReward):
        raise InputError("The env has a bonus already. Wrap it once, in a mix: E3B(venv) + RND(venv).")


def _monitored(venv: vec_env.VecEnv) -> bool:
    try:
        return vec_env.is_vecenv_wrapped(venv, vec_env.VecMonitor) or venv.env_is_wrapped(Monitor)[0]
    except AttributeError:  # as VecMonitor allows, for vector envs that are not made of single ones
        return False


def _find(venv: vec_env.VecEnv) -> VecIntrinsicReward:
    wrapper = vec_env.unwrap_vec_wrapper(venv, VecIntrinsicReward)
    if wrapper is None:
        raise InputError(
            "The model's env has no bonus. Wrap it before you build the model: "
            "PPO(policy, VecIntrinsicReward(venv, bonus))."
        )
    return wrapper
