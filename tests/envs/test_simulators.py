import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toy_envs import OBSERVATION_SPACES

from offtrail import InputError
from offtrail.envs import Collector
from offtrail.envs.infos import batch_infos
from offtrail.envs.simulators import SimulatorVectorEnv


def random_env(make_space, info=dict):
    class Random(gym.Env):
        action_space = spaces.Discrete(2, start=3)

        def __init__(self):
            self.observation_space = make_space()

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            if seed is not None:
                self.observation_space.seed(seed)
            return self.observation_space.sample(), info()

        def step(self, action):
            draw = self.np_random.random()
            return self.observation_space.sample(), draw * action, draw < 0.3, False, info()

    return Random


def assert_like_gymnasium(make, threads):
    ours, theirs = (
        SimulatorVectorEnv(make, 3, threads),
        SyncVectorEnv([make] * 3, autoreset_mode=AutoresetMode.SAME_STEP),
    )
    assert data_equivalence(ours.reset(seed=1), theirs.reset(seed=1), exact=True)
    for _ in range(6):
        assert data_equivalence(ours.step([3, 4, 4]), theirs.step(np.array([3, 4, 4])), exact=True)
    results = [
        envs.reset(seed=[None, 7, 8], options={"reset_mask": np.array([False, True, False])})
        for envs in (ours, theirs)
    ]
    assert data_equivalence(*results, exact=True)
    assert ours.apply(2, lambda env, n: env.np_random.random(n), 1) == theirs.envs[2].np_random.random(1)
    ours.close()


@pytest.mark.parametrize("name", sorted(OBSERVATION_SPACES.keys() - {"scalar"}))
def test_any_space_steps_as_in_gymnasiums_vector_env(name):
    assert_like_gymnasium(random_env(OBSERVATION_SPACES[name], lambda: {"a": 1, "b": {"c": np.ones(2)}}), 1)


def test_workers_take_a_local_class_and_share_nested_observations():
    def space():
        return spaces.Dict(
            a=spaces.Box(0, 255, (5, 5), np.uint8), b=spaces.Tuple([spaces.Text(3), spaces.Discrete(9)])
        )

    assert_like_gymnasium(random_env(space), 2)


def test_an_info_that_cannot_be_pickled_does_not_stop_workers():
    envs = SimulatorVectorEnv(
        random_env(lambda: spaces.Discrete(2), lambda: {"a": threading.Lock(), "b": 2}), 2, 2
    )
    assert envs.reset(seed=0)[1]["b"].tolist() == [2, 2]
    envs.close()


class Reuses(gym.Env):
    """Every copy writes into one observation and one info."""

    observation_space, action_space = spaces.Dict(x=spaces.Box(0, 9, (1,))), spaces.Discrete(3)
    observation, info = {"x": np.zeros(1, np.float32)}, {"x": np.zeros(1), "path": [0]}

    def show(self, x):
        self.observation["x"][0] = self.info["x"][0] = self.info["path"][0] = x
        return self.observation

    def reset(self, *, seed=None, options=None):
        return self.show(0), self.info

    def step(self, action):
        return self.show(action), np.ones(1), action == 2, False, self.info


def test_an_env_may_reuse_its_buffers():
    collector = Collector(SimulatorVectorEnv(Reuses, 3))
    step = collector.step(np.array([[1], [2], [0]]))
    assert collector.maker.observation_codec.unpack(step.next_observations)["x"].tolist() == [[1], [2], [0]]
    info = collector.info
    assert (info["x"].tolist(), info["path"].tolist()) == ([[1], [0], [0]], [[1], [0], [0]])
    assert (info["final_info"]["x"][1], info["final_info"]["path"][1]) == (2, [2])
    assert "autoreset_mode" not in Reuses.metadata


def test_infos_may_be_ragged_and_change_type():
    info = batch_infos(
        [
            {"legal": np.arange(1), "wall": 3, "n": 1, "d": {"a": 1}, 5: "x"},
            None,
            {"legal": np.arange(2), "wall": None, "n": 0.5, "d": 2},
        ]
    )
    assert [np.size(value) for value in info["legal"][info["_legal"]]] == [1, 2]
    assert (info["wall"].tolist(), info["_wall"].tolist()) == ([3, None, None], [True, False, True])
    assert (info["n"].tolist(), info["d"].tolist(), info[5][0]) == ([1, 0, 0.5], [{"a": 1}, None, 2], "x")


@pytest.mark.parametrize(
    ("value", "words"), [([0.5, 1], "dtype, uint8"), ([300, 1], "dtype, uint8"), (1, r"shape \(2,\)")]
)
def test_an_observation_is_never_truncated_or_broadcast(value, words):
    env = random_env(lambda: spaces.Box(0, 255, (2,), np.uint8))()
    env.reset = lambda **_: (value, {})
    with pytest.raises(InputError, match=words):
        SimulatorVectorEnv(lambda: env, 1).reset()


def test_a_restart_gives_the_seeds_episode_and_can_stay_uncounted():
    collector = Collector(SimulatorVectorEnv(lambda: gym.make("CartPole-v1"), 2), 0)
    left = np.zeros((2, 1), int)
    before = collector.step(left).next_observations
    collector.restart(np.array([False, True]), [None, 5], counted=False)
    env = gym.make("CartPole-v1")
    start, length = env.reset(seed=5)[0], 1
    while not env.step(0)[2]:
        length += 1
    np.testing.assert_array_equal(collector.maker.observations, [before[0], start.view(np.uint8)])
    finished = []
    while len(finished) < 4:
        collector.step(left)
        finished += collector.finished
    assert [(o["env"], o["length"]) for o in finished if not o["counted"]] == [(1, length)]
    assert collector.episodes == len(collector.recent) == len(finished) - 1
