"""A search's cells and the default bonus leave out the same entries."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import TransformObservation

from offtrail import Spaces, Transitions
from offtrail.cells.entries import IGNORED
from offtrail.envs import Collector, Step, find_task
from offtrail.envs.traps.chains import DeepSea
from offtrail.rewards import Frontier
from offtrail.search import Search

NAMES = np.random.default_rng(0).permutation(25)
# An entry's next value, from the walker and the entry's last value.
BESIDE = {
    "nothing": (lambda env, last: 0, True),
    "speed": (lambda env, last: last + 1 + env.action, True),
    "fall at the start": (lambda env, last: min(last + 1, 5), True),
    "coin": (lambda env, last: env.np_random.integers(2), False),
    "drift": (lambda env, last: last + env.np_random.normal(), False),
    "screen that starts late": (lambda env, last: env.np_random.random() * (env.t > 20), False),
    "remote control": (lambda env, last: env.np_random.random() if env.action == 0 else last, False),
    "dial": (lambda env, last: np.sin(env.t / 5), False),
    "uneven clock": (lambda env, last: last + env.np_random.uniform(0.5, 1.5), False),
}


class Walker(gym.Env):
    """A walk on 5 x 5 tiles, beside one more entry."""

    observation_space, action_space = Box(-np.inf, np.inf, (3,)), Discrete(4)

    def __init__(self, beside):
        self.beside = BESIDE[beside][0]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.t, self.entry = np.array([0, 2]), 0, 0
        return self.observe(), {}

    def step(self, action):
        self.t, self.action = self.t + 1, action
        self.place = (self.place + [(0, 1), (1, 0), (0, -1), (-1, 0)][action]).clip(0, 4)
        self.entry = self.beside(self, self.entry)
        return self.observe(), 0.0, False, self.t == 80, {}

    def observe(self):
        return np.float32([*self.place, self.entry])


class Labelled(Walker):
    """Its tiles have names in no order, beside a TV with five channels."""

    observation_space = Dict(tile=Discrete(25), tv=Discrete(5))

    def observe(self):
        return {"tile": NAMES[self.place @ (5, 1)], "tv": self.np_random.integers(5)}


def kept_by_both(task, device=None):
    with closing(Search(task, 0)) as search:
        search.begin()
    with closing(task.make(4, 0)) as envs:
        collector, rng = Collector(envs, 0), np.random.default_rng(0)
        observations, actions = collector.maker.observation_codec, collector.maker.action_codec
        steps = Step.stack([collector.step(actions.sample(4, rng)) for _ in range(200)])
        bonus = Frontier(Spaces.of(envs)).to(device or "cpu", tensor_path=bool(device))
    before, after = observations.unpack(steps.observations), observations.unpack(steps.next_observations)
    bonus.compute(Transitions(before, actions.unpack(steps.actions), *steps[2:5], after, steps.valid))
    return (search.cells.bins.widths[0] != IGNORED).tolist(), bonus.tiles.used.tolist()


@pytest.mark.parametrize(
    ("trap", "kept", "left_out"),
    [
        ("RoomsClock", 2, 1),
        ("RoomsNoise", 2, 8),
        ("RoomsSlippery", 2, 0),
        ("RoomsShuffled", 3, 0),
        ("SnakeWindy", 2, 0),
        ("KeyDoor", 3, 0),
        ("DeepSea10", 100, 0),
        ("Bridge", 2, 0),
        ("Lock", 1, 0),
    ],
)
def test_on_the_traps(trap, kept, left_out):
    assert kept_by_both(find_task(f"Trap{trap}-v0")) == ([True] * kept + [False] * left_out,) * 2


@pytest.mark.parametrize("beside", BESIDE)
def test_beside_a_walk(beside):
    by_search, by_bonus = kept_by_both(find_task(Walker, {"beside": beside}))
    assert by_search[2] == by_bonus[2] == BESIDE[beside][1]


@pytest.mark.parametrize("mapping_seed", range(4))
def test_a_position_is_kept_though_each_place_gives_the_actions_other_meanings(mapping_seed):
    def sea():
        env = DeepSea(30, mapping_seed)
        return TransformObservation(env, lambda _: np.float32([env.row, env.column]), Box(0, 30, (2,)))

    by_search, by_bonus = kept_by_both(find_task(sea))
    assert by_search[1]
    assert by_bonus[1]


def test_labels_in_no_order_are_no_noise():
    assert kept_by_both(find_task(Labelled, {"beside": "nothing"})) == ([True, False],) * 2


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_tensors_are_judged_as_arrays_are(device):
    assert kept_by_both(find_task(Labelled, {"beside": "nothing"}), device)[1] == [True, False]
