"""The ant and point mazes on MuJoCo, against Gymnasium-Robotics used directly."""

import ctypes.util
import os
import subprocess
import sys
import tempfile

import gymnasium as gym
import numpy as np
import pytest

from offtrail.core.errors import InputError
from offtrail.envs import Collector, find_task, make

pytest.importorskip("gymnasium_robotics")

ANT, POINT = "AntMaze_UMaze-v5", "PointMaze_UMaze-v3"


@pytest.mark.parametrize(("name", "width", "body"), [(ANT, 31, 27), (POINT, 6, 4)])
def test_a_truncated_episode_matches_the_simulator(name, width, body, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    envs = make(name, max_episode_steps=20)
    assert not list(tmp_path.iterdir())
    reference = gym.make(name)
    envs.reset(seed=3)
    reference.reset(seed=3)
    for action in np.random.default_rng(0).uniform(-1, 1, (20, *envs.action_space.shape)):
        observations, _, terminateds, truncateds, info = envs.step(action)
        parts, *_ = reference.step(action[0])
    assert (terminateds[0], truncateds[0]) == (False, True)
    last = info["final_obs"][0]
    assert last.shape == (width,)
    np.testing.assert_allclose(last[:2], parts["achieved_goal"], rtol=1e-6)
    np.testing.assert_allclose(last[-2 - body : -2], parts["observation"][:body], rtol=1e-6)
    np.testing.assert_allclose(last[-2:], parts["desired_goal"], rtol=1e-6)
    np.testing.assert_array_equal(info["final_info"]["xy"][0], parts["achieved_goal"])
    assert (observations[0] != last).any()
    assert make(name, observe="body").single_observation_space.shape == (body,)


@pytest.mark.parametrize("continuing", [True, False])
def test_touching_the_goal_is_a_success_even_if_the_point_rolls_on(continuing):
    task = find_task("PointMaze_Open-v3", {"continuing_task": continuing})
    collector, reached = Collector(task.make(1, 0), 0, task), False
    while not collector.finished:
        state = collector.maker.observation_codec.unpack(collector.maker.observations)
        push = -state[:, 4:] if reached else 10 * (state[:, 4:] - state[:, :2]) - 2 * state[:, 2:4]
        step = collector.step(collector.maker.action_codec.pack(push.clip(-1, 1), (1,)))
        reached |= step.rewards[0] > 0
        assert not task.died(step.rewards, step.terminateds, step.truncateds, collector.info).any()
    assert collector.finished[0]["success"] is True
    assert (step.terminateds[0], step.rewards[0]) == (not continuing, not continuing)
    assert not collector.info["success"][0]


def test_each_env_draws_its_own_maze():
    if sys.platform == "linux" and not ctypes.util.find_library("OSMesa"):
        pytest.skip("needs OSMesa")
    envs = find_task(POINT).make(2, 0, render=True)
    envs.reset(seed=0)
    first, again = envs.render(), envs.render()
    envs.close()
    assert first[0].shape == (256, 256, 3)
    assert first[0].std() > 10
    assert (first[0] != first[1]).any()
    np.testing.assert_array_equal(first, again)


def test_mistakes_are_named(monkeypatch):
    with pytest.raises(InputError, match=ANT):
        find_task("AntMaze_UMaze-v4")
    for name in ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(ctypes.util, "find_library", lambda name: None)
    with pytest.raises(InputError, match="apt-get install libosmesa6"):
        find_task(POINT).make(1, 0, render=True)


def test_another_robotics_task_runs_under_the_declared_versions():
    collector = Collector(make("gymnasium_robotics:FetchReach-v4"), 0)
    step = collector.step(np.ones((1, 4), np.float32))
    before, after = (
        collector.maker.observation_codec.unpack(rows) for rows in (step.observations, step.next_observations)
    )
    assert (after["achieved_goal"] > before["achieved_goal"]).all()


def test_a_maze_takes_a_map_of_the_users_own():
    envs = make(POINT, maze_map=[[1] * 5, [1, "r", 0, "g", 1], [1] * 5], reward_type="dense")
    observations, rewards, *_ = envs.step(np.zeros((1, 2)))
    np.testing.assert_allclose(observations[0, [0, 1, 4, 5]], [-1, 0, 1, 0], atol=0.25)
    assert 0 < rewards[0] < 1
    for rows, words in [([[1, 0], [1]], "one length"), ([[1, "x"]], "a wall"), ([[1, 0, 1]], "another")]:
        with pytest.raises(InputError, match=words):
            find_task(POINT, {"maze_map": rows})


def test_mujoco_draws_twice_in_one_process_where_the_screen_is_gone():
    if sys.platform != "linux" or not ctypes.util.find_library("OSMesa"):
        pytest.skip("needs OSMesa")
    script = (
        "from offtrail.envs import make\n"
        "for _ in range(2):\n"
        "    envs = make('gymnasium_robotics:FetchReach-v4', render_mode='rgb_array', width=64, height=64)\n"
        "    assert envs.render()[0].std() > 10; envs.close()"
    )
    unset = ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY", "WAYLAND_DISPLAY")
    env = {name: value for name, value in os.environ.items() if name not in unset}
    subprocess.run([sys.executable, "-c", script], env=env, check=True)
