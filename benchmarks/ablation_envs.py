"""An env for `ablation.py` whose clock matters, which no other benchmark has."""

import gymnasium as gym
import numpy as np

DOOR, OPENS = 11, 200


class TimedDoor(gym.Env):
    """A corridor whose door opens late. It shows the position and the time."""

    observation_space = gym.spaces.Box(0, 2 * OPENS, (2,), np.float32)
    action_space = gym.spaces.Discrete(3)  # 1 goes forward, and the others back

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.t = 0
        return np.float32([self.x, self.t]), {}

    def step(self, action):
        self.x = min(max(self.x + (1 if action == 1 else -1), 0), DOOR + (self.t >= OPENS))
        self.t, won = self.t + 1, self.x > DOOR
        return np.float32([self.x, self.t]), float(won), won, False, {"is_success": won}


gym.register("TimedDoor-v0", TimedDoor, max_episode_steps=2 * OPENS)
