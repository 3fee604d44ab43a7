"""A bonus for an env and a policy written in JAX. Run it as `python examples/jax_env.py [STEPS]`.

Each rollout goes to PyTorch through DLPack, which shares the memory, and its bonus comes back the same way.
"""

import sys

import gymnasium as gym
import jax
import jax.numpy as jnp
import torch

from offtrail import Spaces, Transitions
from offtrail.rewards import RND

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
ENVS, LENGTH = 64, 32
DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"


def log_probs(weights, positions):
    return jax.nn.log_softmax(weights[0] + positions * weights[1])


@jax.jit
def play(weights, key):
    """One episode of each env, shaped [time, env, ...]. The task is to end 24 steps to the right."""

    def step(positions, key):
        actions = jax.random.categorical(key, log_probs(weights, positions))
        successors = jnp.maximum(positions + (2 * actions[:, None] - 1) / LENGTH, 0)
        return successors, (positions, actions, successors)

    _, (positions, actions, successors) = jax.lax.scan(
        step, jnp.zeros((ENVS, 1)), jax.random.split(key, LENGTH)
    )
    terminateds = jnp.zeros((LENGTH, ENVS), bool).at[-1].set(True)
    rewards = 1.0 * (terminateds & (successors[..., 0] >= 24 / LENGTH))
    return positions, actions, rewards, terminateds, jnp.zeros_like(terminateds), successors


@jax.jit
def reinforce(weights, positions, actions, rewards):
    returns = jnp.cumsum(rewards[::-1], 0)[::-1]
    advantages = returns - returns.mean(1, keepdims=True)
    advantages /= advantages.std() + 1e-8

    def objective(weights):
        return (
            jnp.take_along_axis(log_probs(weights, positions), actions[..., None], -1)[..., 0] * advantages
        ).mean()

    return weights + 2 * jax.grad(objective)(weights)


bonus = RND(Spaces(gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)), device=DEVICE, seed=0)
weights = jnp.zeros((2, 2))
for key in jax.random.split(jax.random.key(0), STEPS // (ENVS * LENGTH)):
    positions, actions, rewards, *_ = rollout = play(weights, key)
    added = jnp.from_dlpack(bonus.compute(Transitions(*map(torch.from_dlpack, rollout))))
    weights = reinforce(weights, positions, actions, rewards + added)
print(f"mean return {rewards.sum(0).mean():.2f}")
