"""What each wrapper with the default bonus adds to a step, training included.

    python benchmarks/wrappers.py

Actions are random. "Walk" has tensors in the shape of a legged robot's, and no default was tuned on it. It
needs the `dev` extra, and adds the rows that results/wrappers.csv lacks.
"""

from collections.abc import Callable
from functools import partial

import gymnasium as gym
import numpy as np
import tables
import torch
from arithmetic import seconds
from stable_baselines3.common.env_util import make_vec_env
from tensordict import TensorDict
from torchrl import data
from torchrl.envs import EnvBase, TransformedEnv

from offtrail.envs import make
from offtrail.integrations import rsl_rl, torchrl
from offtrail.integrations.gymnasium import IntrinsicReward
from offtrail.integrations.sb3 import VecIntrinsicReward
from offtrail.rewards import Frontier

CAR, DOOR = "MountainCar-v0", "MiniGrid-DoorKey-8x8-v0"
WIDTH, JOINTS, TIME_LIMIT = 48, 12, 100
Step = Callable[[], object]


class Walk:
    """A `VecEnv` of rsl_rl, in which each action moves four entries."""

    num_actions = JOINTS

    def __init__(self, num_envs: int) -> None:
        self.num_envs, self.at = num_envs, torch.zeros(num_envs, WIDTH)
        self.ages = torch.randint(TIME_LIMIT, (num_envs,))

    def get_observations(self) -> TensorDict:
        return TensorDict({"observation": self.at}, [self.num_envs])

    def step(self, actions: torch.Tensor):
        self.ages = (self.ages + 1) % TIME_LIMIT
        ends = self.ages == 0
        self.at = (self.at + actions.repeat(1, WIDTH // JOINTS)) * ~ends[:, None]
        return self.get_observations(), torch.zeros(self.num_envs), ends, {"time_outs": ends}


class TorchWalk(EnvBase):
    def __init__(self, num_envs: int) -> None:
        super().__init__(batch_size=[num_envs])
        self.walk = Walk(num_envs)
        self.observation_spec = data.Composite(
            observation=data.Unbounded((num_envs, WIDTH)), shape=[num_envs]
        )
        self.action_spec = data.Bounded(-1, 1, (num_envs, JOINTS))
        self.reward_spec = data.Unbounded((num_envs, 1))

    def _reset(self, _):
        return self.walk.get_observations()

    def _step(self, inputs):
        outputs, rewards, ends, _ = self.walk.step(inputs["action"])
        return outputs.update({"reward": rewards[:, None], "done": ends[:, None]})

    def _set_seed(self, seed):
        pass


def single(env: str, num_envs: int, seed: int, bonus: Callable | None) -> Step:
    one, rng = gym.make(env), np.random.default_rng(seed)
    one = IntrinsicReward(one, bonus(one)) if bonus else one
    one.reset(seed=seed)
    return lambda: any(one.step(rng.integers(one.action_space.n))[2:4]) and one.reset()


def vector(env: str, num_envs: int, seed: int, bonus: Callable | None) -> Step:
    envs, rng = make(env, num_envs), np.random.default_rng(seed)
    envs = IntrinsicReward(envs, bonus(envs)) if bonus else envs
    envs.reset(seed=seed)
    return lambda: envs.step(rng.integers(envs.single_action_space.n, size=num_envs))


def sb3(env: str, num_envs: int, seed: int, bonus: Callable | None) -> Step:
    envs, rng = make_vec_env(env, num_envs, seed), np.random.default_rng(seed)
    envs = VecIntrinsicReward(envs, bonus(envs)) if bonus else envs
    envs.reset()
    return lambda: envs.step(rng.integers(envs.action_space.n, size=num_envs))


def rsl(env: str, num_envs: int, seed: int, bonus: Callable | None) -> Step:
    walk = Walk(num_envs)
    walk = rsl_rl.RslIntrinsicReward(walk, bonus(rsl_rl.spaces_of(walk))) if bonus else walk
    return lambda: walk.step(2 * torch.rand(num_envs, JOINTS) - 1)


def transform(env: str, num_envs: int, seed: int, bonus: Callable | None) -> Step:
    walk = TransformedEnv(TorchWalk(num_envs))
    if bonus:
        walk.append_transform(torchrl.IntrinsicRewardTransform(walk, bonus(torchrl.spaces_of(walk))))
    state = walk.reset()

    def step() -> None:
        nonlocal state
        _, state = walk.step_and_maybe_reset(walk.rand_action(state))

    return step


WRAPPERS = {
    "Gymnasium, single": (single, [(CAR, 1)]),
    "Gymnasium": (vector, [(CAR, 1), (CAR, 16), (DOOR, 1), (DOOR, 4096), (f"Pictures/{DOOR}", 16)]),
    "SB3": (sb3, [(CAR, 1), (CAR, 16)]),
    "rsl_rl": (rsl, [("Walk", 16), ("Walk", 4096)]),
    "TorchRL": (transform, [("Walk", 16), ("Walk", 4096)]),
}


def microseconds(step: Step, num_envs: int) -> float:
    """Of a vector step, over four updates of a bonus, after one that is not timed."""
    period = max(8, 1024 // num_envs)

    def run(steps: int) -> None:
        for _ in range(steps):
            step()

    run(period)
    return 1e6 * seconds(partial(run, 4 * period)) / (4 * period)


@tables.median_over_seeds
def measure(wrapper: str, env: str, envs: int, seed: int) -> dict:
    torch.manual_seed(seed)
    build = partial(WRAPPERS[wrapper][0], env, envs, seed)
    added = microseconds(build(partial(Frontier, seed=seed)), envs) - microseconds(build(None), envs)
    return {"vector_step_us": round(added), "env_step_us": round(added / envs, 1)}


if __name__ == "__main__":
    torch.set_num_threads(1)
    cases = [{"wrapper": name, "env": env, "envs": n} for name in WRAPPERS for env, n in WRAPPERS[name][1]]
    tables.fill("wrappers", cases, measure)
