"""Stock Stable-Baselines3, with and without `VecIntrinsicReward(venv, Frontier(venv))` and nothing else set.

    python benchmarks/sb3_learning.py [CASE ...]

A sparse case stops once 99 of its last 100 episodes succeed. Every run is then judged on 100 unseen
episodes, on the `minigrid` package for its task. Rows go to results/sb3_learning.csv as they finish, and
rows that are already there are not run again.
"""

import sys
import time

import numpy as np
import tables
import torch
from sb3_grids import CompiledGrids
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

from offtrail import rewards
from offtrail.envs.grid import make_reference
from offtrail.integrations.sb3 import VecIntrinsicReward

ROOMS = "MiniGrid-MultiRoom-N6-v0"
ENVS = 16


class OneHot(BaseFeaturesExtractor):
    """Each cell's object and door state as one-hot codes, through one layer. SB3 puts channels first."""

    def __init__(self, space) -> None:
        super().__init__(space, 128)
        self.layer = torch.nn.Sequential(torch.nn.Linear(49 * 14, 128), torch.nn.ReLU())
        self.codes = torch.tensor([*range(11), *range(3)]).view(1, -1, 1, 1)
        self.channels = torch.tensor([0] * 11 + [2] * 3)

    def forward(self, cells: torch.Tensor) -> torch.Tensor:
        return self.layer((cells[:, self.channels] == self.codes).flatten(1).float())


def rooms(wrap, seed):
    network = {"normalize_images": False, "features_extractor_class": OneHot}
    settings = {"n_steps": 64, "batch_size": 256, "n_epochs": 3, "learning_rate": 1e-3, "ent_coef": 0.01}
    model = PPO(
        "MlpPolicy", wrap(VecMonitor(CompiledGrids(ROOMS, 32))), policy_kwargs=network, seed=seed, **settings
    )
    return model, make_vec_env(lambda: make_reference(ROOMS), 10, seed=1000 + seed)


def car(wrap, seed):
    venv = VecNormalize(wrap(make_vec_env("MountainCarContinuous-v0", ENVS, seed)), norm_reward=False)
    settings = {"learning_rate": 2e-3, "tau": 0.05, "ent_coef": "auto_0.1", "batch_size": 128}
    model = SAC("MlpPolicy", venv, policy_kwargs={"net_arch": [64, 64]}, seed=seed, **settings)
    unseen = make_vec_env("MountainCarContinuous-v0", 10, seed=1000 + seed)
    unseen = VecNormalize(unseen, training=False, norm_reward=False)
    unseen.obs_rms = venv.obs_rms
    return model, unseen


def dense(env, **settings):
    def build(wrap, seed):
        model = PPO("MlpPolicy", wrap(make_vec_env(env, 8, seed)), n_steps=256, seed=seed, **settings)
        return model, make_vec_env(env, 10, seed=1000 + seed)

    return build


# case: (what builds the model and its unseen envs, the most steps, the return of a success)
CASES = {
    "rooms": (rooms, 786_432, 1e-9),
    "car": (car, 64_000, 90),
    "cartpole": (dense("CartPole-v1", batch_size=256), 49_152, np.inf),
    "pendulum": (dense("Pendulum-v1", batch_size=256, gamma=0.9, learning_rate=1e-3), 81_920, np.inf),
}


def measure(case: str, bonus: str, seed: int) -> dict:
    build, budget, success = CASES[case]

    def wrap(venv):
        return venv if bonus == "none" else VecIntrinsicReward(venv, rewards.make(bonus, venv, seed=seed))

    began = time.process_time()
    model, unseen = build(wrap, seed)
    while model.num_timesteps < budget:
        model.learn(min(8192, budget - model.num_timesteps), reset_num_timesteps=False)
        if sum(episode["r"] >= success for episode in model.ep_info_buffer) >= 99:
            break
    seconds = time.process_time() - began
    returns, _ = evaluate_policy(model, unseen, 100, case != "rooms", return_episode_rewards=True)
    return {
        "steps": model.num_timesteps,
        "cpu_seconds": round(seconds),
        "eval_return": round(np.mean(returns), 2),
        "eval_success": np.mean(np.array(returns) >= success) if success < np.inf else None,
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    for name in sys.argv[1:] or CASES:
        cases = [{"case": name, "bonus": b, "seed": seed} for b in ("frontier", "none") for seed in range(3)]
        tables.fill("sb3_learning", cases, measure)
