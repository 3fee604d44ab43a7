"""What each reward costs with its defaults, in CPU milliseconds, and how that grows.

Takes about five minutes, and adds the rows that results/reward_costs.csv lacks. Its columns are:

- rollout_ms: `compute` with its update, on 128 steps of 64 MultiRoom-N6 envs under random actions.
- step_1_ms, step_16_ms: `compute(sync=False)` on one step of 1 or 16 CartPole envs.
- early_us, late_us: a step near the start and near the end of one 27,000-step episode of states that are
  all different, given 1,000 steps at a time with no training. Microseconds.
- ten_times_envs: the time of 16 steps of 640 MultiRoom-N6 envs over that of 64.
"""

import statistics
from functools import partial

import gymnasium as gym
import numpy as np
import tables
import torch
from arithmetic import seconds
from reward_speed import collect

import offtrail
from offtrail.rewards import METHODS

GRID = "MiniGrid-MultiRoom-N6-v0"


def long_episode(seed: int) -> tuple[offtrail.Spaces, list[offtrail.Transitions]]:
    states = np.random.default_rng(seed).normal(size=(27_001, 1, 8)).astype(np.float32)
    zeros = np.zeros((1000, 1))
    chunks = [
        offtrail.Transitions(states[t : t + 1000], zeros, zeros, zeros, zeros, states[t + 1 : t + 1001])
        for t in range(0, 27_000, 1000)
    ]
    return offtrail.Spaces(gym.spaces.Box(-np.inf, np.inf, (8,)), gym.spaces.Discrete(2)), chunks


@tables.median_over_seeds
def measure(method: str, seed: int) -> dict:
    def times(spaces: offtrail.Spaces, rollouts: list[offtrail.Transitions], sync: bool) -> list[float]:
        reward = METHODS[method](spaces, seed=seed)
        return [seconds(partial(reward.compute, rollout, sync)) for rollout in rollouts]

    row = {"rollout_ms": round(1e3 * statistics.mean(times(*collect(GRID, 128, 64, 4, seed), True)[1:]))}
    for envs in (1, 16):
        steps = times(*collect("CartPole-v1", 1, envs, 200, seed), False)
        row[f"step_{envs}_ms"] = round(1e3 * statistics.median(steps), 2)
    chunks = times(*long_episode(seed), False)
    row |= {"early_us": round(1e3 * chunks[1]), "late_us": round(1e3 * chunks[-1])}
    narrow, wide = (sum(times(*collect(GRID, 16, envs, 3, seed), True)[1:]) for envs in (64, 640))
    return row | {"ten_times_envs": round(wide / narrow, 1)}


if __name__ == "__main__":
    torch.set_num_threads(1)
    tables.fill("reward_costs", [{"method": method} for method in METHODS], measure)
