"""Stable-Baselines3 and SBX on a real task, with the settings of the RL Baselines3 Zoo.

Where the zoo has no entry for a task, the library's defaults apply, with the zoo's learning rate for Fetch if
the task has goals. For Push and PickAndPlace it has settings for TQC only, which SAC takes here. A peer may
take five times the task's budget: it trains until it reaches the target, or has had its CPU time. Its
evaluations are not timed.
"""

import importlib
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from real_tasks import RealTask

MOST_BUDGETS = 5
CHECKS_PER_BUDGET = 20

DQN = {"batch_size": 128, "policy_kwargs": {"net_arch": [256, 256]}}
FETCH = {"gamma": 0.95, "learning_rate": 1e-3}
LARGE = FETCH | {"tau": 0.05, "policy_kwargs": {"net_arch": [512, 512, 512]}}
ZOO: dict[str, dict[str, Any]] = {
    "Acrobot-v1": DQN
    | {"steps": 100_000, "learning_rate": 6.3e-4, "buffer_size": 50_000, "learning_starts": 0}
    | {"target_update_interval": 250, "train_freq": 4, "gradient_steps": -1}
    | {"exploration_fraction": 0.12, "exploration_final_eps": 0.1},
    "MountainCar-v0": DQN
    | {"steps": 120_000, "learning_rate": 4e-3, "buffer_size": 10_000, "learning_starts": 1000}
    | {"gamma": 0.98, "target_update_interval": 600, "train_freq": 16, "gradient_steps": 8}
    | {"exploration_fraction": 0.2, "exploration_final_eps": 0.07},
    "MountainCarContinuous-v0": {"buffer_size": 50_000, "batch_size": 512, "ent_coef": 0.1, "gamma": 0.9999}
    | {"train_freq": 32, "gradient_steps": 32, "tau": 0.01, "learning_starts": 0, "use_sde": True}
    | {"policy_kwargs": {"log_std_init": -3.67, "net_arch": [64, 64]}},
    "Pendulum-v1": {"learning_rate": 1e-3},
    "FetchReach-v4": FETCH | {"learning_starts": 1000, "policy_kwargs": {"net_arch": [64, 64]}},
    "FetchPush-v4": LARGE | {"batch_size": 2048},
    "FetchPickAndPlace-v4": LARGE | {"batch_size": 1024},
}
NORMALISED = {"FetchReach-v4"}


def make_env(task: RealTask) -> gym.Env:
    """The task as its package gives it. The peers read a dict of observations only if it has goals."""
    env = gym.make(task.env.replace("PointMaze", "gymnasium_robotics:PointMaze"), disable_env_checker=True)
    if task.has_goals or isinstance(env.observation_space, gym.spaces.Discrete):
        return env
    return gym.wrappers.FlattenObservation(env)


def play(env: gym.Env, act: Callable[[Any], Any], task: RealTask, seeds: range) -> float:
    """The mean return or the success rate. `success` counts at any step, and `is_success` at the last."""
    values = []
    for seed in seeds:
        (observation, _), score, reached, over = env.reset(seed=seed), 0.0, False, False
        while not over:
            observation, reward, terminated, truncated, info = env.step(act(observation))
            score, reached, over = score + reward, reached or info.get("success"), terminated or truncated
        values.append(score if task.metric == "return" else bool(info.get("is_success", reached)))
    return float(np.mean(values))


def train(library: str, task: RealTask, seed: int) -> dict[str, object]:
    import torch
    from stable_baselines3 import HerReplayBuffer
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    torch.set_num_threads(1)
    name, env = task.env.rpartition(":")[2], make_env(task)
    settings, policy = dict(ZOO.get(name, {})), "MlpPolicy"
    if task.has_goals:  # its buffer samples only from finished episodes
        first = {"learning_starts": max(1000, env.spec.max_episode_steps + 1), "learning_rate": 1e-3}
        settings, policy = first | settings | {"replay_buffer_class": HerReplayBuffer}, "MultiInputPolicy"
    steps = MOST_BUDGETS * task.budget
    if task.agent == "dqn":  # the zoo's share of its own run
        settings["exploration_fraction"] = (
            settings.get("exploration_fraction", 0.1) * settings.pop("steps", task.budget) / steps
        )
        settings.setdefault("buffer_size", min(steps, 200_000))
    envs = DummyVecEnv([lambda: make_env(task)])
    envs = VecNormalize(envs) if name in NORMALISED else envs
    read = envs.normalize_obs if name in NORMALISED else lambda observation: observation

    def act(observation: Any) -> Any:
        action = model.predict(read(observation), deterministic=True)[0]
        return action.item() if task.agent == "dqn" else action

    class Checks(BaseCallback):
        """A few episodes first, and all of them only if those reach the target."""

        seconds, reached = 0.0, False

        def _on_step(self) -> bool:
            seconds = time.process_time() - self.began
            if self.num_timesteps % (task.budget // CHECKS_PER_BUDGET) and seconds < task.peer_seconds:
                return True
            self.seconds, first = seconds, 10**6 + self.num_timesteps
            counts = (2, task.episodes // 4, task.episodes)[task.metric == "return" and task.episodes > 20 :]
            self.reached = all(play(env, act, task, range(first, first + n)) >= task.target for n in counts)
            self.began = time.process_time() - seconds
            return not self.reached and seconds < task.peer_seconds

    checks = Checks()
    checks.began = time.process_time()
    learner = getattr(importlib.import_module(library), task.agent.upper())
    model = learner(policy, envs, seed=seed, device="cpu", **settings)
    model.learn(steps, checks)
    return {
        "steps": model.num_timesteps,
        "reached": checks.reached,
        "cpu_seconds": round(checks.seconds, 1),
        "score": round(play(env, act, task, range(task.episodes)), 3),
    }
