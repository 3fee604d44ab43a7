"""Training with search: from paths to a policy, and when it starts by itself."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from runs import tiny_run, weights
from toy_envs import Corridor

import offtrail
from offtrail import InputError
from offtrail.envs import find_task
from offtrail.experiments.building import build_loop
from offtrail.experiments.config.resolve import resolve
from offtrail.experiments.folder import RunFolder
from offtrail.loops.strategies.paths.backward import BackwardCurriculum
from offtrail.search import Path

QUIET = {"progress": False, "log": {"tensorboard": False}}


class Counted(gym.Wrapper):
    steps = 0

    def step(self, action):
        Counted.steps += 1
        return self.env.step(action)


class Unjudged(gym.Wrapper):
    """Says nothing of success, and pays a little for ending the episode at once."""

    def step(self, action):
        if self.unwrapped.t == 0 and action == 0:
            return self.env.step(action)[0], 0.1, True, False, {}
        return *self.env.step(action)[:4], {}


class Unrepeatable(Corridor):
    def step(self, action):
        observation, *rest = super().step(action)
        return np.float32([np.random.random()]) * 1e-3 + observation, *rest


class Dense(Corridor):
    def step(self, action):
        observation, _, terminated, truncated, _ = super().step(action)
        return observation, self.np_random.random(), terminated, truncated, {}


class Uphill(Corridor):
    """An untrained policy's mean action does not get up it."""

    def step(self, action):
        return super().step(action - 0.3)


class Copyable(Corridor):
    def state_dict(self):
        return {"x": self.x, "t": self.t}

    def load_state_dict(self, state):
        self.x, self.t = state["x"], state["t"]


@pytest.mark.parametrize(
    ("env", "restoring"),
    [
        ("TrapDeepSea20-v0", "replay"),
        (partial(Uphill, 40, continuous=True), "replay"),
        (partial(Copyable, 40), "copy"),
    ],
    ids=["discrete", "continuous", "copied"],
)
def test_search_teaches_a_policy_what_chance_never_finds(env, restoring, tmp_path):
    settings = {"bonus": "none", "search": True, "steps": 40_000, "until_success": 0.9}
    run = offtrail.train(env, out=tmp_path, **settings, **QUIET)
    assert run.steps_to_success is not None
    assert run.summary["search"]["restoring"] == restoring
    assert run.steps_to_first_reward <= run.summary["search"]["steps"] + 4096


def test_without_a_notion_of_success_the_best_path_beats_a_lure(tmp_path):
    settings = {"bonus": "none", "search": True, "steps": 60_000, "until_return": 0.9}
    assert offtrail.train(lambda: Unjudged(Corridor(30)), out=tmp_path, **settings, **QUIET).mean_return > 0.8


class Endless(Copyable):
    """The far end pays once, and the episode goes on for long after."""

    def step(self, action):
        arrived = self.x >= self.length
        observation, reward, *_ = super().step(1 if arrived else action)
        return observation.clip(0, 1), float(reward), False, self.t >= 400, {}


def test_a_path_that_stops_in_mid_episode_is_matched_by_its_return():
    task = find_task(partial(Endless, 30))
    search = {"enabled": True, "share": 0, "later_share": 0, "clone_updates": 0}
    config = resolve({"env": task.id, "bonus": "none", "search": search}, task)
    loop = build_loop(config, task, task.make(16, 0), 0)
    loop.collector.recent = [{"score": 0.0, "length": 400}]
    loop.find(BackwardCurriculum).add(Path(0, np.ones((30, 1), int), np.eye(30)[-1], None, False), 1.0)
    loop.find(BackwardCurriculum).copy_states()
    assert loop.collect().notes["quality"].sum() > 10
    assert loop.take_metrics()["search/reach"] > 0.1


@pytest.mark.parametrize("agent", ["ppo", "a2c", "dqn"])
@pytest.mark.parametrize("env", [Corridor, Copyable])
def test_every_step_is_counted(env, agent, tmp_path):
    class Both(Counted):
        if env is Copyable:
            state_dict = property(lambda self: self.env.state_dict)
            load_state_dict = property(lambda self: self.env.load_state_dict)

    Counted.steps = 0
    run = tiny_run(
        lambda: Both(env(12)), tmp_path, agent=agent, steps=3000, search={"enabled": True, "clone_updates": 2}
    )
    assert run.summary["search"]["paths"] > 0
    assert Counted.steps <= run.steps <= Counted.steps + 12 * run.summary["search"]["paths"]


@pytest.mark.parametrize("env", [Corridor, Copyable])
def test_episodes_that_start_part_way_count_towards_no_figure(env):
    task = find_task(partial(env, 30))
    search = {"enabled": True, "share": 0, "later_share": 0, "clone_updates": 0}
    loop = build_loop(
        resolve({"env": task.id, "bonus": "none", "search": search}, task), task, task.make(16, 0), 0
    )
    loop.find(BackwardCurriculum).add(Path(0, np.ones((30, 1), int), np.eye(30)[-1], True, True))
    loop.find(BackwardCurriculum).copy_states()
    rollout = loop.collect()
    assert rollout.steps.rewards.sum() > 10
    assert len(loop.collector.recent) == loop.collector.episodes > 10
    assert {(each["score"], each["length"]) for each in loop.collector.recent} == {(0, 34)}
    assert rollout.forced.any() == (env is Corridor)


def test_a_resumed_run_ends_like_one_left_alone(tmp_path):
    def stop(row):
        return row.get("search/paths", 0) >= 2

    settings = {
        "bonus": "none",
        "search": {"enabled": True, "clone_updates": 2},
        "steps": 20_000,
        "ppo": {"rollout": 128},
    }
    whole = tiny_run("MiniGrid-DoorKey-5x5-v0", tmp_path / "whole", **settings)
    half = tiny_run("MiniGrid-DoorKey-5x5-v0", tmp_path / "halves", callback=stop, **settings)
    assert half.steps < whole.steps == offtrail.resume(half, progress=False).steps
    np.testing.assert_array_equal(weights(half.path), weights(whole.path))


@pytest.mark.parametrize(
    ("env", "settings", "searches"),
    [
        (partial(Corridor, 40), {}, True),
        (lambda: Unjudged(Corridor(40)), {"steps": 8000}, True),
        (partial(Corridor, 40), {"bonus": "noveld"}, False),
        (partial(Corridor, 40), {"task": {"reward_weight": 0}}, False),
        (partial(Corridor, 1), {}, False),
        (partial(Dense, 40), {}, False),
    ],
    ids=["failing", "stalled", "named bonus", "reward-free", "succeeding", "dense"],
)
def test_search_starts_by_itself_only_where_learning_needs_it(env, settings, searches, tmp_path):
    search = {} if "bonus" in settings else {"search": {"after": 600, "clone_updates": 1}}
    run = tiny_run(env, tmp_path, **{"steps": 2000} | settings | search)
    assert bool(run.summary.get("search")) == searches
    assert not any("search/steps" in row for row in RunFolder(tmp_path).read_metrics() if row["steps"] < 600)


def test_an_env_that_does_not_repeat_itself_is_refused_if_search_was_asked_for_and_else_trained(tmp_path):
    with pytest.raises(InputError, match=r"does not repeat itself.*np.random"):
        tiny_run(partial(Unrepeatable, 40), tmp_path / "asked", search=True)
    assert not (tmp_path / "asked").exists()
    run = tiny_run(partial(Unrepeatable, 40), tmp_path / "auto", steps=2000, search={"after": 600})
    assert (run.status, run.summary["search"]) == ("finished", None)
    assert "np.random" in run.search_refusal


@pytest.mark.parametrize("settings", [{"poter": True}, {"agent": "q"}, {"task": {"reward_weight": 0}}])
def test_search_that_cannot_work_is_refused(settings, tmp_path):
    with pytest.raises(InputError, match="--search"):
        tiny_run("Maze-A-v0", tmp_path, search=True, **settings)
