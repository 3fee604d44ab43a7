"""PPO in one file, in the manner of CleanRL, with a bonus through `watch` and `compute`.

Run it as `python examples/ppo.py [STEPS] [ENV]`. The three lines marked "bonus" are all that offtrail adds.
"""

import sys
from collections import deque

import gymnasium as gym
import numpy as np
import torch
from minigrid.wrappers import ImgObsWrapper
from torch import nn

from offtrail.rewards import Frontier

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 300_000
ENV = sys.argv[2] if len(sys.argv) > 2 else "MiniGrid-DoorKey-6x6-v0"
ENVS, ROLLOUT, EPOCHS, MINIBATCH = 16, 128, 4, 256
GAMMA, LAMBDA, CLIP, ENTROPY = 0.99, 0.95, 0.2, 0.01

torch.manual_seed(0)
envs = gym.vector.SyncVectorEnv(
    [lambda: gym.wrappers.RecordEpisodeStatistics(ImgObsWrapper(gym.make(ENV)))] * ENVS,
    autoreset_mode=gym.vector.AutoresetMode.SAME_STEP,
)
bonus = Frontier(envs)  # bonus


def network(outputs):
    layers = nn.Linear(7 * 7 * 3, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, outputs)
    nn.init.zeros_(layers[-1].weight)
    return nn.Sequential(nn.Flatten(-3), *layers)


actor, critic = network(envs.single_action_space.n), network(1)
weights = [*actor.parameters(), *critic.parameters()]
optimiser = torch.optim.Adam(weights, lr=1e-3)
returns = deque(maxlen=100)
observations, _ = envs.reset(seed=0)

for step in range(ENVS * ROLLOUT, STEPS + 1, ENVS * ROLLOUT):
    rollout = []
    for _ in range(ROLLOUT):
        with torch.no_grad():
            policy = torch.distributions.Categorical(logits=actor(torch.tensor(observations).float()))
        actions = policy.sample()
        current, rewards, terminateds, truncateds, info = envs.step(actions.numpy())
        # Where an episode ended, `current` belongs to the next one. The true successor is in the info.
        successors, ends = current.copy(), terminateds | truncateds
        for i in np.flatnonzero(ends):
            successors[i] = info["final_obs"][i]
            returns.append(info["final_info"]["episode"]["r"][i])
        bonus.watch(observations, actions, rewards, terminateds, truncateds, successors)  # bonus
        rollout.append(
            (observations, actions, policy.log_prob(actions), rewards, terminateds, ends, successors)
        )
        observations = current

    states, actions, old_log_probs, rewards, terminateds, ends, successors = (
        torch.tensor(np.stack(column)).float() for column in zip(*rollout, strict=True)
    )
    rewards += bonus.compute()  # bonus: it goes in before the advantages are computed, and then trains

    with torch.no_grad():
        values, next_values = critic(states)[..., 0], critic(successors)[..., 0]
    advantages = rewards + GAMMA * (1 - terminateds) * next_values - values
    for t in reversed(range(ROLLOUT - 1)):
        advantages[t] += GAMMA * LAMBDA * (1 - ends[t]) * advantages[t + 1]
    targets = advantages + values
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

    for _ in range(EPOCHS):
        for chosen in torch.randperm(ROLLOUT * ENVS).split(MINIBATCH):
            at = chosen // ENVS, chosen % ENVS
            policy = torch.distributions.Categorical(logits=actor(states[at]))
            ratio = (policy.log_prob(actions[at]) - old_log_probs[at]).exp()
            surrogate = torch.min(ratio * advantages[at], ratio.clamp(1 - CLIP, 1 + CLIP) * advantages[at])
            error = critic(states[at])[:, 0] - targets[at]
            optimiser.zero_grad()
            (0.5 * error**2 - surrogate - ENTROPY * policy.entropy()).mean().backward()
            nn.utils.clip_grad_norm_(weights, 0.5)
            optimiser.step()
    print(f"steps {step}  mean return {np.mean(returns or 0):.2f}  bonus weight {bonus.weight:.4f}")
