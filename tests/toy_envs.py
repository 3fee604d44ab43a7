"""Small envs whose right answers are known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Counting(gym.Env):
    """Shows [episode, step] and pays the step. Even episodes terminate, and odd ones time out."""

    observation_space = spaces.Box(0, np.inf, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, nan_after=None, nan_in="observation"):
        self.length, self.nan_after, self.nan_in = length, nan_after, nan_in
        self.episode, self.total = -1, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.t = self.episode + 1, 0
        return np.array([self.episode, 0], np.float32), {"t": 0}

    def step(self, action):
        self.t += 1
        self.total += 1
        observation, reward = np.array([self.episode, self.t], np.float32), float(self.t)
        if self.nan_after is not None and self.total > self.nan_after:
            observation, reward = (
                (observation, np.nan) if self.nan_in == "reward" else (observation * np.nan, 0)
            )
        end, odd = self.t == self.length, self.episode % 2 == 1
        return observation, reward, end and not odd, end and odd, {"t": self.t}


class Corridor(gym.Env):
    """Walk right to be paid `prize`. Takes discrete actions, or one number whose sign is the direction."""

    def __init__(self, length=6, continuous=False, prize=1.0):
        self.length, self.prize = length, prize
        self.observation_space = spaces.Box(0, 1, (1,), np.float32)
        self.action_space = spaces.Box(-3, 3, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        self.x = max(0, self.x + (1 if np.ravel(action)[0] > 0 else -1))
        won = self.x == self.length
        observation = np.array([self.x / self.length], np.float32)
        return observation, self.prize * won, won, self.t == self.length + 4, {"is_success": won}


class Recall(gym.Env):
    """Shows a cue, then nothing for `delay` steps, then asks for the cue."""

    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(2)

    def __init__(self, delay=3):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.t += 1
        if self.t <= self.delay + 1:
            return 2 + (self.t > self.delay), 0.0, False, False, {}
        right = action == self.cue
        return 2, float(right), True, False, {"is_success": right}


class Noise(gym.Env):
    """Random observations of any space. It insists on actions of its own space."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(np.asarray(action)), action
        self.t += 1
        return self.observation_space.sample(), float(self.t == 5), False, self.t == 5, {}


def picture(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


OBSERVATION_SPACES = {
    "scalar": lambda: spaces.Box(-1, 1, ()),
    "float64": lambda: spaces.Box(-1, 1, (3,), np.float64),
    "matrix": lambda: spaces.Box(-1, 1, (4, 3)),
    "discrete": lambda: spaces.Discrete(4, start=-1),
    "multidiscrete": lambda: spaces.MultiDiscrete([[2, 3], [4, 5]]),
    "multibinary": lambda: spaces.MultiBinary(3),
    "grid": lambda: picture(7, 7, 3),
    "grid-first": lambda: picture(3, 7, 7),
    "planes": lambda: spaces.Box(0, 1, (10, 10, 4), bool),
    "grey": lambda: picture(36, 36),
    "colour": lambda: picture(28, 32, 3),
    "stack": lambda: picture(2, 28, 28, 3),
    "dict": lambda: spaces.Dict(a=picture(7, 7, 3), b=spaces.Box(0, 1, (2,)), c=spaces.Text(3)),
    "tuple": lambda: spaces.Tuple([spaces.Discrete(3), spaces.Dict(x=picture(1, 28, 28))]),
}
ACTION_SPACES = {
    "discrete": lambda: spaces.Discrete(3, start=-1),
    "box": lambda: spaces.Box(1, 4, (2, 2)),
    "scalar": lambda: spaces.Box(-1, 1, ()),
    "multidiscrete": lambda: spaces.MultiDiscrete([2, 3], start=[1, 0]),
    "multibinary": lambda: spaces.MultiBinary(2),
}

gym.register("ToyCounting-v0", Counting)
gym.register("ToyCorridor-v0", Corridor)
gym.register("ToyRecall-v0", Recall)
