"""The default bonus alone, and the default on dense tasks: `python benchmarks/default_bonus.py [TABLE ...]`.

All runs share one process and one thread, so CPU seconds leave out start-up. Rows go to
results/learning_bonus_TABLE.csv as they finish, and rows that are already there are not run again.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import tables
import torch

import offtrail

EPISODES = 40
FRONTIER = "--bonus frontier"


class Hold(gym.Env):
    """Hold a point at 0, for a dense cost of `scale` times its distance."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,), np.float32), gym.spaces.Discrete(3)

    def __init__(self, scale: float) -> None:
        self.scale = scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1)
        return np.float32([self.x]), {}

    def step(self, action):
        self.x = min(1, max(-1, self.x + 0.1 * (int(action) - 1)))
        return np.float32([self.x]), -self.scale * abs(self.x), False, False, {}


for size, scale in {"Tiny": 1e-6, "": 1.0, "Huge": 1e6}.items():
    gym.register(f"Hold{size}-v0", Hold, max_episode_steps=50, kwargs={"scale": scale})
gym.register(
    "CartPoleDeath-v0",  # -1 for a fall, and no other reward
    gym.spec("CartPole-v1").entry_point,
    max_episode_steps=200,
    kwargs={"sutton_barto_reward": True},
)


def play(env_id: str, policy: Callable, seed: int) -> dict:
    """The task's own results on fresh episodes. `policy` takes the env and an observation."""
    env, returns, successes = gym.make(env_id), [], []
    env.action_space.seed(seed)
    for episode in range(EPISODES):
        (observation, _), total, ended = env.reset(seed=10**6 * (seed + 1) + episode), 0.0, False
        while not ended:
            observation, reward, terminated, truncated, info = env.step(policy(env, observation))
            total, ended = total + reward, terminated or truncated
        returns.append(total)
        successes.append(info.get("is_success"))
    return {
        "mean_return": np.mean(returns),
        "success_rate": None if None in successes else np.mean(successes),
    }


def train(env: str, bonus: str, seed: int, steps: int, target: float | None) -> dict:
    if bonus == "random actions":
        return play(env, lambda task, _: task.action_space.sample(), seed)
    with tempfile.TemporaryDirectory() as folder:
        flags = ({"until_success": target} if target else {}) | ({"bonus": bonus} if bonus else {})
        return offtrail.train(env, seed=seed, steps=steps, out=folder, progress=False, **flags).summary


class Table(NamedTuple):
    budgets: dict[str, int]
    target: float | None
    variants: tuple[str, ...] = (FRONTIER,)


def trap_budgets(names: str) -> dict[str, int]:
    return {f"Trap{name}-v0": 300_000 for name in names.split()}


def grid_budgets(names: str, steps: int) -> dict[str, int]:
    return {f"MiniGrid-{name}-v0": steps for name in names.split()}


ROOMS = "Rooms RoomsClock RoomsNoise RoomsCost RoomsLure"
DENSE = {f"Hold{size}-v0": 30_000 for size in ("Tiny", "", "Huge")} | {
    "CartPoleDeath-v0": 60_000,
    "CartPole-v1": 80_000,
    "Pendulum-v1": 120_000,
    "Hopper-v5": 60_000,  # needs MuJoCo
    "LunarLander-v3": 150_000,  # needs Box2D
}
TABLES = {
    "traps": Table(trap_budgets(f"DeepSea10 DeepSea20 {ROOMS} Snake SnakeUnits DeepSea30"), 0.9),
    "tv": Table(grid_budgets("NoisyTV-DoorKey-8x8 NoisyTV-MultiRoom-N6", 600_000), 0.95),
    "dense": Table(DENSE, None, ("", "--bonus none", "random actions")),
}


def measure(table: Table, env: str, variant: str, seed: int) -> dict:
    began = time.process_time()
    result = train(env, variant.removeprefix("--bonus "), seed, table.budgets[env], table.target)
    return {
        "flags": table.target and f"--until-success {table.target}",
        "budget": table.budgets[env],
        "steps_to_success": result.get("steps_to_success"),
        "cpu_seconds": round(time.process_time() - began, 1),
        "eval_episodes": result.get("evaluation_episodes", EPISODES),
        "eval_return": f"{result['mean_return']:.4g}",
        "eval_success": result["success_rate"],
        "search_steps": (result.get("search") or {}).get("steps", 0),
    }


def fill(name: str, seeds: list[int], only: list[str] | None = None) -> None:
    table = TABLES[name]
    envs = [env for env in table.budgets if only is None or env in only]
    cases = [{"env": e, "variant": v, "seed": s} for s in seeds for e in envs for v in table.variants]
    tables.fill(f"learning_bonus_{name}", cases, partial(measure, table))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(TABLES), metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--envs", nargs="+", help="run only these")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in options.names:
        fill(name, options.seeds, options.envs)
