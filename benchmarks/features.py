"""What each feature costs on a small input and on a large one: `python benchmarks/features.py [WORD ...]`.

The env is a point that drifts in 4 or 512 dimensions. It costs next to nothing, and no default was tuned on
it. Each job is timed after a short one of its kind, so start-up is left out. It adds the rows that
results/features.csv lacks.
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import tables
import torch
from arithmetic import seconds

import offtrail
from offtrail import reports
from offtrail.experiments.folder import RunFolder

WIDTHS = {"small": 4, "large": 512}


class Drift(gym.Env):
    """The action moves the first two entries, and the rest are functions of those. Far out, it is paid."""

    def __init__(self, width: int, box: bool = False, length: int = 200) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (width,), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, (2,)) if box else gym.spaces.Discrete(4)
        self.mix, self.length = np.random.default_rng(0).normal(size=(2, width - 2)) / 10, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.steps = np.zeros(2), 0
        return self.observe(), {}

    def step(self, action):
        self.at = self.at + (action if np.ndim(action) else [(1, 0), (0, 1), (-1, 0), (0, -1)][action])
        self.steps += 1
        arrived = bool(self.at.min() >= 0.45 * self.length)
        return self.observe(), float(arrived), arrived, self.steps == self.length, {"is_success": arrived}

    def observe(self):
        return np.concatenate([self.at, np.sin(self.at @ self.mix)], dtype=np.float32)


class SavedDrift(Drift):
    def state_dict(self):
        return {"at": self.at, "steps": self.steps}

    def load_state_dict(self, state):
        self.at, self.steps = state["at"], state["steps"]


class GoalDrift(Drift):
    def __init__(self, width: int) -> None:
        super().__init__(width, box=True, length=50)
        place = gym.spaces.Box(-50, 50, (2,), np.float32)
        self.observation_space = gym.spaces.Dict(
            observation=self.observation_space, achieved_goal=place, desired_goal=place
        )

    def step(self, action):
        observation, _, _, truncated, _ = super().step(action)
        return (
            observation,
            self.compute_reward(self.at, observation["desired_goal"], {}),
            False,
            truncated,
            {},
        )

    def observe(self):
        goals = {"achieved_goal": np.float32(self.at), "desired_goal": np.float32([20, 20])}
        return {"observation": super().observe(), **goals}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 1)


def run(verb, kind, steps: int, **settings):
    """A job whose result is the microseconds of a step."""

    def job(width: int, folder: Path, seed: int, share: float = 1.0) -> float:
        quiet = {"log": {"eval_episodes": 0}} if verb is offtrail.train else {}
        options = {"steps": int(share * steps), "out": folder / "run", "progress": False, **quiet, **settings}
        cost = seconds(partial(verb, partial(kind, width), seed=seed, **options))
        return 1e6 * cost / RunFolder(folder / "run").read_summary()["steps"]

    return job


def demonstration(width: int, folder: Path, seed: int, share: float = 1.0) -> float:
    length = int(share * (200 if width == WIDTHS["small"] else 10_000))
    (demo := folder / "demo.json").write_text(json.dumps({"seed": 0, "actions": [0, 1] * (9 * length // 20)}))
    kind = partial(Drift, length=length)
    job = run(offtrail.train, kind, 24_000, agent="ppo", demo=str(demo), search=False)
    return job(width, folder, seed, share)


def afterwards(use):
    """A job whose result is the milliseconds of `use` on a trained run."""

    def job(width: int, folder: Path, seed: int, share: float = 1.0) -> float:
        env = partial(Drift, width)
        offtrail.train(env, agent="ppo", steps=4096, seed=seed, out=folder / "run", progress=False)
        return 1e3 * seconds(partial(use, folder / "run", env))

    return job


train, search, Steered = partial(run, offtrail.train), partial(run, offtrail.search), partial(Drift, box=True)
JOBS = {
    "PPO, µs a step": train(Drift, 16_384, agent="ppo", search=False),
    "A2C, µs a step": train(Drift, 16_384, agent="a2c", search=False),
    "DQN, µs a step": train(Drift, 4096, agent="dqn", search=False),
    "SAC, µs a step": train(Steered, 4096, agent="sac", search=False),
    "SAC with hindsight, µs a step": train(GoalDrift, 4096),
    "PPO with a demonstration, µs a step": demonstration,
    "Search with `state_dict`, µs a step": search(SavedDrift, 16_384),
    "Search with copies, µs a step": search(Drift, 16_384),
    "Search with replay, µs a step": search(Drift, 16_384, search={"restore": "replay"}),
    "Evaluation of 20,000 steps, ms": afterwards(
        lambda run, env: offtrail.evaluate(run, 100, env=env, progress=False)
    ),
    "Export, ms": afterwards(lambda run, _: offtrail.export(run, run / "policy.pt2")),
    "Report, ms": afterwards(lambda run, _: reports.report(run)),
}


def measure(job: str) -> dict:
    def once(width: int, seed: int, share: float = 1.0) -> float:
        with tempfile.TemporaryDirectory() as folder:
            return JOBS[job](width, Path(folder), seed, share)

    once(WIDTHS["small"], 0, 0.4)
    return tables.median_over_seeds(lambda seed: {size: round(once(WIDTHS[size], seed)) for size in WIDTHS})()


if __name__ == "__main__":
    torch.set_num_threads(1)
    words = sys.argv[1:] or [""]
    tables.fill("features", [{"job": job} for job in JOBS if any(word in job for word in words)], measure)
