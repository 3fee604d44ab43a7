"""An off-policy loop with several envs: DQN whose replayed steps get a freshly computed bonus.

Run it as `python examples/dqn.py [STEPS] [ENV]`. The envs are in Gymnasium's default autoreset mode, in
which the step after an episode's end is a filler that only resets.
"""

import copy
import sys

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from offtrail import Transitions
from offtrail.rewards import RND

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 200_000
ENV = sys.argv[2] if len(sys.argv) > 2 else "Acrobot-v1"
ENVS, BATCH, GAMMA, EPSILON = 8, 128, 0.99, 0.1

torch.manual_seed(0)
rng = np.random.default_rng(0)
envs = gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec(ENV, ENVS, "sync"), buffer_length=20)
bonus = RND(envs)

width, choices = envs.single_observation_space.shape[0], envs.single_action_space.n
q = nn.Sequential(nn.Linear(width, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, choices))
target, optimiser = copy.deepcopy(q), torch.optim.Adam(q.parameters(), lr=1e-3)
replay = []
observations, _ = envs.reset(seed=0)
valid = np.ones(ENVS, bool)

for step in range(1, STEPS // ENVS + 1):
    greedy = q(torch.tensor(observations)).argmax(1).numpy()
    actions = np.where(rng.random(ENVS) < EPSILON, rng.integers(choices, size=ENVS), greedy)
    successors, rewards, terminateds, truncateds, _ = envs.step(actions)
    fields = observations, actions, rewards, terminateds, truncateds, successors

    # Every new step goes through `compute` once, in order. `earned` is the share of its bonus that cannot
    # be worked out later: all of an episodic bonus such as E3B's, and none of RND's.
    bonus.watch(*fields, valid)
    bonus.compute(sync=False)
    replay += zip(*(field[valid] for field in (*fields, bonus.earned[0].numpy())), strict=True)
    observations, valid = successors, ~(terminateds | truncateds)

    drawn = [replay[i] for i in rng.integers(len(replay), size=BATCH)]
    *fields, earned = (torch.tensor(np.array(column)) for column in zip(*drawn, strict=True))
    samples = Transitions(*(field[None] for field in fields))  # shaped [time, env, ...]
    states, actions, rewards, terminateds, _, successors = fields
    rewards = rewards.float() + earned + bonus.refresh(samples)[0]
    if step % 16 == 0:
        bonus.update(samples)

    with torch.no_grad():
        targets = rewards + GAMMA * ~terminateds * target(successors).amax(1)
    optimiser.zero_grad()
    nn.functional.smooth_l1_loss(q(states)[torch.arange(BATCH), actions], targets).backward()
    optimiser.step()
    if step % 100 == 0:
        target.load_state_dict(q.state_dict())
        print(f"steps {step * ENVS}  mean return {np.mean(envs.return_queue or np.nan):.2f}")
