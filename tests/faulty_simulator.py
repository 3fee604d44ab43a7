"""An env that fails on request, importable by worker processes."""

import os
import signal
import sys
import time

import gymnasium as gym
import numpy as np

FINE, RAISE, SEGFAULT, EXIT, STALL = range(5)


class FaultyEnv(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (2,))
    action_space = gym.spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(2, np.float32), {"lives": 3}

    def step(self, action):
        print("simulators print things", flush=True)
        if action == RAISE:
            raise ZeroDivisionError("the physics blew up")
        if action == SEGFAULT:
            os.kill(os.getpid(), signal.SIGSEGV)
        if action == EXIT:
            os._exit(3)
        if action == STALL:
            print("stalled", file=sys.stderr, flush=True)
            time.sleep(600)
        draw = self.np_random.random(2, np.float32)
        return draw, float(draw[0]), bool(draw[0] < 0.2), bool(draw[1] < 0.2), {"lives": 2}
