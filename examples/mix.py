"""Mixes of bonuses, here on random play. Run it as `python examples/mix.py [STEPS]`."""

import sys

import offtrail
from offtrail.integrations.gymnasium import IntrinsicReward
from offtrail.rewards import E3B, RND, Count

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000

envs = offtrail.envs.make("MiniGrid-MultiRoom-N6-v0", num_envs=16, seed=0)

# E3B rewards what is new in this episode, and RND what is new in the whole run: their product asks
# for both. A sum adds terms that are each normalised and weighted by themselves.
bonus = E3B(envs, seed=0) * RND(envs, seed=1) + 0.5 * Count(envs, scope="first_visit")

envs = IntrinsicReward(envs, bonus)  # any trainer that takes a vector env can take over from here
envs.reset(seed=0)
for _ in range(STEPS // envs.num_envs):
    envs.step(envs.action_space.sample())
for name, value in sorted(bonus.metrics.items()):
    print(f"{name:20} {value:.4g}")
