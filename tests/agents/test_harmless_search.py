"""A search during training teaches no luck, gives its steps back, and never ends the run."""

import json
import os
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import search_envs as worlds
from gymnasium.spaces import Box, Discrete
from runs import tiny_run

import offtrail
from offtrail import InputError
from offtrail.core.errors import Notice
from offtrail.envs import find_task
from offtrail.envs.restoring.starts import size_of
from offtrail.envs.task import Task
from offtrail.experiments.building import build_loop
from offtrail.experiments.config.resolve import resolve
from offtrail.experiments.folder import RunFolder
from offtrail.loops.strategies.paths.backward import BackwardCurriculum
from offtrail.loops.strategies.paths.finder import PathFinder
from offtrail.loops.strategies.paths.trigger import Trigger
from offtrail.search import Path


class Gamble(gym.Env):
    """Action 0 pays 1, and action 1 pays 2 or -2. The coins are tossed in `reset`, out of any reach."""

    observation_space, action_space = Box(0, 1, (1,), np.float32), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.coins = 0, self.np_random.choice([-2.0, 2.0], 12)
        return np.float32([0]), {}

    def step(self, action):
        self.t += 1
        return np.float32([self.t / 12]), self.coins[self.t - 1] if action else 1.0, self.t == 12, False, {}


class Lottery(Gamble):
    def step(self, action):
        self.total = (self.t and self.total) + (result := super().step(action))[1]
        return *result[:4], {"is_success": self.total >= 16}


def loop_of(env, agent="ppo", **search):
    task = find_task(env)
    settings = {"env": task.id, "bonus": "none", "search": {"enabled": True, "clone_updates": 1} | search}
    settings |= {"agent": agent} | ({"ppo": {"rollout": 16}} if agent == "ppo" else {})
    return build_loop(resolve(settings, task), task, task.make(8, 0), 0)


def test_a_solved_gamble_stays_solved_and_gets_its_steps_back(tmp_path):
    settings = {"ppo": {"lr": 0.01, "epochs": 2, "entropy": 0}, "search": {"after": 6000}, "steps": 16_000}
    run = tiny_run(Gamble, tmp_path, **settings)
    assert run.summary["search"]["paths"] == 0 < run.summary["search"]["steps"] < 3300
    assert run.mean_return > 11.7


@pytest.mark.parametrize(("env", "cloned"), [(Gamble, False), (Lottery, False), (worlds.Corridor, True)])
def test_only_a_path_that_works_under_other_seeds_is_cloned(env, cloned):
    loop = loop_of(env)
    curriculum = loop.find(BackwardCurriculum)
    while not curriculum.paths:
        loop.advance()
    loop.take_metrics()
    for _ in range(8):
        loop.advance()
    assert bool(curriculum.proven) == ("loss/cloning" in loop.take_metrics()) == cloned


@pytest.mark.parametrize(("agent", "forced_luck"), [("ppo", True), ("dqn", False)])
def test_no_step_that_is_learned_from_repeats_the_luck_of_a_paths_seed(agent, forced_luck):
    class Dice(Gamble):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, self.np_random.random(), *rest

    loop, env = loop_of(Dice, agent, share=0, later_share=0), Dice()
    env.reset(seed=500)
    luck = np.array([env.step(0)[1] for _ in range(12)])
    loop.find(BackwardCurriculum).add(Path(500, np.zeros((12, 1), int), luck, True, True))
    rollouts = [loop.collect() for _ in range(60 if agent == "dqn" else 4)]
    repeated = np.concatenate([np.isin(each.steps.rewards, luck) for each in rollouts])
    forced = np.concatenate([each.forced for each in rollouts])
    assert forced.any()
    assert (repeated[forced].any(), repeated[~forced].any()) == (forced_luck, False)


@pytest.mark.parametrize(("gain", "due"), [(0.0, True), (0.1, False)])
def test_a_learner_that_improves_too_slowly_for_two_windows_to_show_it_is_left_alone(gain, due):
    trigger, rng, answers = Trigger(Task("", {}), 100), np.random.default_rng(0), []
    for window in range(1, 40):
        scores = rng.permutation(np.linspace(-1, 1, 100)) + gain * window - 5
        finished = [{"score": score, "length": 9, "counted": True, "success": None} for score in scores]
        collector = SimpleNamespace(steps=100 * window, num_envs=1, finished=finished, recent=finished)
        trigger.observe(collector)
        answers.append(trigger.is_due(collector))
    assert set(answers[2:]) == {due}


def test_a_search_that_finds_nothing_takes_a_bounded_share(tmp_path):
    class Hopeless(worlds.Corridor):
        length = 1000

    run = tiny_run(Hopeless, tmp_path, steps=12_000, search={"after": 600})
    assert 600 < run.summary["search"]["steps"] < run.steps / 3


def test_a_success_that_is_still_being_shortened_is_used_when_the_attempt_ends(tmp_path):
    search = {"enabled": "auto", "after": 2400, "clone_updates": 1}
    run = tiny_run(worlds.Corridor, tmp_path, steps=6000, bonus="none", search=search, ppo={"rollout": 64})
    assert run.summary["search"]["paths"]


class HiddenBug(worlds.Buggy):
    action_space = Discrete(12)  # too many for the learner to come upon it


class Robot(worlds.Corridor):
    def reset(self, **keywords):
        self.over = False
        return super().reset(**keywords)

    def step(self, action):
        assert not self.over
        self.over = any((result := super().step(action))[2:4])
        return result


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (partial(lambda robot: robot, Robot()), "same env in every call"),
        (lambda: gym.vector.SyncVectorEnv([worlds.Corridor]), "step together"),
        (worlds.OneAtATime, "device is busy"),
        (worlds.SeedsGlobally, "global np.random"),
        (worlds.SharedPosition, "share it with its copies"),
        (HiddenBug, "crash.json"),
    ],
    ids=["one env", "vector env", "device", "global generator", "one simulator", "crash"],
)
def test_training_goes_on_without_a_search_that_cannot_be_had(env, reason, tmp_path, monkeypatch):
    monkeypatch.setattr(worlds.OneAtATime, "owner", os.getpid(), raising=False)
    search = {"enabled": "auto", "after": 600, "share": 0.99}
    run = tiny_run(env, tmp_path, task={"num_envs": 1}, steps=2000, bonus="none", search=search)
    assert run.status == "finished"
    assert reason in run.search_refusal
    if reason == "crash.json":
        assert json.loads((tmp_path / reason).read_text())["reproduced"]
    resumed = offtrail.resume(tmp_path, run.steps + 100, env=env, progress=False)
    assert (resumed.search_refusal, resumed.summary["search"]) == (run.search_refusal, run.summary["search"])


def test_a_search_that_was_asked_for_is_refused_at_the_start_or_ends_alone(tmp_path):
    with pytest.raises(InputError, match="step together in a SyncVectorEnv"):
        tiny_run(lambda: gym.vector.SyncVectorEnv([worlds.Corridor]), tmp_path, search=True)
    with pytest.warns(Notice, match="goes on without search"):
        assert tiny_run(worlds.SeedsGlobally, tmp_path, search=True, steps=2000).status == "finished"


def test_a_search_leaves_the_global_generators_as_they_were():
    loop = loop_of(worlds.SeedsGlobally, enabled="auto")
    finder = loop.find(PathFinder)
    finder.load_state_dict(finder.state_dict() | {"credit": 100.0})
    before = np.random.get_state()
    finder.prepare()
    assert loop.collector.steps > 0
    np.testing.assert_equal(np.random.get_state(), before)


def test_copies_that_the_search_rejects_are_not_used_to_start_episodes(tmp_path, monkeypatch):
    monkeypatch.setattr("offtrail.envs.restoring.Starts.place", None)
    run = tiny_run(worlds.Forgetful, tmp_path, steps=6000, search={"enabled": True, "clone_updates": 1})
    assert run.summary["search"]["restoring"] == "replay"
    assert "search/reach" in RunFolder(tmp_path).read_metrics()[-20]


def test_the_archive_and_the_curriculum_share_the_stated_memory():
    class Heavy(worlds.Copyable):
        length = 16

        def state_dict(self):
            return super().state_dict() | {"map": np.zeros(1000)}

    loop = loop_of(Heavy, max_megabytes=1, later_share=0.8)
    curriculum, finder = loop.find(BackwardCurriculum), loop.find(PathFinder)
    while len(curriculum.paths) < 6:
        loop.advance()
        held = sum(size_of(state) for states in curriculum._states.values() for state in states)
        assert held + finder._search.archive._most_bytes <= 1e6
    assert 3e5 < held <= 5e5
    assert [] in curriculum._states.values()
