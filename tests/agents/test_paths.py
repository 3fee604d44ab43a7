"""Training with search: from paths to a policy, and when it starts by itself."""

import ctypes
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from runs import loop_along, tiny_run, weights
from search_envs import Masked
from toy_envs import Corridor

import offtrail
from offtrail import InputError
from offtrail.cli.result import print_result
from offtrail.experiments.config.resolve import resolve
from offtrail.experiments.folder import RunFolder
from offtrail.loops.strategies.paths.finder import PathFinder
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


class Uphill(Corridor):
    """An untrained policy's mean action does not get up it."""

    def step(self, action):
        return super().step(action - 0.3)


class Sealed(Corridor):
    """Keeps its place in an object written in C, and so cannot be copied."""

    x = property(lambda self: self.place.value, lambda self, x: setattr(self.place, "value", x))

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.place = ctypes.c_int()


class Copyable(Corridor):
    def state_dict(self):
        return {"x": self.x, "t": self.t}

    def load_state_dict(self, state):
        self.x, self.t = state["x"], state["t"]


@pytest.mark.parametrize(
    ("env", "agent", "restoring"),
    [
        ("TrapDeepSea20-v0", "ppo", "copy"),
        (partial(Sealed, 30), "ppo", "replay"),
        (partial(Copyable, 20), "a2c", "copy"),
        ("TrapLock-v0", "dqn", "copy"),
        (partial(Sealed, 30), "dqn", "replay"),
        (partial(Uphill, 40, continuous=True), "sac", "copy"),
    ],
)
def test_search_teaches_a_policy_what_chance_never_finds(env, agent, restoring, tmp_path):
    settings = {"agent": agent, "bonus": "none", "search": True, "steps": 40_000, "until_success": 0.9}
    settings["a2c"] = {"optimiser": "adam", "lr": 0.003}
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


def rightwards(length, success=True):
    return Path(0, np.ones((length, 1), int), np.eye(length)[-1], success, bool(success))


def test_a_path_that_stops_in_mid_episode_is_matched_by_its_return():
    loop = loop_along(partial(Endless, 30), rightwards(30, None))
    for _ in range(4):
        loop.collect()
    assert 0.05 < loop.take_metrics()["search/reach"] < 0.9


@pytest.mark.parametrize("agent", ["ppo", "a2c", "dqn"])
@pytest.mark.parametrize("env", [Sealed, Copyable])
def test_every_step_is_counted(env, agent, tmp_path):
    Counted.steps = 0
    run = tiny_run(lambda: Counted(env(12)), tmp_path, agent=agent, steps=3000, search=True)
    assert run.summary["search"]["paths"] > 0
    assert Counted.steps == run.steps


@pytest.mark.parametrize("env", [Sealed, Copyable])
def test_episodes_that_start_part_way_count_towards_no_figure(env):
    loop = loop_along(partial(env, 30), rightwards(30))
    rollout = loop.collect()
    assert rollout.steps.rewards.sum() > 3
    assert len(loop.collector.recent) == loop.collector.episodes > 10
    assert {(each["score"], each["length"]) for each in loop.collector.recent} == {(0, 34)}
    assert rollout.forced.any() == (env is Sealed)


def test_episodes_start_most_often_where_they_now_fail():
    loop = loop_along(partial(Copyable, 32), rightwards(32))
    loop.agent.act = lambda *arguments, act=loop.agent.act: act(*arguments)._replace(
        actions=(arguments[0].numpy().view(np.float32) * 32 > 11.5).astype(int)  # left, below 12
    )
    for _ in range(30):
        steps = loop.collect().steps
    firsts = steps.observations[1:][steps.ends[:-1]].view(np.float32)[:, 0] * 32
    assert loop.find(PathFinder).guide.hardest()[1] == 10
    assert np.bincount(firsts[firsts > 0].astype(int) // 2).argmax() == 5


@pytest.mark.parametrize("prize", [1.0, 1000.0])
def test_progress_is_paid_along_a_path_alone_and_cannot_be_earned_twice(prize):
    path = rightwards(20)
    loop = loop_along(
        partial(Copyable, 20, prize=prize), Path(0, path.actions, prize * path.rewards, True), pay=2
    )
    rollout = loop.collect()
    steps, guided = rollout.steps, rollout.added_rewards.any(0)
    moves = (steps.next_observations.view(np.float32) - steps.observations.view(np.float32))[..., 0]
    expected = 2 * prize * moves * ~steps.terminateds
    assert guided.sum() == len(guided) / 2
    np.testing.assert_allclose(rollout.added_rewards[1:, guided], expected[1:, guided], atol=1e-5 * prize)


def test_a_loop_in_a_path_drops_out_of_its_map():
    actions = np.array([1, 1, 1, 0, 0, 1, 1, 1, 1])[:, None]
    loop = loop_along(partial(Copyable, 5), Path(0, actions, np.eye(9)[-1], True, True))
    (route,) = loop.find(PathFinder).guide.routes.values()
    assert [route.distance(step) for step in range(9)] == [5, 4, 3, 2, 3, 4, 3, 2, 1]


@pytest.mark.parametrize("env", [partial(Sealed, 30), partial(Copyable, 30)])
def test_a_stuck_run_searches_again_from_where_it_fails(env):
    loop = loop_along(env, rightwards(30), later_share=0.5)
    finder = loop.find(PathFinder)
    loop.collector.steps *= 10
    search = finder._begin()
    assert search.archive.entries["length"].tolist() == [finder.guide.hardest()[1]] == [28]
    search.advance(300)
    assert (search.best.success, len(search.best), search.best.seed) == (True, 30, 0)


@pytest.mark.parametrize("repeat", [1, 3])
def test_an_off_policy_learner_replays_the_true_steps_of_the_search(repeat):
    loop = loop_along(Masked, None, "dqn", {"repeat": repeat, "learning_starts": 10**6}, share=0.99)
    for _ in range(2):
        loop.advance()
    buffer, indices = loop.buffer, np.arange(len(loop.buffer))
    assert len(buffer) > 128 + 500
    before, after = (
        read(indices).view(np.float32)[:, 0] for read in (buffer.observations, buffer.next_observations)
    )
    rightward, moves = buffer.columns["actions"][indices, 0] == 1, after - before
    assert set(moves[rightward]) == {0, 1}
    assert set(moves[~rightward]) == {0, -1}
    going_on = indices[~(buffer.columns["terminateds"] | buffer.columns["truncateds"])[indices]]
    np.testing.assert_array_equal(buffer.columns["next_illegal"][going_on, 2], after[going_on] % 2 == 0)
    chain, exists = loop._follow(indices[64:500])
    assert exists.sum(0).max() == repeat
    assert (buffer.columns["actions"][chain] == buffer.columns["actions"][chain[0]]).all()
    np.testing.assert_array_equal(before[chain[1:]][exists[1:]], after[chain[:-1]][exists[1:]])


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("MiniGrid-DoorKey-5x5-v0", {"steps": 20_000, "ppo": {"rollout": 128}, "search": {"pay": 1}}),
        (Masked, {"steps": 6000, "agent": "dqn", "search": True}),
    ],
)
def test_a_resumed_run_ends_like_one_left_alone(env, settings, tmp_path):
    def stop(row):
        return row.get("search/reach", 0) > 0

    settings = settings | {"bonus": "none"}
    whole = tiny_run(env, tmp_path / "whole", **settings)
    half = tiny_run(env, tmp_path / "halves", callback=stop, **settings)
    assert half.steps < whole.steps == offtrail.resume(half, env=env, progress=False).steps
    np.testing.assert_array_equal(weights(half.path), weights(whole.path))


@pytest.mark.parametrize(
    ("env", "settings", "searches"),
    [
        (partial(Corridor, 40), {}, True),
        (lambda: Unjudged(Corridor(40)), {"steps": 8000}, True),
        (partial(Corridor, 40), {"bonus": "noveld"}, False),
        (partial(Corridor, 40), {"task": {"reward_weight": 0}}, False),
        (partial(Corridor, 1), {}, False),
        (partial(Corridor, 40), {"agent": "dqn"}, True),
    ],
    ids=["failing", "stalled", "named bonus", "reward-free", "succeeding", "dqn"],
)
def test_search_starts_by_itself_only_where_learning_needs_it(env, settings, searches, tmp_path):
    search = {} if "bonus" in settings else {"search": {"after": 600}}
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


def test_the_last_lines_say_why_the_run_searched(tmp_path, capsys):
    print_result(tiny_run(partial(Corridor, 20), tmp_path, steps=6000, search={"after": 640}))
    said = "At step 640 few episodes succeeded, so the run searched, and ended with starts along 1 path."
    assert said in capsys.readouterr().out


@pytest.mark.parametrize(
    ("env", "settings", "agent"),
    [
        ("CartPole-v1", {}, "dqn"),
        ("FrozenLake-v1", {"search": True}, "dqn"),
        ("Pendulum-v1", {}, "sac"),
        ("MiniGrid-Empty-5x5-v0", {}, "ppo"),
        ("TrapDeepSea100-v0", {}, "ppo"),
        ("CartPole-v1", {"bonus": "none"}, "ppo"),
        ("CartPole-v1", {"sil": True}, "ppo"),
        ("CartPole-v1", {"ppo": {"lr": 0.01}}, "ppo"),
        ("CartPole-v1", {"agent": "a2c"}, "a2c"),
    ],
)
def test_the_default_picks_its_learner_from_the_spaces(env, settings, agent):
    assert resolve({"env": env} | settings).run.agent == agent


def test_large_vectors_get_a_smaller_buffer_unless_the_user_sizes_it():
    assert resolve({"env": "TrapDeepSea50-v0"}).learner.buffer_size == 2**30 // (2 * 4 * 50**2)
    assert resolve({"env": "TrapDeepSea50-v0", "dqn": {"buffer_size": 10**5}}).learner.buffer_size == 10**5


def test_a_deleted_setting_names_its_replacement():
    with pytest.raises(InputError, match=r"search.clone_updates no longer exists.*search.pay"):
        resolve({"env": "CartPole-v1", "search": {"clone_updates": 0}})
