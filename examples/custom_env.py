"""Your own env, trained by offtrail with a bonus. Run it as `python examples/custom_env.py [STEPS]`."""

import sys

import gymnasium as gym

import offtrail


class Lock(gym.Env):
    """A combination lock. A wrong digit starts it again, so random play opens it once in 4^10 tries."""

    CODE = (2, 0, 3, 1, 1, 0, 2, 3, 0, 1)
    observation_space = gym.spaces.Discrete(len(CODE) + 1)
    action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.right = self.steps = 0
        return self.right, {}

    def step(self, action):
        self.steps += 1
        self.right = self.right + 1 if action == self.CODE[self.right] else 0
        opened = self.right == len(self.CODE)
        return self.right, float(opened), opened, self.steps == 30, {"is_success": opened}


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
run = offtrail.train(Lock, bonus="count", steps=steps, until_success=0.95)
print(f"success rate {run.success_rate:.2f} after {run.steps} steps")
