"""Files that a release wrote still open, whole. Never change those in this folder."""

import io
import lzma
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from commands import call
from reward_data import build

import offtrail
from offtrail import reports
from offtrail.core.state import FRESH
from offtrail.experiments.checkpoint import read_checkpoint
from offtrail.experiments.folder import RunFolder
from offtrail.integrations.gymnasium import IntrinsicReward
from offtrail.rewards import Count

HERE = Path(__file__).parent
FIRST_RUNS = ["ppo-grid", "dqn", "sac", "q-poter", "a2c-sil-poter"]
SECOND_RUNS = [*FIRST_RUNS, "ppo-search", "ppo-overlap"]
RUNS = {"format-1": FIRST_RUNS, "format-2": SECOND_RUNS, "format-3": [*SECOND_RUNS, "dqn-search", "her"]}
REWARDS = {
    stored: torch.load(
        io.BytesIO(lzma.decompress((HERE / stored / "rewards.pt.xz").read_bytes())), weights_only=True
    )
    for stored in RUNS
}
every_format = pytest.mark.parametrize("stored", RUNS)


def named_leaves(state, name=""):
    if isinstance(state, dict | list | tuple):
        for key, child in state.items() if isinstance(state, dict) else enumerate(state):
            yield from named_leaves(child, f"{name}/{key}")
    else:
        yield name, state


@pytest.mark.parametrize("name", [f"{stored}/{name}" for stored, names in RUNS.items() for name in names])
def test_a_run_evaluates_and_resumes(name, tmp_path):
    if name.endswith("her"):
        pytest.importorskip("gymnasium_robotics")
    folder = RunFolder(shutil.copytree(HERE / name, tmp_path / name))
    rows, saved = folder.read_metrics(), read_checkpoint(HERE / name / "checkpoint.pt")["loop"]
    assert offtrail.evaluate(folder.path, 1)["steps"] == rows[-1]["steps"]

    offtrail.resume(folder.path, progress=False)  # it has no steps to go, so it saves what it loaded
    again = read_checkpoint(folder.checkpoint)["loop"]
    if "envs" not in saved["collector"]:  # Gymnasium's envs cannot be saved, so their open episodes end
        saved, again = ([loop["agent"], loop["buffer"]["columns"]] for loop in (saved, again))
    kept = dict(named_leaves(again))
    for name, before in named_leaves(saved):
        if before is not FRESH and not name.startswith("/bonus/"):  # it has upgrades and tests of its own
            np.testing.assert_array_equal(kept[name], before, err_msg=name)

    assert offtrail.resume(folder.path, 2 * rows[-1]["steps"], progress=False).steps >= 2 * rows[-1]["steps"]
    assert folder.read_metrics()[: len(rows)] == rows


@pytest.mark.parametrize("stored", ["format-2", "format-3"])
def test_a_search_resumes_and_keeps_its_best_path(stored, tmp_path):
    folder = RunFolder(shutil.copytree(HERE / stored / "search", tmp_path / "search"))
    before = folder.read_summary()
    after = offtrail.resume(folder.path, 2 * before["steps"], progress=False)
    assert after.steps >= 2 * before["steps"]
    assert after.best_return >= before["best_return"] > 0
    assert after.coverage >= before["coverage"]


@pytest.mark.parametrize("name", ["format-1/dqn", "format-2/ppo-search", "format-2/search"])
def test_the_command_line_shows_the_result_of_a_finished_run(name, tmp_path, capsys):
    folder = RunFolder(shutil.copytree(HERE / name, tmp_path / "run"))
    assert call("resume", folder.path) == 0
    assert f"{folder.read_summary()['steps']:,} steps" in capsys.readouterr().out


def test_reports_read_a_search(tmp_path):
    (row,) = reports.report(HERE / "format-2/search", tmp_path / "report.html").tables["searches"].rows
    assert (row["status"], row["best return"], row["coverage"]) == ("finished", 1, 6)


@every_format
def test_reports_read_the_runs(stored):
    runs, problems = reports.load_runs([HERE / stored / name for name in RUNS[stored]])
    assert ([run.status for run in runs], problems) == (["finished"] * len(RUNS[stored]), [])


@pytest.mark.parametrize(
    ("stored", "name"), [(one, name) for one in RUNS for name in REWARDS[one]["rewards"]]
)
def test_a_reward_goes_on_with_the_same_bonuses(stored, name):
    reward = build(name, seed=1, **({} if name == "count" else {"latent_dim": 2}))
    samples, saved = REWARDS[stored]["samples"], REWARDS[stored]["rewards"][name]
    reward.load_state_dict(saved["state"])
    torch.testing.assert_close(reward.compute(samples), saved["next"], rtol=1e-2, atol=1e-5)


@every_format
def test_a_wrappers_state_loads(stored):
    envs = gym.make_vec("CartPole-v1", 2, "sync")
    envs = IntrinsicReward(envs, Count(envs))
    envs.load_bonus(HERE / stored / "wrapper.pt")
    assert envs.bonus.global_step == 10
