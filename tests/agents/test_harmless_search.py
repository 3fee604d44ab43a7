"""A search during training teaches no luck, gives its steps back, and never ends the run."""

import json
import os
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import search_envs as worlds
from gymnasium.spaces import Box, Discrete
from runs import loop_along, tiny_run

import offtrail
from offtrail import InputError
from offtrail.core.errors import Notice
from offtrail.experiments.folder import RunFolder
from offtrail.loops.strategies.paths.finder import PathFinder
from offtrail.search import Path
from offtrail.search.walks import Walk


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


class Dice(Gamble):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.np_random.random(), *rest


class OpenGamble(Gamble):
    """Tosses each coin when it is played."""

    def step(self, action):
        self.coins = self.np_random.choice([-2.0, 2.0], 12)
        return super().step(action)

    def reset(self, **keywords):
        result, self.coins = super().reset(**keywords), np.zeros(12)
        return result


@pytest.mark.parametrize(("env", "steps", "most"), [(Gamble, 22_000, 1500), (OpenGamble, 30_000, 6000)])
def test_a_solved_gamble_stays_solved_and_any_lucky_path_is_dropped(env, steps, most, tmp_path):
    settings = {"ppo": {"lr": 0.01, "epochs": 2, "entropy": 0}, "search": {"after": 3000}, "steps": steps}
    run = tiny_run(env, tmp_path, **settings)
    assert any(row.get("search/paths") for row in RunFolder(tmp_path).read_metrics()) == (env is OpenGamble)
    assert run.summary["search"]["paths"] == 0 < run.summary["search"]["steps"] < most
    assert run.mean_return > 11.7


@pytest.mark.parametrize(
    ("env", "restore", "replayed"), [(Gamble, "auto", False), (Dice, "auto", True), (Dice, "replay", False)]
)
def test_steps_that_repeat_the_luck_of_a_seed_are_not_replayed(env, restore, replayed):
    loop = loop_along(env, None, "dqn", {"learning_starts": 10**6}, restore=restore)
    for _ in range(3):
        loop.advance()
    assert (len(loop.buffer) > 3 * 64) == replayed


def test_a_higher_return_that_a_search_came_upon_is_not_paid_for():
    path = Path(0, np.ones((20, 1), int), np.eye(20)[-1])
    for enabled, paid in (True, True), ("auto", False):
        assert loop_along(worlds.Corridor, path, enabled=enabled).collect().added_rewards.any() == paid


@pytest.mark.parametrize(("agent", "forced_luck"), [("ppo", True), ("dqn", False)])
@pytest.mark.parametrize("restore", ["replay", "copy"])
def test_no_step_that_is_learned_from_repeats_the_luck_of_a_paths_seed(restore, agent, forced_luck):
    (env := Dice()).reset(seed=500)
    luck = np.array([env.step(0)[1] for _ in range(12)])
    loop = loop_along(Dice, Path(500, np.zeros((12, 1), int), luck, True, True), agent, restore=restore)
    rollouts = [loop.collect() for _ in range(16 if agent == "dqn" else 1)]
    repeated = np.concatenate([np.isin(each.steps.rewards, luck) for each in rollouts])
    forced = np.concatenate([each.forced for each in rollouts])
    assert loop.collector.episodes < sum(each.steps.terminateds.sum() for each in rollouts)
    assert forced.any() == (restore == "replay" or agent == "dqn")
    assert (repeated[forced].any(), repeated[~forced].any()) == (forced_luck and forced.any(), False)


def test_the_steps_of_a_search_that_are_replayed_have_fresh_randomness_and_its_paths_still_replay():
    loop = loop_along(Dice, None, "dqn", {"learning_starts": 10**6})
    while not (routes := loop.find(PathFinder).guide.routes) or len(loop.buffer) < 1000:
        loop.advance()
    rewards = loop.buffer.columns["rewards"][: len(loop.buffer)]
    assert len(set(rewards.tolist())) > 0.99 * len(rewards)
    path, search = next(iter(routes.values())).path, loop.find(PathFinder)._search
    assert path.reseeds.any()
    assert Walk(search.restorer, path.seed, path.actions, path.reseeds).score == pytest.approx(path.score)


def test_a_search_that_finds_nothing_takes_a_bounded_share(tmp_path):
    class Hopeless(worlds.Corridor):
        length = 1000

    run = tiny_run(Hopeless, tmp_path, steps=12_000, search={"after": 600})
    assert 600 < run.summary["search"]["steps"] < run.steps / 2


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
    run = tiny_run(env, tmp_path, task={"num_envs": 1}, steps=2600, bonus="none", search=search)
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
        assert (
            tiny_run(
                worlds.Ageing, tmp_path, search={"enabled": True, "restore": "replay"}, steps=4000
            ).status
            == "finished"
        )


def test_a_search_leaves_the_global_generators_as_they_were():
    loop = loop_along(worlds.SeedsGlobally, None, enabled="auto")
    finder = loop.find(PathFinder)
    finder.load_state_dict(finder.state_dict() | {"credit": 100.0})
    before = np.random.get_state()
    finder.prepare()
    assert loop.collector.steps > 0
    np.testing.assert_equal(np.random.get_state(), before)


def test_copies_that_the_search_rejects_are_not_used_to_start_episodes(tmp_path, monkeypatch):
    monkeypatch.setattr("offtrail.envs.restoring.Starts.place", None)
    run = tiny_run(worlds.Forgetful, tmp_path, bonus="none", steps=11_000, search=True)
    assert run.summary["search"]["restoring"] == "replay"
    assert "search/reach" in RunFolder(tmp_path).read_metrics()[-20]


def test_the_archive_and_the_routes_share_the_stated_memory():
    class Heavy(worlds.Copyable):
        length = 16

        def state_dict(self):
            return super().state_dict() | {"map": np.zeros(1000)}

        def reset(self, **keywords):
            observation, info = super().reset(**keywords)
            return observation + np.float32([0, self.np_random.random()]), info  # each seed is worth a path

    loop = loop_along(Heavy, None, learner={"rollout": 16}, max_megabytes=1, later_share=0.8)
    finder = loop.find(PathFinder)
    while len(routes := finder.guide.routes.values()) < 6:
        loop.advance()
        held = sum(route.nbytes for route in finder.guide.routes.values())
        assert not finder._search.started or held + finder._search.archive._most_bytes <= 1e6
    assert 3e5 < held <= 5e5
    assert any(not len(route.states) for route in routes)
