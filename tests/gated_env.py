"""An env that holds its run at a known step, so that a test need not catch the right moment."""

import signal
import time
from pathlib import Path

import gymnasium as gym


class Gated(gym.Wrapper):
    """The first env to take 100 steps makes the file `gate`, and waits until its run is asked to stop."""

    def __init__(self, gate=None):
        super().__init__(gym.make("CartPole-v1"))
        self.gate, self.steps = gate and Path(gate), 0

    def step(self, action):
        self.steps += 1
        if self.steps == 100 and self.gate and not self.gate.exists():
            asked, stop = [], signal.getsignal(signal.SIGTERM)
            signal.signal(signal.SIGTERM, lambda *given: asked.append(stop(*given)))
            self.gate.touch()
            deadline = time.monotonic() + 600
            while not asked and time.monotonic() < deadline:
                time.sleep(0.02)
        return super().step(action)


gym.register("Gated-v0", lambda **options: Gated(**options))
