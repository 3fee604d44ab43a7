"""Coverage against sets and lists kept by hand."""

import gymnasium as gym
import numpy as np
import pytest
from runs import tiny_run, weights
from toy_envs import OBSERVATION_SPACES, Corridor, Noise

import offtrail
from offtrail.cells.base import Cells
from offtrail.cells.coverage import Coverage, DistinctCount
from offtrail.core.transitions import Step
from offtrail.envs.collector import Collector
from offtrail.experiments.folder import RunFolder
from offtrail.kernels.hashing import hash_rows
from offtrail.reports.exploration import read_sample


class Walk(gym.Env):
    """A walk on a 6 x 6 lattice in units of `scale`, and `noise` entries that mean nothing."""

    action_space = gym.spaces.Discrete(4)

    def __init__(self, scale=1.0, noise=0):
        self.scale, self.noise = scale, noise
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2 + noise,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.t = np.zeros(2), 0
        return self._observe(), {}

    def step(self, action):
        self.t += 1
        self.place = (self.place + [(0, 1), (1, 0), (0, -1), (-1, 0)][action]).clip(0, 5)
        return self._observe(), float(self.place.sum() == 7), False, self.t == 90, {"row": int(self.place[0])}

    def _observe(self):
        return np.float32([*self.place * self.scale, *self.np_random.normal(size=self.noise)])


def play(make, length=600, count=4, mode="SameStep"):
    collector = Collector(gym.vector.SyncVectorEnv([make] * count, autoreset_mode=mode), 0)
    actions = np.random.default_rng(0).integers(collector.maker.action_codec.sizes, size=(length, count, 1))
    return collector.maker.observation_codec, Step.stack([collector.step(each) for each in actions])


def feed(coverage, steps, size):
    for start in range(0, len(steps.valid), size):
        coverage.add(Step(*(field[start : start + size] for field in steps)))
    return coverage


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
@pytest.mark.parametrize("size", [1, 7, 600])
def test_exact_cells_are_the_distinct_observations(mode, size):
    codec, steps = play(lambda: Walk(noise=1), mode=mode)
    coverage = feed(Coverage(codec, Cells()), steps, size)
    seen = {
        row.tobytes() for rows in (steps.observations, steps.next_observations) for row in rows[steps.valid]
    }
    assert coverage.count() == len(seen)
    assert coverage.steps_to_first_reward == 1 + steps.rewards[steps.valid].tolist().index(1)


@pytest.mark.parametrize(("scale", "noise"), [(1, 0), (1e-5, 0), (300, 2)])
def test_automatic_cells_count_places_whatever_the_units_and_the_noise(scale, noise):
    codec, steps = play(lambda: Walk(scale, noise))
    coverage = feed(Coverage(codec), steps, 16)
    assert (coverage.count(), coverage.noisy_entries) == (36, ["obs[2]", "obs[3]"][:noise])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", OBSERVATION_SPACES)
def test_any_space_is_counted_from_any_few_steps(name):
    for length, count in [(1, 1), (2, 3), (23, 1), (12, 4)]:
        codec, steps = play(lambda: Noise(OBSERVATION_SPACES[name](), gym.spaces.Discrete(2)), length, count)
        assert 1 <= feed(Coverage(codec), steps, 5).count() <= 2 * length * count


def test_reading_early_and_saving_change_no_later_count():
    codec, steps = play(lambda: gym.make("CartPole-v1"))
    whole, early, loaded = feed(Coverage(codec), steps, 1), Coverage(codec), Coverage(codec)
    assert feed(early, Step(*(field[:3] for field in steps)), 1).count() > 0
    loaded.load_state_dict(early.state_dict())
    assert feed(loaded, Step(*(field[3:] for field in steps)), 1).count() == whole.count()
    np.testing.assert_array_equal(loaded.sample()["observations"], whole.sample()["observations"])


def test_a_full_table_goes_on_counting_within_its_limit():
    count, counts = DistinctCount(capacity=2000), []
    for numbers in np.arange(200_000).reshape(-1, 1000, 1):
        for _ in range(2):
            count.add(hash_rows(numbers.view(np.uint8)))
        counts.append(count.count)
    assert counts[:2] == [1000, 2000]
    assert counts == sorted(counts)
    np.testing.assert_allclose(counts, 1000 * np.arange(1, 201), rtol=0.12)
    assert len(count.state_dict()["table"]["keys"]) <= 2000


def test_the_sample_has_the_shares_of_the_visits_and_every_cell():
    codec, steps = play(Walk, length=3000)
    coverage = feed(Coverage(codec), steps, 100)
    coverage.flush()
    sample, places = coverage.sample(), codec.unpack(steps.next_observations).reshape(-1, 2)
    estimated = np.bincount(sample["observations"][:, 0].astype(int), sample["visits"])
    np.testing.assert_allclose(estimated, np.bincount(places[:, 0].astype(int)), rtol=0.15)
    assert len(sample["visits"]) == 4096 + 36


def row_of(observation, info):
    return info["row"]


@pytest.mark.parametrize("settings", [{}, {"agent": "dqn"}, {"agent": "q"}, {"task": {"reward_weight": 0}}])
def test_every_run_logs_it(tmp_path, settings):
    run = tiny_run(lambda: Corridor(1), tmp_path, bonus="none", **settings)
    assert {row["coverage"] for row in RunFolder(run.path).read_metrics()} == {2}
    assert 1 <= run.steps_to_first_reward <= 16
    assert read_sample(tmp_path).visits.sum() == run.steps


def test_a_run_counts_the_users_own_cells_and_learns_as_without_them(tmp_path):
    own = tiny_run(Walk, tmp_path / "own", steps=1024, bonus="none", log={"cell": row_of})
    automatic = tiny_run(Walk, tmp_path / "auto", steps=1024, bonus="none")
    assert (own.coverage, automatic.coverage > 20) == (6, True)
    np.testing.assert_array_equal(weights(own.path), weights(automatic.path))


@pytest.mark.parametrize("agent", ["q", "ppo"])
def test_a_resumed_run_counts_on(tmp_path, agent):
    settings = {"agent": agent, "bonus": "none", "task": {"num_envs": 1 if agent == "q" else 4}}
    whole = tiny_run("Maze-B-v0", tmp_path / "whole", steps=2000, **settings)
    half = tiny_run("Maze-B-v0", tmp_path / "halves", steps=1000, **settings)
    assert 5 < half.coverage <= offtrail.resume(half, 2000, progress=False).coverage == whole.coverage
    assert whole.steps_to_first_reward is None
