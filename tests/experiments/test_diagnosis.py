"""Each way to end unsolved gets its own finding and advice."""

import numpy as np
import pytest
from runs import tiny_run
from toy_envs import Counting

from offtrail.experiments.config.resolve import resolve
from offtrail.experiments.diagnosis import diagnose

STEPS = np.arange(1, 21) * 1000
STALLS, GROWS, FLAT = np.minimum(STEPS, 3000) // 100, STEPS // 100, np.zeros(20)
RISES, COLLAPSES = (STEPS / 30_000) ** 2, np.where(abs(STEPS - 10_000) < 3000, 0.9, 0.1)


def said(coverage=STALLS, successes=FLAT, returns=None, settings=None, **facts):
    returns = successes if returns is None else returns
    rows = [
        {"steps": steps, "coverage": cells, "success_rate": success, "mean_return": score}
        for steps, cells, success, score in zip(STEPS.tolist(), coverage, successes, returns, strict=True)
    ]
    summary = rows[-1] | {"target": {"success_rate": 0.95}, "steps_to_first_reward": None}
    summary |= {"noisy_entries": [], "rewarded_share": 0.0} | facts
    return " ".join(
        diagnose(resolve({"env": "CartPole-v1", "bonus": "rnd"} | (settings or {})), summary, rows)
    )


@pytest.mark.parametrize(
    ("run", "words"),
    [
        ({}, ["no positive reward in 20,000 steps", "stopped growing at step 3,000", "--search"]),
        ({"settings": {"bonus": "none"}}, ["Leave out --bonus none"]),
        ({"search": {"restoring": "replay"}}, ["search.cell"]),
        ({"coverage": GROWS}, ["still growing", "Train for longer"]),
        ({"coverage": STEPS * 0.9}, ["Nearly every state looks new: 90%", "reward.observe"]),
        ({"noisy_entries": ["obs[2]"]}, ["noise (obs[2])", "reward.observe"]),
        ({"steps_to_first_reward": 1234}, ["step 1,234", "not learned", "--sil"]),
        ({"steps_to_first_reward": 9, "successes": RISES}, ["still improving", "Train for longer"]),
        ({"steps_to_first_reward": 9, "successes": COLLAPSES}, ["90% success, then fell to 10%", "ppo.lr"]),
        (
            {"steps_to_first_reward": 9, "returns": FLAT + 0.1, "rewarded_share": 1},
            ["easy reward", "--search"],
        ),
        ({"steps_to_first_reward": 9, "successes": FLAT + 0.8}, ["80% of recent training episodes succeed"]),
        ({"target": {"mean_return": 0}, "returns": RISES - 9}, ["still improving"]),
        ({"success_rate": 0.1}, ["Some episodes succeeded", "0% of recent training episodes succeed"]),
        ({"successes": FLAT + 0.02, "returns": FLAT - 200}, ["Some episodes succeeded", "not learned"]),
    ],
)
def test_what_an_unsolved_run_says(run, words):
    text = said(**run)
    assert [word for word in words if word not in text] == [], text


@pytest.mark.parametrize(
    "run",
    [
        {"steps_to_success": 5000},
        {"success_rate": 0.97},
        {"target": None, "steps_to_first_reward": 1, "rewarded_share": 1.0, "returns": STEPS},
        {"target": None, "returns": STEPS - 30_000},
        {"coverage": [None] * 20},
    ],
)
def test_a_run_that_went_well_or_logged_no_coverage_says_nothing(run):
    assert said(**run) == ""


def test_a_run_without_the_tasks_reward_speaks_of_coverage_alone():
    assert said(settings={"task": {"reward_weight": 0}}).startswith("Coverage stopped growing")


def test_a_policy_that_evaluation_finds_rewarded_is_not_said_to_have_learned_nothing(tmp_path):
    class Endless(Counting):
        def step(self, action):
            return super().step(action)[0], 1.0, False, False, {}

    run = tiny_run(Endless, tmp_path, log={"eval_episodes": 2, "eval_max_length": 5})
    assert (run.episodes, run.rewarded_share, run.diagnosis) == (0, 1, [])
