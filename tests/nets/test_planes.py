"""Boolean planes, and grids whose background would drown what moves."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from runs import tiny_run
from toy_envs import Noise

import offtrail
from offtrail import InputError
from offtrail.agents.dqn import DQN
from offtrail.agents.off_policy import Replayed
from offtrail.agents.settings import DQNSettings
from offtrail.core.migration import nets
from offtrail.core.observations import ObservationCodec
from offtrail.core.spaces import Spaces
from offtrail.experiments.folder import RunFolder
from offtrail.kernels.plane_linear import plain_plane_linear
from offtrail.nets.inputs import Inputs
from offtrail.nets.symbols import MOST_VIEW_ENTRIES, PlaneLinear

PLANES, SYMBOLS = Box(0, 1, (6, 6, 3), bool), Box(0, 9, (10, 10), np.uint8)


class Chase(gym.Env):
    """Walk to a target. The planes are clutter, the target and the walker, all placed anew each time."""

    observation_space, action_space = Box(0, 1, (3, 9, 9), bool), Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.scene, self.left = np.zeros((3, 9, 9), bool), 16
        self.scene[0] = self.np_random.random((9, 9)) < 0.4
        self.place, target = (divmod(cell, 9) for cell in self.np_random.choice(81, 2, replace=False))
        self.scene[1][target] = True
        return self._view(), {}

    def step(self, action):
        self.place = tuple(np.clip(np.add(self.place, [(0, 1), (1, 0), (0, -1), (-1, 0)][action]), 0, 8))
        self.left, won = self.left - 1, bool(self.scene[1][self.place])
        return self._view(), float(won), won, not self.left, {}

    def _view(self):
        view = self.scene.copy()
        view[2][self.place] = True
        return view


def slow_entries(planes, starts):
    def bin_of(offset):
        return len(starts) + np.sign(offset) * sum(abs(offset) >= start for start in starts)

    counts, bins = planes.sum((0, 1)), 2 * len(starts) + 1 if starts else 0
    views = np.zeros((len(counts), bins, bins, len(counts)))
    for (y, x, plane), (v, u, other) in itertools.product(np.argwhere(planes), repeat=2):
        if starts and counts[plane] == 1:
            views[plane, bin_of(v - y), bin_of(u - x), other] = 1
    return np.concatenate([(planes / np.sqrt(np.maximum(counts, 1.0))).ravel(), views.ravel()])


@pytest.mark.parametrize(
    ("shape", "starts"),
    [((7, 12, 4), (1, 2, 4)), ((5, 3, 30), (1,)), ((2, 2, 50), ()), ((9, 1, 1), (1, 2, 4))],
)
def test_both_versions_read_the_planes_and_the_views_from_lone_cells(shape, starts):
    rng = np.random.default_rng(0)
    planes = rng.random((12, *shape)) < rng.choice([1, 1, 8], (12, 1, 1, shape[2])) / (shape[0] * shape[1])
    planes[0], planes[1] = False, True
    layer, x = PlaneLinear(shape, 5), torch.tensor(planes, dtype=torch.uint8)
    assert len(layer.table) <= np.prod(shape) + MOST_VIEW_ENTRIES
    expected = torch.tensor(np.stack([slow_entries(each, starts) for each in planes])).float() @ layer.table
    slope = torch.autograd.grad(expected.sin().sum(), layer.table)
    for outputs in (layer(x), plain_plane_linear(x, layer.table, layer.bin_of, layer.bins)):
        torch.testing.assert_close(outputs, expected)
        torch.testing.assert_close(torch.autograd.grad(outputs.sin().sum(), layer.table), slope)
    assert layer(x[:0]).shape == (0, 5)


def test_other_numbers_than_0_and_1_are_refused():
    with pytest.raises(InputError, match="dtype bool"):
        Inputs(ObservationCodec(SYMBOLS), "planes")
    with pytest.raises(InputError, match="holds 3"):
        PlaneLinear((2, 2, 1), 4)(torch.full((1, 2, 2, 1), 3, dtype=torch.uint8))


@pytest.mark.parametrize(
    ("space", "encoder"),
    [
        (PLANES, "planes"),
        (Box(0, 1, (2, 3, 6, 6), np.int64), "planes"),
        (MultiBinary((6, 6, 3)), "planes"),
        (Dict(planes=PLANES, fuel=Box(0, 1, (2,))), "planes"),
        (Dict(planes=PLANES, symbols=SYMBOLS), "auto"),
        (Box(0, 255, (7, 7, 3), np.uint8), "auto"),
        (MultiBinary((2, 3, 4)), "auto"),
    ],
)
def test_the_recipe_tells_planes_from_symbols(space, encoder, tmp_path):
    tiny_run(lambda: Noise(space, Discrete(3)), tmp_path, steps=64)
    assert RunFolder(tmp_path).read_config()["ppo"]["encoder"] == encoder


@pytest.mark.parametrize(("agent", "steps"), [("ppo", 50_000), ("dqn", 12_000)])
def test_what_is_learned_at_one_place_holds_at_every_other(agent, steps, tmp_path):
    settings = {"log": {"eval_episodes": 0}, "dqn": {"keep_best": False, "gamma": 0.9}}
    offtrail.train(Chase, agent=agent, bonus="none", steps=steps, out=tmp_path, progress=False, **settings)
    assert offtrail.evaluate(tmp_path, 50, env=Chase, progress=False)["mean_return"] > 0.8


def fitted_dqn(updates, batch_size=32):
    """A DQN that was taught the column of a marker on a fixed background, and its errors on every place."""
    rng = np.random.default_rng(0)
    grids = np.tile(rng.integers(2, size=100, dtype=np.uint8), (100, 1))
    np.fill_diagonal(grids, 2)
    rows, values = torch.tensor(grids), torch.arange(100) % 10 / 10
    settings = DQNSettings(layer_norm=True, batch_size=batch_size)
    agent = DQN(Spaces(SYMBOLS, Discrete(1)), settings, 0, torch.device("cpu"))
    i = rng.integers(100, size=updates * batch_size)
    actions, ones = torch.zeros(len(i), 1, dtype=torch.int64), torch.ones(len(i))
    agent.update(Replayed(rows[i], actions, values[i], 0 * ones, rows[i], ones))
    with torch.no_grad():
        return agent, rows, agent.network(agent.inputs(rows))[:, 0] - values


def test_a_fixed_background_leaves_dqn_its_units():
    agent, rows, errors = fitted_dqn(100)
    with torch.no_grad():
        active = agent.network[0](agent.inputs(rows)) > 0
    assert (active.any(0) & ~active.all(0)).float().mean() > 0.9
    assert errors.abs().mean() < 0.1


def test_dqn_learns_from_batches_of_one():
    first, later = (fitted_dqn(n, batch_size=1)[0].network[0].encoder.branches[0].weight for n in (1, 5))
    assert not torch.equal(first, later)


def test_weights_that_were_stored_without_a_mean_stay_uncentred():
    agent, rows, _ = fitted_dqn(2)
    state = agent.state_dict()
    for name in ("network", "target"):
        del state[name]["0.centring.mean"], state[name]["0.centring.share"]
    nets.from_format_2({"loop": {"agent": state, "buffer": {}}})
    agent.load_state_dict(state)
    features, parts = agent.network[0], agent.inputs(rows)
    assert torch.equal(features(parts), features.encoder(parts).relu())
    assert agent.state_dict()["network"].keys() == state["network"].keys()
