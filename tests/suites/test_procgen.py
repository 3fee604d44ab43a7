"""Procgen on the real games, against EnvPool used directly."""

import numpy as np
import pytest

from offtrail.core.errors import InputError
from offtrail.core.seeds import derive_seed
from offtrail.envs import Collector, find_task, make

envpool = pytest.importorskip("envpool")

MAZE = "Procgen/MazeEasy-v0"


def test_episodes_match_envpool_without_its_filler_step():
    task = find_task(MAZE, {"num_levels": 3})
    envs = task.make(4, 0)
    observations, _ = envs.reset(seed=1)
    pool = envpool.make_gymnasium("MazeEasy-v0", num_envs=4, seed=derive_seed(1, "procgen"), num_levels=3)
    np.testing.assert_array_equal(observations, pool.reset()[0])
    endings, rng = set(), np.random.default_rng(0)
    for _ in range(600):
        actions = rng.integers(15, size=4)
        observations, rewards, terminateds, truncateds, info = envs.step(actions)
        assert not task.died(rewards, terminateds, truncateds, info).any()
        for i in range(4):
            expected, reward, terminated, truncated, theirs = pool.step(actions[[i]], np.array([i]))
            assert (rewards[i], terminateds[i], truncateds[i]) == (reward[0], terminated[0], truncated[0])
            if terminated[0] or truncated[0]:
                endings.add((rewards[i], terminateds[i], info["final_info"]["complete"][i]))
                np.testing.assert_array_equal(info["final_obs"][i], expected[0])
                assert info["final_info"]["level"][i] == theirs["level_seed"][0]
                expected, *_, theirs = pool.step(actions[:1], np.array([i]))
            np.testing.assert_array_equal(observations[i], expected[0])
            assert info["level"][i] == theirs["level_seed"][0]
    assert endings == {(10, True, True), (0, False, False)}


def test_success_is_logged_and_a_lost_game_is_a_death():
    for game, succeeds in [(MAZE, True), ("Procgen/ChaserEasy-v0", False)]:
        task = find_task(game, {"num_levels": 1})
        collector, rng = Collector(task.make(4, 0), 0, task), np.random.default_rng(0)
        while not collector.finished:
            step = collector.step(collector.maker.action_codec.pack(rng.integers(15, size=4), (4,)))
        assert collector.finished[0]["success"] is succeeds
        died = task.died(step.rewards, step.terminateds, step.truncateds, collector.info)
        assert died[collector.finished[0]["env"]] == (not succeeds)


@pytest.mark.parametrize(("count", "least", "most"), [(1, 0, 0), (200, 100, 199), ("all", 10**6, 2**31)])
def test_num_levels(count, least, most):
    _, info = make(MAZE, 16, num_levels=count).reset(seed=0)
    assert least <= info["level"].max() <= most


def test_the_seed_decides_the_levels_and_threads_do_not():
    one, two = make(MAZE, 6), make(MAZE, 6, threads=2)
    levels = one.reset(seed=7)[1]["level"]
    np.testing.assert_array_equal(two.reset(seed=7)[1]["level"], levels)
    assert (two.reset(seed=8)[1]["level"] != levels).any()
    assert [frame.shape for frame in one.render()] == [(256, 256, 3)] * 6


def test_mistakes_are_named(monkeypatch):
    with pytest.raises(InputError, match="Procgen/MazeHard-v0"):
        find_task("Procgen/MazeHrad-v0")
    with pytest.raises(InputError, match="at least 0"):
        find_task(MAZE, {"num_levels": -1})
    with pytest.raises(InputError, match="got action 15, but takes 0 to 14"):
        make(MAZE).step([15])
    if not hasattr(envpool.procgen, "_PROCGEN_IMPORT_ERROR"):
        return  # this EnvPool brings its own Qt
    monkeypatch.delattr(envpool.procgen, "ProcgenEnvSpec")
    monkeypatch.setattr(envpool.procgen, "_PROCGEN_IMPORT_ERROR", ImportError("libQt5Gui.so.5"))
    with pytest.raises(InputError, match="apt-get install libqt5gui5"):
        find_task(MAZE)
