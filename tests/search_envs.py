"""Small envs for the tests of search."""

import ctypes
import os
import random

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from offtrail.envs import find_task
from offtrail.search import Search, SearchSettings


class Corridor(gym.Env):
    """Action 1 moves right, and the far end pays. Every step is counted in `Corridor.steps`."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,), np.float32), Discrete(3)
    length, limit, steps = 25, 60, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.t = 0
        return self.observe(), self.info()

    def step(self, action):
        Corridor.steps += 1
        self.x, self.t = max(0, self.x + self.move(action)), self.t + 1
        there = self.x >= self.length
        return (
            self.observe(),
            self.pay(there),
            there,
            self.t >= self.limit,
            self.info() | {"is_success": there},
        )

    def move(self, action):
        return 1 if action == 1 else -1

    def pay(self, there):
        return float(there)

    def observe(self):
        return np.float32([self.x, self.extra()])

    def extra(self):
        return 0

    def info(self):
        return {}


class Sealed(Corridor):
    """Keeps its place in an object written in C, and so cannot be copied."""

    x = property(lambda self: self.place.value, lambda self, x: setattr(self.place, "value", x))

    def __init__(self):
        self.place = ctypes.c_int()


class Copyable(Corridor):
    def move(self, action):
        return super().move(action) * (self.np_random.random() < 0.9)

    def state_dict(self):
        return {"x": self.x, "t": self.t}

    def load_state_dict(self, state):
        self.x, self.t = state["x"], state["t"]


class Forgetful(Copyable):
    def load_state_dict(self, state):
        self.t = state["t"]


class Masked(Copyable):
    action_space = Discrete(5)

    def info(self):
        return {"action_mask": np.int8([1, 1, self.x % 2, 1 - self.x % 2, 0])}

    def move(self, action):
        assert self.info()["action_mask"][action]
        return super().move(action)


class TwoLevers(Corridor):
    action_space = MultiDiscrete([3, 2], start=[1, 0])

    def action_masks(self):
        return [True, True, False, True, True]

    def move(self, action):
        assert action[0] != 3
        return 1 if tuple(action) == (2, 1) else -1


class Fountain(Corridor):
    """Standing at the start pays a little, again and again."""

    limit = 40

    def pay(self, there):
        return 5.0 * there + 0.1 * (self.x == 0)


class GlobalNumpy(Corridor):
    def extra(self):
        return np.random.rand()


class GlobalRandom(Corridor):
    def pay(self, there):
        return random.random()


class Unseeded(Corridor):
    def reset(self, *, seed=None, options=None):
        return super().reset()

    def extra(self):
        return self.np_random.random()


class OwnGenerator(Corridor):
    def __init__(self):
        self.rng = np.random.default_rng()

    def extra(self):
        return self.rng.random()


class Ageing(Corridor):
    """Changes only after many episodes, when the first check has long passed."""

    episodes, length = 0, 1000

    def reset(self, **keywords):
        self.episodes += 1
        return super().reset(**keywords)

    def extra(self):
        return self.episodes > 20


class SeedsGlobally(Corridor):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            np.random.seed(seed)
        return super().reset(seed=seed)

    def extra(self):
        return np.random.rand()


class SharedPosition(Corridor):
    """All its copies drive one simulator."""

    x = property(lambda _: SharedPosition.place, lambda _, x: setattr(SharedPosition, "place", x))


class OneAtATime(Corridor):
    open = False

    def __init__(self):
        if OneAtATime.open or os.getpid() != getattr(OneAtATime, "owner", None):
            raise OSError("The device is busy")
        OneAtATime.open = True

    def close(self):
        OneAtATime.open = False


class Buggy(Corridor):
    def __init__(self, at=15, how="raise"):
        self.at, self.how = at, how

    def observe(self):
        if self.x == self.at:
            if self.how == "abort":
                os._exit(3)
            raise (SystemExit if self.how == "exit" else KeyError)("no sprite")
        return super().observe()


def search_of(env, seed=0, *, keywords=None, **settings):
    return Search(find_task(env), seed, SearchSettings(**settings), **(keywords or {}))


def solve(search, steps):
    search.advance(steps, until=lambda: search.solved)
    assert search.solved
    return search.best


def replayed(env, path):
    """The rewards of a path in a fresh vector env, and whether it ended at its last step."""
    envs = find_task(env).make(1, 0)
    envs.reset(seed=path.seed)
    start = getattr(envs.single_action_space, "start", 0)
    steps = [envs.step(action.reshape(envs.action_space.shape) + start) for action in path.actions]
    ends = [bool(step[2][0] or step[3][0]) for step in steps]
    assert not any(ends[:-1])
    return [step[1][0] for step in steps], ends[-1]
