"""Files that a release wrote still open, whole. Never change those in this folder."""

import io
import lzma
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from reward_data import build

import offtrail
from offtrail import reports
from offtrail.experiments.checkpoint import read_checkpoint
from offtrail.experiments.folder import RunFolder
from offtrail.integrations.gymnasium import IntrinsicReward
from offtrail.rewards import Count

STORED = Path(__file__).parent / "format-1"
RUNS = ["ppo-grid", "dqn", "sac", "q-poter", "a2c-sil-poter"]
REWARDS = torch.load(io.BytesIO(lzma.decompress((STORED / "rewards.pt.xz").read_bytes())), weights_only=True)


def named_leaves(state, name=""):
    if isinstance(state, dict | list | tuple):
        for key, child in state.items() if isinstance(state, dict) else enumerate(state):
            yield from named_leaves(child, f"{name}/{key}")
    else:
        yield name, state


@pytest.mark.parametrize("name", RUNS)
def test_a_run_evaluates_and_resumes(name, tmp_path):
    folder = RunFolder(shutil.copytree(STORED / name, tmp_path / name))
    rows, saved = folder.read_metrics(), read_checkpoint(STORED / name / "checkpoint.pt")["loop"]
    assert offtrail.evaluate(folder.path, 1)["steps"] == rows[-1]["steps"]

    offtrail.resume(folder.path, progress=False)  # it has no steps to go, so it saves what it loaded
    again = read_checkpoint(folder.checkpoint)["loop"]
    if "envs" not in saved["collector"]:  # Gymnasium's envs cannot be saved, so their open episodes end
        saved, again = ([loop["agent"], loop["buffer"]["columns"]] for loop in (saved, again))
    kept = dict(named_leaves(again))
    for name, before in named_leaves(saved):
        if not name.startswith("/bonus/"):  # it is upgraded as it loads, and has tests of its own
            np.testing.assert_array_equal(kept[name], before, err_msg=name)

    assert offtrail.resume(folder.path, 2 * rows[-1]["steps"], progress=False).steps >= 2 * rows[-1]["steps"]
    assert folder.read_metrics()[: len(rows)] == rows


def test_reports_read_the_runs():
    runs, problems = reports.load_runs([STORED])
    assert ({run.folder.name for run in runs if run.status == "finished"}, problems) == (set(RUNS), [])


@pytest.mark.parametrize("name", REWARDS["rewards"])
def test_a_reward_goes_on_with_the_same_bonuses(name):
    reward, stored = (
        build(name, seed=1, **({} if name == "count" else {"latent_dim": 2})),
        REWARDS["rewards"][name],
    )
    reward.load_state_dict(stored["state"])
    torch.testing.assert_close(reward.compute(REWARDS["samples"]), stored["next"], rtol=1e-2, atol=1e-5)


def test_a_wrappers_state_loads():
    envs = gym.make_vec("CartPole-v1", 2, "sync")
    envs = IntrinsicReward(envs, Count(envs))
    envs.load_bonus(STORED / "wrapper.pt")
    assert envs.bonus.global_step == 10
