import gymnasium as gym
import numpy as np
import pytest
from runs import leaves, tiny_run
from toy_envs import ACTION_SPACES, OBSERVATION_SPACES, Noise

import offtrail
from offtrail import InputError, RunError
from offtrail.experiments.building import build_loop, build_task
from offtrail.experiments.config.resolve import resolve
from offtrail.loops.strategies.visits import VisitMap
from offtrail.rewards import METHODS


def make_loop(env="Maze-A-v0", **settings):
    config = resolve({"env": env, "agent": "q", **settings})
    task = build_task(config)
    return build_loop(config, task, task.make(config.task.num_envs, 0), 0)


def advanced(loop, steps):
    while loop.collector.steps < steps:
        loop.advance()
    return loop


def values(loop):
    state = loop.agent.state_dict()
    return state["values"][state["rows"]["stage"] >= 0]


def test_the_table_is_that_of_a_plain_q_learner():
    loop = make_loop("FrozenLake-v1", q={"initial": 0.5, "lr": 0.3, "count_bonus": 0.2}, task={"num_envs": 2})
    steps, step = [], loop.collector.step
    loop.collector.step = lambda actions: steps.append(step(actions)) or steps[-1]
    loop.advance()
    table, visits = {}, np.zeros(16)
    for before, (action,), reward, over, _, after, _ in (
        row for step in steps for row in zip(*step, strict=True)
    ):
        visits[after[0]] += 1
        row = table.setdefault(before[0], np.full(4, 0.5))
        ahead = 0 if over else table.setdefault(after[0], np.full(4, 0.5)).max()
        row[action] += 0.3 * (reward + 0.2 / visits[after[0]] ** 0.5 + 0.95 * ahead - row[action])
    np.testing.assert_allclose(values(loop), list(table.values()))


def test_ties_are_broken_evenly():
    loop = make_loop(steps=1)
    loop.advance()
    actions, _ = loop.agent.exploit(np.zeros((4000, 4), np.uint8), None, np.random.default_rng(0))
    assert abs(np.bincount(actions[:, 0]) - 1000).max() < 120


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({"q": {"count_bonus": 0.01}}, 1000),
        ({"poter": True, "curriculum": {"episodes": 8, "window": 4, "patience": 8, "max_cells": 32}}, 5000),
    ],
)
def test_the_compiled_maze_loop_takes_the_steps_of_the_general_one(settings, steps):
    fast, slow = make_loop(**settings), make_loop(**settings)
    assert fast.compiled
    slow.compiled = False
    advanced(fast, steps), advanced(slow, steps)
    assert values(fast).any()
    np.testing.assert_array_equal(fast.agent.state_dict()["values"], slow.agent.state_dict()["values"])
    np.testing.assert_array_equal(fast.find(VisitMap).visits.sum(0), slow.find(VisitMap).visits.sum(0))
    assert fast.collector.recent == slow.collector.recent


def test_the_count_reward_is_the_built_in_count_bonus_and_beta_0_is_none():
    def trained(**settings):
        return values(advanced(make_loop(steps=200, **settings), 200))

    counted = trained(bonus="count", reward={"beta": 0.01, "rwd_norm_type": "none"})
    np.testing.assert_allclose(counted, trained(q={"count_bonus": 0.01}), rtol=1e-5)
    optimistic = {"q": {"initial": 1.0}}
    np.testing.assert_array_equal(
        trained(bonus="count", reward={"beta": 0.0}, **optimistic), trained(**optimistic)
    )


@pytest.mark.parametrize("bonus", METHODS)
def test_it_runs_with_every_reward_under_poter(bonus):
    settings = {"poter": True, "bonus": bonus, "reward": {"beta": 0.1}, "task": {"num_envs": 32}}
    assert values(advanced(make_loop(steps=256, **settings), 256)).any()


@pytest.mark.parametrize(("maze", "most"), [("A", 12_000), ("B", 50_000), ("C", 190_000)])
def test_poter_solves_the_mazes(maze, most):
    taken = []
    for seed in range(5):
        loop = make_loop(f"Maze-{maze}-v0", poter=True, seed=seed)
        while not loop.may_be_solved(0, 0.95):
            loop.advance()
            assert loop.collector.steps < 500_000
        taken.append(loop.collector.steps)
    assert np.median(taken) <= most


def test_without_poter_maze_b_stays_unsolved():
    assert not advanced(make_loop("Maze-B-v0"), 50_000).may_be_solved(0, 0.95)


def test_it_learns_an_env_that_is_not_a_maze(tmp_path):
    task = {"num_envs": 8, "options": {"is_slippery": False}}
    run = tiny_run(
        "FrozenLake-v1", tmp_path, agent="q", poter=True, steps=3000, task=task, log={"eval_episodes": 9}
    )
    assert (run.mean_return, run.poter["phase"]) == (1, "retired")


@pytest.mark.parametrize("name", ["discrete", "multidiscrete", "multibinary", "grid", "planes"])
def test_it_takes_any_space_with_exact_repeats(tmp_path, name):
    def env():
        return Noise(OBSERVATION_SPACES[name](), ACTION_SPACES["multidiscrete"]())

    tiny_run(env, tmp_path, agent="q", steps=40)
    policy = offtrail.load(tmp_path)
    assert policy.agent.state_dict()["values"].max() > 0
    assert env().action_space.contains(policy.act(env().observation_space.sample()))


@pytest.mark.parametrize(("env", "other"), [("CartPole-v1", "dqn or ppo"), ("Pendulum-v1", "sac or ppo")])
def test_other_spaces_are_refused_with_an_agent_that_can(env, other):
    with pytest.raises(InputError, match=other):
        make_loop(env)


def test_the_table_has_a_limit(tmp_path):
    def env():
        return Noise(gym.spaces.Discrete(10**9), gym.spaces.Discrete(2))

    with pytest.raises(RunError, match=r"q\.max_rows"):
        tiny_run(env, tmp_path, agent="q", q={"max_rows": 50})


def test_a_state_is_a_snapshot():
    loop = advanced(make_loop(poter=True), 1500)
    state = loop.state_dict()
    before = np.concatenate(leaves(state))
    advanced(loop, 3000)
    np.testing.assert_array_equal(np.concatenate(leaves(state)), before)


class Trapdoor(gym.Env):
    """Three one-hot steps that each cost 1. Only the action that `action_mask` names may be taken."""

    observation_space, action_space = gym.spaces.Box(0, 1, (4, 4)), gym.spaces.MultiDiscrete([3, 2])

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self._observe()

    def step(self, action):
        assert action.tolist() == [self.t, 1]
        self.t += 1
        observation, info = self._observe()
        return observation, -1.0, self.t == 3, False, info

    def _observe(self):
        mask = np.array([*(np.arange(3) == self.t % 3), False, True])
        return np.diag(np.arange(4) == self.t).astype(np.float32), {"action_mask": mask}


@pytest.mark.parametrize("settings", [{}, {"poter": True, "curriculum": {"cell": "observation"}}])
def test_it_takes_one_hot_floats_and_neither_plays_nor_bootstraps_from_illegal_actions(tmp_path, settings):
    tiny_run(Trapdoor, tmp_path, agent="q", steps=60, q={"lr": 1.0, "gamma": 1.0}, **settings)
    agent = offtrail.load(tmp_path).agent
    assert agent.state_dict()["values"].min() == -3


def test_a_deterministic_tie_goes_to_the_first_legal_action():
    agent, masks = make_loop().agent, np.array([[False, False, True, True]] * 20)
    actions, _ = agent.exploit(np.zeros((20, 4), np.uint8), None, np.random.default_rng(0), masks, True)
    assert set(actions.ravel()) == {2}


@pytest.mark.parametrize("compiled", [True, False])
def test_without_the_tasks_reward_a_goal_tile_is_like_a_deadly_one(tmp_path, compiled):
    def trained(text):
        (tmp_path / "maze.txt").write_text(text)
        settings = {"poter": True, "curriculum": {"episodes": 8, "window": 4}, "task": {"reward_weight": 0}}
        loop = make_loop(str(tmp_path / "maze.txt"), steps=500, **settings)
        loop.compiled = compiled
        return values(advanced(loop, 500))

    first = trained("S...G\n....X\n")
    assert first.any()
    np.testing.assert_array_equal(first, trained("S...X\n....G\n"))
