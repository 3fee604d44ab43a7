"""Made-up experience for the tests of rewards."""

import dataclasses

import gymnasium as gym
import numpy as np
import torch

from offtrail import Spaces, Transitions
from offtrail.rewards import METHODS, make
from offtrail.rewards.batch import States
from offtrail.rewards.checking.probes import Probes

VECTORS = Spaces(gym.spaces.Box(-2, 2, (4,), np.float32), gym.spaces.Discrete(3))
GRIDS = Spaces(gym.spaces.Box(0, 10, (7, 7, 3), np.uint8), gym.spaces.Discrete(7))
EVERY = [*METHODS, "e3b*rnd", "ride+0.5*count"]
LEARNERS = [
    name for name, cls in METHODS.items() if hasattr(cls, "loss") and name != "frontier"
]  # on vectors
RAW = {"beta": 1.0, "rwd_norm_type": "none"}


def build(name, spaces=VECTORS, seed=0, **options):
    """A reward with small networks."""
    small = {} if name == "count" else {"latent_dim": 8, "weight_init": "default"}
    return make(name, spaces, seed=seed, **small | options)


def walk(spaces=VECTORS, steps=12, envs=3, seed=0, end_rate=0.15):
    """Random steps among eight states."""
    probes = Probes(spaces, None, seed)
    return probes.samples(probes.random(steps, envs, end_rate))


def along(states, **fields):
    """The steps through `states` [time + 1, env, ...], with no episode's end."""
    zeros = np.zeros(states[1:].shape[:2], int)
    defaults = {"actions": zeros, "rewards": zeros, "terminateds": zeros > 0, "truncateds": zeros > 0}
    return Transitions(observations=states[:-1], next_observations=states[1:], **defaults | fields)


def mapped(samples, function):
    return Transitions(**{name: None if x is None else function(x) for name, x in vars(samples).items()})


def part(samples, index):
    return mapped(samples, lambda field: field[index])


def changed(samples, **fields):
    return dataclasses.replace(samples, **fields)


def embed(reward, encoder, observation):
    """One observation through an encoder, in float64."""
    (states,) = States.of(reward.reader.observations.pack(np.asarray(observation)[None], (1,)))
    with torch.no_grad():
        return encoder(states)[0].double().numpy()


def apply(module, *vectors):
    with torch.no_grad():
        return module(torch.tensor(np.concatenate(vectors), dtype=torch.float32)).double().numpy()


def each_step(samples):
    """(t, env, the episode's states up to s_t, the action, s_(t+1)) in order of time."""
    episodes = {}
    for t, env in np.ndindex(samples.rewards.shape):
        history = episodes.setdefault(env, [samples.observations[t, env]])
        yield t, env, list(history), samples.actions[t, env], samples.next_observations[t, env]
        history.append(samples.next_observations[t, env])
        if samples.terminateds[t, env] or samples.truncateds[t, env]:
            del episodes[env]
