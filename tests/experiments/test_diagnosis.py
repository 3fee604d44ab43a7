"""Each way to end unsolved gets its own finding and advice."""

from types import SimpleNamespace

import numpy as np
import pytest
from runs import tiny_run
from toy_envs import Corridor, Counting

from offtrail.experiments.config.resolve import resolve
from offtrail.experiments.diagnosis import diagnose
from offtrail.loops.progress import Progress

STEPS = np.arange(1, 21) * 1000
STALLS, GROWS, FLAT = np.minimum(STEPS, 3000) // 100, STEPS // 100, np.zeros(20)
RISES, COLLAPSES = (STEPS / 30_000) ** 2, np.where(abs(STEPS - 10_000) < 3000, 0.9, 0.1)
FOUND, RARE = {"steps_to_first_reward": 1234}, {"steps_to_first_reward": 1234, "successes": FLAT + 0.02}
SEARCHED = {"search": {"paths": 0}, "settings": {"search": True}}
ACROBOT = {"target": {"mean_return": -100}, "returns": np.minimum(STEPS / 20 - 500, -112)}


def said(coverage=STALLS, successes=FLAT, returns=None, settings=None, **facts):
    returns = successes if returns is None else returns
    rows = [
        {
            "steps": steps,
            "episodes": steps // 10,
            "coverage": cells,
            "success_rate": won,
            "mean_return": score,
        }
        for steps, cells, won, score in zip(STEPS.tolist(), coverage, successes, returns, strict=True)
    ]
    summary = rows[-1] | {"target": {"success_rate": 0.95}, "steps_to_first_reward": None}
    collector = SimpleNamespace(num_envs=1)
    progress = Progress(collector)
    for row in rows:
        mean, spread = row["mean_return"], np.sqrt(row["success_rate"] * (1 - row["success_rate"])) or 0.1
        vars(collector).update(row, recent=[{"score": mean + sign * spread} for sign in (-1, 1) * 50])
        progress.update()
        progress.note_cells(row["coverage"] or 0)
    summary |= dict.fromkeys(["steps_to_success", "success_interval", "return_interval"])
    summary |= {"evaluation_episodes": 0, "observations": []}
    summary |= {"noisy_entries": [], "rewarded_share": 0.0} | progress.summary() | facts
    return " ".join(
        diagnose(resolve({"env": "CartPole-v1", "bonus": "rnd"} | (settings or {})), summary, rows)
    )


@pytest.mark.parametrize(
    ("run", "words"),
    [
        ({}, ["no positive reward in 20,000 steps", "stopped growing at step 3,000", "--bonus frontier"]),
        ({"settings": {"bonus": "none"}}, ["Leave out --bonus none"]),
        (SEARCHED, ["search.cell"]),
        ({"coverage": GROWS}, ["still growing", "Train for longer"]),
        ({"noisy_entries": ["obs[2]"]}, ["obs[2]", "If that is noise"]),
        (RARE, ["step 1,234", "2% of the last training episodes succeeded", "--sil"]),
        (FOUND | {"target": None, "rewarded_share": 0.03}, ["step 1,234", "3% of", "--sil"]),
        (FOUND | {"successes": RISES}, ["still improving", "Train for longer"]),
        (FOUND | {"successes": COLLAPSES}, ["90% success, then fell to 10%", "ppo.lr"]),
        (FOUND | {"returns": FLAT + 0.1, "rewarded_share": 1}, ["100% of", "none succeeded", "Coverage"]),
        (FOUND | {"successes": FLAT + 0.8}, ["80% of the last training episodes succeeded", "95%"]),
        ({"target": {"mean_return": 0}, "returns": RISES - 9}, ["still improving"]),
        ({"success_rate": 0.1, "evaluation_episodes": 10}, ["10% of the fresh episodes succeeded"]),
        ({"successes": FLAT + 0.02, "returns": FLAT - 200}, ["2% of", "--sil"]),
        ({"coverage": np.minimum(STEPS, 9000)}, ["still growing at step 9,000", "Train for longer"]),
        (ACROBOT, ["is -112, and the target is -100", "Train for longer"]),
    ],
)
def test_what_an_unsolved_run_says(run, words):
    text = said(**run)
    assert [word for word in words if word not in text] == [], text


@pytest.mark.parametrize(
    ("run", "word"),
    [
        (ACROBOT, "no positive reward"),
        ({"returns": FLAT - 50}, "no positive reward"),
        ({"rewarded_share": 0.2, "mean_return": 0.2}, "no positive reward"),
        ({"coverage": STEPS * 0.9}, "oise"),
        ({"noisy_entries": ["obs[2]"], "settings": {"bonus": "frontier"}}, "oise"),
        (FOUND | {"target": {"mean_return": 0.7}, "returns": FLAT + 0.6, "rewarded_share": 0.6}, "reward"),
        (FOUND | {"successes": 0.5 + 0.03 * (STEPS > 15_000)}, "improving"),
        (FOUND | {"successes": COLLAPSES, "success_rate": 0.8}, "fell"),
        ({"settings": {"bonus": "none", "agent": "q"}}, "Leave out"),
        ({"settings": {"bonus": "none", "poter": True}}, "--search"),
        ({"search_refusal": "It does not repeat."}, "earch"),
        (SEARCHED | {"search": {"paths": 3}}, "no path"),
        (RARE | {"settings": {"agent": "dqn"}}, "--sil"),
        (RARE | {"settings": {"sil": True}}, "--sil"),
        (RARE | {"imitation": True}, "--sil"),
    ],
)
def test_it_says_nothing_false_and_advises_nothing_that_the_run_has_or_refuses(run, word):
    text = said(**run)
    assert text
    assert word not in text


@pytest.mark.parametrize(
    "run",
    [
        {"steps_to_success": 5000},
        {"success_rate": 0.97},
        {"success_rate": 0.9, "success_interval": [0.8, 0.96]},
        {"target": None, "steps_to_first_reward": 1, "rewarded_share": 1.0, "returns": STEPS},
        {"target": None, "steps_to_first_reward": 1, "rewarded_share": 0.43, "returns": FLAT - 0.05},
        {"target": None, "returns": STEPS - 30_000},
        {"target": None, "returns": -STEPS},
        {"coverage": [None] * 20},
    ],
)
def test_a_run_that_may_have_gone_well_or_logged_no_coverage_says_nothing(run):
    assert said(**run) == ""


def test_a_run_of_a_python_function_is_not_sent_to_the_command_line(tmp_path):
    run = tiny_run(lambda: Corridor(99), tmp_path, steps=128, bonus="none")
    assert "`offtrail.resume`" in run.diagnosis[-1]


def test_a_run_without_the_tasks_reward_speaks_of_coverage_alone():
    assert said(settings={"task": {"reward_weight": 0}}).startswith("Coverage stopped growing")


def test_a_policy_that_evaluation_finds_rewarded_is_not_said_to_have_learned_nothing(tmp_path):
    class Endless(Counting):
        def step(self, action):
            return super().step(action)[0], 1.0, False, False, {}

    run = tiny_run(Endless, tmp_path, log={"eval_episodes": 2, "eval_max_length": 5})
    assert (run.episodes, run.rewarded_share, run.diagnosis) == (0, 1, [])
