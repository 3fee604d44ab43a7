"""What each reward costs with its defaults, in CPU milliseconds, and how that grows.

Takes about two minutes and writes results/reward_costs.csv, whose columns are:

- rollout_ms: `compute` with its update, on 128 steps of 64 MultiRoom-N6 envs under random actions.
- step_1_ms, step_16_ms: `compute(sync=False)` on one step of 1 or 16 CartPole envs.
- early_us, late_us: a step near the start and near the end of one 27,000-step episode of states that are
  all different, given 1,000 steps at a time with no training. Microseconds.
- ten_times_envs: the time of 16 steps of 640 MultiRoom-N6 envs over that of 64.
"""

import statistics
from typing import Any

import gymnasium as gym
import numpy as np
import tables
import torch
from reward_speed import collect, seconds

import offtrail
from offtrail.rewards import METHODS

GRID = "MiniGrid-MultiRoom-N6-v0"


def times(name: str, spaces: offtrail.Spaces, rollouts: list[Any], sync: bool) -> list[float]:
    reward = METHODS[name](spaces, seed=0)
    return [seconds(lambda rollout=rollout: reward.compute(rollout, sync), "cpu") for rollout in rollouts]


def long_episode() -> tuple[offtrail.Spaces, list[offtrail.Transitions]]:
    states = np.random.default_rng(0).normal(size=(27_001, 1, 8)).astype(np.float32)
    zeros = np.zeros((1000, 1))
    chunks = [
        offtrail.Transitions(states[t : t + 1000], zeros, zeros, zeros, zeros, states[t + 1 : t + 1001])
        for t in range(0, 27_000, 1000)
    ]
    return offtrail.Spaces(gym.spaces.Box(-np.inf, np.inf, (8,)), gym.spaces.Discrete(2)), chunks


if __name__ == "__main__":
    torch.set_num_threads(1)
    rollouts, episode = collect(GRID, 128, 64, 4), long_episode()
    singles = {envs: collect("CartPole-v1", 1, envs, 200) for envs in (1, 16)}
    narrow, wide = (collect(GRID, 16, envs, 3) for envs in (64, 640))
    rows = []
    for name in METHODS:
        row = {"method": name, "rollout_ms": round(1e3 * statistics.mean(times(name, *rollouts, True)[1:]))}
        for envs, steps in singles.items():
            row[f"step_{envs}_ms"] = round(1e3 * statistics.median(times(name, *steps, False)), 2)
        chunks = times(name, *episode, False)
        row |= {"early_us": round(1e3 * chunks[1]), "late_us": round(1e3 * chunks[-1])}
        row["ten_times_envs"] = round(
            sum(times(name, *wide, True)[1:]) / sum(times(name, *narrow, True)[1:]), 1
        )
        print(row, flush=True)
        rows.append(row)
    tables.write("reward_costs", rows)
