"""Hindsight relabelling: its rewards equal the env's own, it is chosen when it should be, and it learns."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from commands import call
from goal_envs import Bits, Far, OneAtATime, OnlyBatches, Reach, Tolled, TolledAtGoal
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from runs import tiny_run, weights

import offtrail
from offtrail.core.tables import merge
from offtrail.envs.registry import find_task
from offtrail.experiments.building import build_loop
from offtrail.experiments.config.resolve import resolve
from offtrail.experiments.folder import RunFolder

IDLE = {"learning_starts": 10**6, "buffer_size": 1500, "gamma": 0.5, "reward_scale": 1.0, "hold": 1}
QUIET = {"tensorboard": False, "eval_episodes": 50}


def filled(make, steps=2000, **settings):
    """A loop that has only collected, and whose buffer has wrapped round."""
    task = find_task(make, {})
    given = {"env": task.id, "agent": "dqn", "her": True, "bonus": "none", "dqn": IDLE}
    config = resolve(merge(given, settings), task)
    loop = build_loop(config, task, task.make(config.task.num_envs, 0), 0)
    while loop.collector.steps < steps:
        loop.advance()
    return loop


def replayed(loop):
    indices = np.arange(len(loop.buffer))
    batch = loop.replay(indices, np.ones(len(indices), np.float32))
    before, after = (
        loop.env_codec.unpack(rows.numpy()) for rows in (batch.observations, batch.next_observations)
    )
    return before, after, batch.rewards.numpy(), batch.discounts.numpy()


def episode_after(loop, index):
    chain, exists = loop.buffer.follow(np.array([index]), 20)
    return loop.env_codec.unpack(loop.buffer.next_observations(chain[exists]))["achieved_goal"]


@pytest.mark.parametrize("ends", [False, True])
@pytest.mark.parametrize(
    ("env", "miss"),
    [(Reach, -1), (Reach, 0), (OneAtATime, -1), (OnlyBatches, 0), (Tolled, -1), (TolledAtGoal, 0)],
)
def test_a_relabelled_step_pays_and_ends_as_the_env_would_have(env, miss, ends):
    loop = filled(partial(env, True, miss, ends), dqn={"n_step": 1})
    before, after, rewards, discounts = replayed(loop)
    np.testing.assert_array_equal(before["desired_goal"], after["desired_goal"])
    reached = np.linalg.norm(after["achieved_goal"] - after["desired_goal"], axis=1) < 0.1
    assert 0.15 < reached.mean() < 0.6  # against 0.02 under the task's goals
    tolls = [0 if info is None else info["toll"]["paid"] / 4 for info in loop.hindsight._infos]
    charged = {Tolled: 1, TolledAtGoal: reached}.get(env, 0)
    np.testing.assert_allclose(rewards, miss + reached - charged * np.array(tolls), atol=1e-5)
    np.testing.assert_array_equal(discounts, np.where(reached & ends, 0, 0.5))
    assert np.any(tolls) == (env in (Tolled, TolledAtGoal))  # infos are kept only where they are read


@pytest.mark.parametrize("vector", [False, True], ids=["same step", "next step"])
def test_future_goals_come_from_the_rest_of_the_episode(vector):
    make = partial(Reach, True, ends=True)
    settings = {"hindsight": {"future": 1.0, "others": 0.0}, "dqn": {"n_step": 1}}
    loop = filled(partial(SyncVectorEnv, [make] * 3) if vector else make, **settings)
    goals, ranks = replayed(loop)[0]["desired_goal"], []
    for index, goal in enumerate(goals):
        (found,) = np.nonzero((episode_after(loop, index) == goal).all(1))
        ranks.append(found[0])
    assert max(ranks) > 15


def test_n_step_returns_stop_at_a_goal_that_ends_the_episode():
    loop = filled(partial(Reach, True, ends=True), dqn={"n_step": 3})
    before, after, rewards, discounts = replayed(loop)
    for index, goal in enumerate(before["desired_goal"]):
        total, discount = 0.0, 1.0
        for at in episode_after(loop, index)[:3]:
            if np.linalg.norm(at - goal) < 0.1:
                discount = 0.0
                break
            total, discount = total - discount, discount / 2
        assert (rewards[index], discounts[index]) == pytest.approx((total, discount), abs=1e-5)
        np.testing.assert_array_equal(after["achieved_goal"][index], at)


def test_what_a_wrapper_does_to_rewards_holds_for_other_goals():
    loop = filled(lambda: gym.wrappers.TransformReward(Reach(True), lambda r: 10 * r + 3), dqn={"n_step": 1})
    _, after, rewards, _ = replayed(loop)
    reached = np.linalg.norm(after["achieved_goal"] - after["desired_goal"], axis=1) < 0.1
    np.testing.assert_allclose(rewards, np.where(reached, 3, -7), atol=1e-4)


def test_steps_before_the_achieved_goal_settles_are_replayed_more_often():
    loop = filled(partial(Reach, True), 640, hindsight={"moving": 3.0})
    moves = np.array([np.ptp(episode_after(loop, i)[[0, -1]], axis=0).max() > 0.1 for i in range(640)])
    counts = np.bincount(loop.hindsight.sample(200_000, np.random.default_rng(0)))
    assert counts[moves].mean() / counts[~moves].mean() == pytest.approx(3, rel=0.05)


def test_own_goals_lie_at_the_edge_and_only_where_the_goal_is_far():
    loop = filled(Far, 4000, hindsight={"own_goals": 1.0})
    achieved = loop.buffer.columns["achieved"]
    assert loop._own_goals._targets.min() >= np.quantile(achieved, 0.9) > 0
    assert loop.collector.episodes == 8  # those that began before anything was known
    assert (loop.env_codec.unpack(loop.buffer.observations(np.arange(1500)))["desired_goal"] == 40).all()
    assert filled(partial(Reach, True), 4000, hindsight={"own_goals": 1.0}).collector.episodes > 180


@pytest.mark.parametrize(
    ("env", "steps"),
    [
        (Reach, 8000),
        (partial(Reach, miss=0.0, ends=True), 8000),
        (partial(Reach, True), 12_000),
        (Bits, 20_000),
    ],
    ids=["forces", "ends at the goal", "choices", "bits"],
)
def test_a_task_with_goals_is_solved_with_no_flags(tmp_path, env, steps):
    run = offtrail.train(env, out=tmp_path, steps=steps, until_success=0.9, log=QUIET, progress=False)
    assert RunFolder(tmp_path).read_metrics()[0]["success_rate"] < 0.3
    assert run.stopped_by == "target"


def test_bits_are_not_learned_without_hindsight(tmp_path):
    run = offtrail.train(Bits, out=tmp_path, steps=8000, agent="dqn", log=QUIET, progress=False)
    assert run.success_rate < 0.1
    assert "try --her" in run.diagnosis[-1]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (True, "sac", "frontier")),
        ({"task": {"options": {"discrete": True}}}, (True, "dqn", "frontier")),
        ({"search": False}, (True, "sac", "frontier")),
        ({"her": False}, (False, "sac", "frontier")),
        ({"agent": "sac"}, (False, "sac", "frontier")),
        ({"bonus": "rnd"}, (False, "ppo", "rnd")),
        ({"bonus": "rnd", "her": True}, (True, "sac", "rnd")),
        ({"task": {"reward_weight": 0.0}}, (False, "ppo", "frontier")),
        ({"env": "Pendulum-v1"}, (False, "sac", "frontier")),
    ],
    ids=str,
)
def test_hindsight_is_on_where_there_are_goals_and_the_learner_is_left_open(settings, expected):
    config = resolve({"env": "ToyReach-v0"} | settings)
    assert (config.run.her, config.run.agent, config.run.bonus) == expected
    assert config.reward.get("observe") == ("achieved_goal" if config.run.her else None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("Pendulum-v1 --her", "needs an env with goals"),
        ("ToyReach-v0 --her --agent ppo", "needs replay"),
        ("ToyReach-v0 --her --poter", "leave out --poter"),
        ("ToyReach-v0 --no-her --set hindsight.future=0.5", "no effect without --her"),
        ("ToyReach-v0 --set hindsight.future=1", "lower one"),
    ],
)
def test_hindsight_that_cannot_work_is_refused(tmp_path, capsys, arguments, message):
    assert call("train", *arguments.split(), "--out", tmp_path / "run")
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_compute_reward_that_fails_is_named(tmp_path):
    class Unwritten(Bits):
        def step(self, action):
            return self.view(), 0.0, False, True, {}

        def compute_reward(self, achieved, desired, info):
            raise NotImplementedError

    with pytest.raises(offtrail.RunError, match=r"compute_reward.*NotImplementedError.*--no-her"):
        offtrail.train(Unwritten, out=tmp_path, progress=False)


@pytest.mark.parametrize("env", [Tolled, partial(Reach, True, ends=True)], ids=["sac", "dqn"])
def test_a_run_with_goals_resumes_exactly(tmp_path, env):
    settings = {"her": True, "sac": {"repeat": 2}, "hindsight": {"own_goals": 1.0}}
    tiny_run(env, tmp_path / "long", steps=768, **settings)
    tiny_run(env, tmp_path / "short", steps=448, **settings)
    offtrail.resume(tmp_path / "short", 768, env=env, progress=False)
    np.testing.assert_array_equal(weights(tmp_path / "long"), weights(tmp_path / "short"))


def test_envs_in_other_processes_give_the_same_run(tmp_path):
    for threads in (1, 2):
        tiny_run("ToyReach-v0", tmp_path / str(threads), her=True, threads=threads)
    np.testing.assert_array_equal(weights(tmp_path / "1"), weights(tmp_path / "2"))
    assert tiny_run(partial(AsyncVectorEnv, [Reach] * 2), tmp_path / "async", her=True).steps >= 256
