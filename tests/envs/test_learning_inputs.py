"""Agents learn from what an env shows, in whatever form."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from runs import weights

import offtrail


class Cue(gym.Env):
    """Name the cue, 20 times. Chance returns 10."""

    action_space = Discrete(2)

    def __init__(self, space, show):
        self.observation_space, self.show = space, show

    def draw(self):
        self.cue = int(self.np_random.integers(2))
        return self.show(self.cue, self.np_random)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.draw(), {}

    def step(self, action):
        reward, self.t = float(action == self.cue), self.t + 1
        return self.draw(), reward, False, self.t == 20, {}


def glyphs(cue, rng):
    symbols = np.full((21, 30), 2359, np.int16)
    symbols[10, 20] = rng.choice([[10, 5000], [3000, 5999]][cue])  # no threshold parts them
    return symbols


FORMS = {
    "fine table": (Box(0, 1, (8, 8)), lambda cue, rng: np.full((8, 8), 1.0005 + 0.001 * cue, np.float32)),
    "float64": (Box(0, np.inf, (1,), np.float64), lambda cue, rng: np.array([1e9 + cue])),
    "vector beside a board": (
        Dict(v=Box(-np.inf, np.inf, (2,)), board=Box(0, 1, (3, 3), np.int8)),
        lambda cue, rng: {"v": np.float32([rng.normal(3000, 1000), cue]), "board": np.zeros((3, 3), np.int8)},
    ),
    "glyphs": (Box(0, 5999, (21, 30), np.int16), glyphs),
    "a million categories": (Discrete(10**6), lambda cue, rng: 777_777 + 65_536 * cue),
}
QUICK = {
    "bonus": "none",
    "progress": False,
    "task": {"num_envs": 16},
    "log": {"eval_episodes": 10},
    "ppo": {"rollout": 16, "minibatch": 256, "epochs": 4, "features": 32, "gamma": 0, "lr": 0.01},
}


@pytest.mark.parametrize("form", FORMS)
def test_the_cue_is_learned(form, tmp_path):
    run = offtrail.train(partial(Cue, *FORMS[form]), steps=4096, out=tmp_path / "run", **QUICK)
    assert run.summary["mean_return"] > 17


def test_a_one_hot_table_trains_exactly_as_when_flattened(tmp_path):
    def table():
        return Cue(Box(0, 1, (10, 10)), lambda cue, rng: np.eye(100, dtype=np.float32)[cue].reshape(10, 10))

    makers = {"table": table, "flat": lambda: gym.wrappers.FlattenObservation(table())}
    runs = [
        offtrail.train(make, steps=2048, out=tmp_path / name, progress=False) for name, make in makers.items()
    ]
    np.testing.assert_array_equal(*(weights(run.path) for run in runs))
    assert runs[0].summary["mean_return"] == runs[1].summary["mean_return"]


def test_a_run_is_the_same_with_its_envs_in_worker_processes(tmp_path):
    heads = []
    for threads in (1, 2):
        out = tmp_path / str(threads)
        offtrail.train("CartPole-v1", steps=512, threads=threads, overlap=False, out=out, **QUICK)
        heads.append(offtrail.load(out).agent.network.state_dict()["heads.weight"])
    np.testing.assert_array_equal(*heads)
