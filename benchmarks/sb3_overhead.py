"""What `VecIntrinsicReward` with RND adds to the CPU time of SB3's default PPO on 16 `minigrid` envs.

The two sides take turns, a rollout and its update each. Takes about a minute and writes
results/sb3_overhead.csv.
"""

import statistics
import time

import tables
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from offtrail.envs.grid import make_reference
from offtrail.integrations.sb3 import VecIntrinsicReward
from offtrail.rewards import RND

ENVS, TURNS = 16, 9
# SB3's own settings but for the rollout's length, and a lighter update against which the bonus weighs more.
SETTINGS = {"10 epochs, minibatch 64": {}, "4 epochs, minibatch 256": {"n_epochs": 4, "batch_size": 256}}


def model(bonus: bool, settings: dict) -> PPO:
    venv = make_vec_env(lambda: make_reference("MiniGrid-DoorKey-8x8-v0"), ENVS, seed=0)
    venv = VecIntrinsicReward(venv, RND(venv, seed=0)) if bonus else venv
    return PPO("MlpPolicy", venv, n_steps=256, seed=0, **settings)


def seconds(learner: PPO) -> float:
    began = time.process_time()
    learner.learn(ENVS * 256, reset_num_timesteps=False)
    return time.process_time() - began


if __name__ == "__main__":
    torch.set_num_threads(1)
    rows = []
    for name, settings in SETTINGS.items():
        plain, wrapped = model(False, settings), model(True, settings)
        added = [100 * (seconds(wrapped) / seconds(plain) - 1) for _ in range(TURNS + 1)][1:]
        figures = {"added_percent": statistics.median(added), "lowest": min(added), "highest": max(added)}
        rows.append({"ppo": name} | {key: round(value) for key, value in figures.items()})
        print(rows[-1], flush=True)
    tables.write("sb3_overhead", rows)
