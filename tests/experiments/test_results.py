"""What a run reports is true, and evaluating it has a bounded cost."""

import os
import signal
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from commands import call
from runs import tiny_run, weights
from scipy import stats
from toy_envs import Corridor, Counting

import offtrail
from offtrail.core.signals import Interrupted
from offtrail.experiments import progress
from offtrail.experiments.evaluation.episodes import mean_interval, rate_interval
from offtrail.experiments.evaluation.targets import Check, Target, log_likelihood_ratio
from offtrail.experiments.folder import RunFolder

PLAIN = {"bonus": "none", "log": {"eval_episodes": 10}}


class Lottery(gym.Env):
    """One step, which pays one of `prizes` whatever the action."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, prizes=(0.01,), judged=False):
        self.prizes, self.judged = prizes, judged

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        prize = self.prizes[self.np_random.integers(len(self.prizes))]
        return np.zeros(1, np.float32), prize, True, False, {"is_success": prize > 0} if self.judged else {}


gym.register("Decoy-v9", Lottery)
gym.register("Lottery-v9", partial(Lottery, (0, 10)), reward_threshold=3)


def test_success_is_not_guessed_and_the_run_says_once_what_to_set(tmp_path, capsys):
    arguments = ["--steps", 512, "--set", "task.num_envs=4", "ppo.rollout=16", "log.every=64"]
    assert (
        call("train", "Decoy-v9", "--bonus", "none", "--until-success", 0.95, "--out", tmp_path, *arguments)
        == 0
    )
    summary = RunFolder(tmp_path).read_summary()
    assert (summary["steps"], summary["success_rate"], summary["steps_to_success"]) == (512, None, None)
    assert "".join(capsys.readouterr()).count("task.success_return") == 1


@pytest.mark.parametrize(
    "env",
    [
        "Lottery-v9",
        lambda: gym.make("Lottery-v9"),
        lambda: gym.make_vec("Lottery-v9", 4, "sync"),
        lambda: gym.vector.SyncVectorEnv([lambda: gym.make("Lottery-v9")] * 4),
    ],
    ids=["id", "function", "make_vec", "vector"],
)
def test_a_reward_threshold_is_for_the_mean_return(tmp_path, env):
    run = tiny_run(env, tmp_path, until_success=0.95, steps=5000, **PLAIN)
    assert (run.stopped_by, run.target, run.success_rate) == ("target", {"mean_return": 3}, None)


@pytest.mark.parametrize(("goal", "reason"), [(4, "target"), (7, "budget"), (-1, "target")])
def test_until_return(tmp_path, goal, reason):
    run = tiny_run(partial(Lottery, (0, 10)), tmp_path, until_return=goal, steps=640, **PLAIN)
    assert run.stopped_by == reason
    assert offtrail.resume(run, 704, env=partial(Lottery, (0, 10)), progress=False).steps == 704


def test_the_result_comes_from_episodes_that_decided_nothing(tmp_path):
    env, log = partial(Lottery, (0, 1), True), {"eval_episodes": 30}
    stopped = tiny_run(env, tmp_path / "a", until_success=0.4, steps=5000, bonus="none", log=log)
    plain = tiny_run(env, tmp_path / "b", steps=stopped.steps, bonus="none", log=log)
    assert (stopped.stopped_by, plain.steps_to_success) == ("target", None)
    assert stopped.success_rate == plain.success_rate
    assert stopped.success_interval[0] < stopped.success_rate < stopped.success_interval[1]


def checks_until_stop(target, rate, rng, most):
    def episodes(count):
        return [{"success": won, "score": float(won)} for won in (rng.random(count) < rate).tolist()]

    recent = episodes(100)
    for number in range(1, most + 1):
        check, outcomes, needed = Check(target, number, recent), [], 40
        while needed:
            outcomes += episodes(needed)
            needed = check.episodes_needed(outcomes)
        if needed == 0:
            return number
    return None


@pytest.mark.parametrize("metric", ["success_rate", "mean_return"])
@pytest.mark.parametrize(("goal", "short", "enough"), [(0.95, 0.91, 0.99), (0.5, 0.42, 0.65)])
def test_repeated_checks_rarely_stop_a_run_that_is_short_and_soon_stop_one_that_is_not(
    metric, goal, short, enough
):
    rng, target = np.random.default_rng(0), Target(metric, goal)
    assert sum(checks_until_stop(target, short, rng, 100) is not None for _ in range(20)) <= 1
    assert all(checks_until_stop(target, enough, rng, 3) for _ in range(20))


class Press(Lottery):
    """Succeeds after 10 steps by a chance that grows at step `learned_at` of training, or fails after 100."""

    def __init__(self, tally, chance, learned_at, actions):
        self.tally, self.chance, self.learned_at, self.action_space = tally, chance, learned_at, actions

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        learned = self.tally["trained"] >= self.learned_at
        self.t, self.wins = 0, learned or self.np_random.random() < self.chance
        return observation, info

    def step(self, action):
        self.t += 1
        self.tally["steps"] += 1
        won = bool(self.wins and self.t >= 10)
        return np.zeros(1, np.float32), float(won), won, self.t == 100, {"success": won}


def checked_run(folder, chance, learned_at, steps, actions=gym.spaces.Box(-1, 1, (1,)), **target):  # noqa: B008
    """The run, and the steps that its checks took before the last row."""
    tally = {"steps": 0, "trained": 0}

    def note(row):
        tally.update(trained=row["steps"], checked=tally["steps"] - row["steps"])

    settings = {"task": {"num_envs": 16}, "ppo": {"rollout": 32, "minibatch": 512}, "bonus": "none"}
    env, log = partial(Press, tally, chance, learned_at, actions), {"eval_episodes": 40, "every": 512}
    return tiny_run(env, folder, steps=steps, callback=note, log=log, **settings, **target), tally["checked"]


@pytest.mark.parametrize("target", [{"until_success": 0.9}, {"until_return": 0.9}], ids=str)
@pytest.mark.parametrize("chance", [0.6, 0.8])
def test_checks_that_fail_take_a_small_share_of_a_run(tmp_path, chance, target):
    run, checked = checked_run(tmp_path, chance, np.inf, 40_000, **target)
    assert run.stopped_by == "budget"
    assert 0 < checked < run.steps / 4


@pytest.mark.parametrize("learned_at", [3072, 20_480])
def test_a_target_is_noticed_soon_however_far_training_episodes_lag(tmp_path, learned_at):
    run, _ = checked_run(tmp_path, 0, learned_at, 40_000, until_success=0.9)
    assert learned_at <= run.steps_to_success <= 1.2 * learned_at + 512


def test_the_statistics_match_their_definitions():
    values = np.array([1.0] * 37 + [0.0] * 3)
    expected = 40 * stats.entropy([37, 3], [0.8, 0.2])
    assert log_likelihood_ratio(values, 0, 0.8) == pytest.approx(expected, rel=1e-3)
    for wins in (0, 7, 40):
        assert rate_interval(wins / 40, 40) == pytest.approx(
            stats.binomtest(wins, 40).proportion_ci(method="wilson")
        )
    for n in (2, 3, 4, 10, 200):
        sample = np.random.default_rng(n).normal(size=n)
        low, high = stats.t.interval(0.95, n - 1, sample.mean(), stats.sem(sample))
        assert mean_interval(sample) == pytest.approx([low, high], abs=1e-3 * (high - low))


class Watched(Counting):
    """Counts the steps of all its copies, and the most that were open at once."""

    def __init__(self, tally, length=-1, on_step=lambda steps: None):
        super().__init__(length)
        self.tally, self.on_step = tally, on_step
        tally["open"] = tally.get("open", 0) + 1
        tally["most"] = max(tally.get("most", 0), tally["open"])

    def step(self, action):
        self.tally["steps"] = self.tally.get("steps", 0) + 1
        self.on_step(self.tally["steps"])
        return super().step(action)

    def close(self):
        self.tally["open"] -= 1


def test_evaluating_an_endless_env_is_bounded_shows_progress_and_says_that_it_cut(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(progress, "QUIET_EVALUATION_SECONDS", 0)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0.01)
    tally = {}
    gym.register("Endless-v9", lambda: Watched(tally))
    arguments = ["--steps", 64, "--set", "ppo.rollout=4", "--bonus", "none", "--out", tmp_path]
    assert call("train", "Endless-v9", *arguments) == 0
    assert tally["steps"] == 64 + 20_000
    printed = capsys.readouterr().out
    assert "Evaluating: 0 of" in printed
    assert "8 of them did not end" in printed
    result = offtrail.evaluate(tmp_path, 20, max_length=10)
    assert (result["episodes"], result["cut_episodes"], result["mean_return"]) == (20, 20, 55)


def test_evaluation_builds_no_more_copies_than_training(tmp_path):
    env = partial(Watched, tally := {}, 3)
    tiny_run(env, tmp_path, task={"num_envs": 1}, steps=16, **PLAIN)
    assert offtrail.evaluate(tmp_path, env=env)["episodes"] == 10
    assert (tally["most"], tally["open"]) == (2, 0)


@pytest.mark.parametrize(("at", "goal"), [(70, 6), (260, None)], ids=["check", "result"])
def test_a_signal_stops_an_evaluation_and_resume_repeats_it(tmp_path, at, goal):
    tally = {}
    env = partial(Watched, tally, 3, lambda steps: steps == at and os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(Interrupted):
        tiny_run(env, tmp_path / "run", until_return=goal, **PLAIN)
    assert tally["steps"] < at + 4
    assert RunFolder(tmp_path / "run").read_summary()["status"] == "interrupted"
    run = offtrail.resume(tmp_path / "run", env=env, progress=False)
    alone = tiny_run(Counting, tmp_path / "alone", until_return=goal, **PLAIN)
    assert (run.status, run.mean_return, run.steps) == ("finished", 6, alone.steps)
    np.testing.assert_array_equal(weights(run.path), weights(alone.path))


def test_a_function_that_returns_one_existing_vector_env(tmp_path):
    envs = gym.vector.SyncVectorEnv([partial(Corridor, 1)] * 4)
    with pytest.raises(offtrail.InputError, match="same env in every call"):
        tiny_run(lambda: envs, tmp_path / "refused", until_success=0.5, **PLAIN)
    assert not (tmp_path / "refused").exists()
    assert tiny_run(lambda: envs, tmp_path, **PLAIN).success_rate > 0.5
    assert offtrail.evaluate(tmp_path, env=lambda: envs)["episodes"] == 10
    assert not envs.closed


def test_another_env_is_recorded_as_the_one_that_ran(tmp_path):
    tiny_run("ToyCorridor-v0", tmp_path, bonus="none", task={"options": {"length": 2}})
    assert offtrail.evaluate(tmp_path, 1, env=lambda: Lottery())["env"] == "python object <lambda>"
    with pytest.raises(offtrail.InputError, match=r"observation is a Box of floats \(1,\) there"):
        offtrail.resume(tmp_path, 320, env=Counting)
    assert RunFolder(tmp_path).read_config()["env"] == "ToyCorridor-v0"
    offtrail.resume(tmp_path, 320, env=Lottery, progress=False)
    assert RunFolder(tmp_path).read_config()["env"] == "python object Lottery"
    with pytest.warns(UserWarning, match="cannot repeat .* step 256: env from 'ToyCorridor-v0'"):
        tiny_run(Lottery, tmp_path / "again", config=tmp_path / "config.toml")


@pytest.mark.parametrize(("schedule", "warned"), [("linear", True), ("constant", False)])
def test_the_config_of_an_extended_run_repeats_it_or_says_that_it_cannot(tmp_path, capsys, schedule, warned):
    tiny_run("MiniGrid-Empty-5x5-v0", tmp_path / "a", bonus="none", ppo={"lr_schedule": schedule})
    offtrail.resume(tmp_path / "a", 384, progress=False)
    assert call("train", "--config", tmp_path / "a/config.toml", "--out", tmp_path / "b") == 0
    assert ("cannot repeat" in capsys.readouterr().err) == warned
    assert np.array_equal(weights(tmp_path / "a"), weights(tmp_path / "b")) != warned
