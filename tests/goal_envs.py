"""Small envs with goals, in the forms in which people write them."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def goal_space(goal):
    return spaces.Dict(observation=goal, achieved_goal=goal, desired_goal=goal)


class Reach(gym.Env):
    """A point must come within 0.1 of a goal, which a random policy does in a tenth of episodes.

    It pays `miss` for a step away from the goal, and one more at it.
    """

    observation_space = goal_space(spaces.Box(-1, 1, (2,), np.float32))
    MOVES = np.float32([[1, 0], [-1, 0], [0, 1], [0, -1], [0, 0]])

    def __init__(self, discrete=False, miss=-1.0, ends=False):
        self.action_space = spaces.Discrete(5) if discrete else spaces.Box(-1, 1, (2,))
        self.discrete, self.miss, self.ends = discrete, miss, ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.goal = np.float32(self.np_random.integers(-4, 5, (2, 2)) / 5)
        self.t = 0
        return self.view(), {}

    def view(self):
        return {"observation": self.at, "achieved_goal": self.at, "desired_goal": self.goal}

    def step(self, action):
        move = self.MOVES[action] if self.discrete else action
        self.at, self.t = np.float32(np.clip(self.at + move / 5, -1, 1)), self.t + 1
        info = {"is_success": bool(np.linalg.norm(self.at - self.goal) < 0.1), "toll": {"paid": self.t % 2}}
        reward = float(self.compute_reward(self.at, self.goal, info))
        return self.view(), reward, self.ends and info["is_success"], self.t == 20, info

    def compute_reward(self, achieved, desired, info):
        return self.miss + (np.linalg.norm(achieved - desired, axis=-1) < 0.1)

    def state_dict(self):
        return {"at": self.at, "goal": self.goal, "t": self.t}

    def load_state_dict(self, state):
        vars(self).update(state)


class OneAtATime(Reach):
    """Given a batch, it returns a number for each step all the same, and a wrong one."""

    def compute_reward(self, achieved, desired, info):
        near = np.linalg.norm(achieved - desired) < 0.1
        return np.full(np.shape(achieved)[:-1], self.miss + near)


class OnlyBatches(Reach):
    def compute_reward(self, achieved, desired, info):
        if isinstance(info, dict) and "toll" not in dict.keys(info):
            raise TypeError("It takes batches.")
        return super().compute_reward(achieved, desired, info)


class Tolled(Reach):
    """Every other step costs a quarter more, which only its info tells."""

    def compute_reward(self, achieved, desired, info):
        return super().compute_reward(achieved, desired, info) - info["toll"]["paid"] / 4


class TolledAtGoal(Reach):
    """It looks at the info only at the goal, and takes a missing entry for 0."""

    def compute_reward(self, achieved, desired, info):
        if np.linalg.norm(achieved - desired) >= 0.1:
            return self.miss
        return self.miss + 1 - info.get("toll", {}).get("paid", 0) / 4


class Bits(gym.Env):
    """Flip bits until they equal the goal's (Andrychowicz et al. 2017)."""

    def __init__(self, count=10):
        self.observation_space, self.action_space = (
            goal_space(spaces.MultiBinary(count)),
            spaces.Discrete(count),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.action_space.n), dtype=np.int8)
        self.t = 0
        return self.view(), {}

    def view(self):
        return {"observation": self.bits.copy(), "achieved_goal": self.bits.copy(), "desired_goal": self.goal}

    def step(self, action):
        self.bits[action] ^= 1
        self.t += 1
        reward = float(self.compute_reward(self.bits, self.goal, {}))
        return self.view(), reward, reward == 0, self.t == len(self.bits), {"is_success": reward == 0}

    def compute_reward(self, achieved, desired, info):
        return -(achieved != desired).any(-1).astype(float)


class Far(gym.Env):
    """The goal always lies at the end of a long line, which slopes back towards the start."""

    observation_space, action_space = goal_space(spaces.Box(0, 40, (1,), np.float32)), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.t = 0
        return self.view(), {}

    def view(self):
        at = np.float32([self.x])
        return {"observation": at, "achieved_goal": at, "desired_goal": np.float32([40])}

    def step(self, action):
        self.x, self.t = max(0, self.x + (1 if action == 0 else -2)), self.t + 1
        return self.view(), float(self.x == 40), self.x == 40, self.t == 50, {"is_success": self.x == 40}

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(-1).astype(float)


gym.register("ToyReach-v0", Reach, max_episode_steps=20)
