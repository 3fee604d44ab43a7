"""What a run opens is closed, and what it saves of its envs loads."""

import os
import signal
import subprocess
import sys
from contextlib import closing, nullcontext
from functools import partial

import numpy as np
import pytest
import resource_envs as envs
from commands import call
from runs import tiny_run, weights

import offtrail
from offtrail.core import files
from offtrail.core.errors import InputError, Notice
from offtrail.core.signals import Interrupted, stop_requests
from offtrail.envs.simulators import SimulatorVectorEnv
from offtrail.experiments.checkpoint import read_checkpoint
from offtrail.experiments.folder import RunFolder

pytestmark = pytest.mark.filterwarnings("error::offtrail.core.errors.Notice")
EVALUATED = {"eval_episodes": 2}


def run(env, out, options=None, num_envs=4, **settings):
    task = {"options": options or {}, "num_envs": num_envs}
    return tiny_run(env, out, **{"bonus": "none", "overlap": False, "task": task} | settings)


def saved_steps(folder):
    return read_checkpoint(folder / "checkpoint.pt")["loop"]["collector"]["steps"]


def assert_all_closed(folder):
    assert list(folder.glob("*.closed"))
    assert not list(folder.glob("*.open"))


@pytest.mark.parametrize(
    ("env", "exact"),
    [
        (envs.Saved, True),
        (envs.OldStyle, True),
        (envs.SavedVector, True),
        (envs.OwnGenerator, False),
        (envs.Walk, False),
        ("resource_envs:ResourceSaved-v0", False),
    ],
)
def test_a_resumed_run_draws_new_levels(env, exact, tmp_path):
    run(env, tmp_path / "run", {"folder": str(tmp_path)}, steps=128)
    before = set((tmp_path / "levels").read_text().split())
    (tmp_path / "levels").unlink()
    offtrail.resume(tmp_path / "run", 256, env=env if callable(env) else None, trust=True, progress=False)
    after = set((tmp_path / "levels").read_text().split())
    assert len(after) > 20
    assert not before & after
    if exact:
        np.testing.assert_array_equal(weights(tmp_path / "run"), weights(run(env, tmp_path / "long").path))


def test_a_run_goes_on_with_other_threads_which_load_the_envs_states(tmp_path):
    run(envs.Saved, tmp_path / "run", steps=128)
    offtrail.resume(tmp_path / "run", 256, env=envs.Saved, threads=2, progress=False)
    assert RunFolder(tmp_path / "run").read_config()["threads"] == 2
    np.testing.assert_allclose(weights(tmp_path / "run"), weights(run(envs.Saved, tmp_path / "long").path))
    run("CartPole-v1", tmp_path / "pole", steps=64)
    assert call("resume", tmp_path / "pole", "--threads", 0) == 2


def test_a_state_that_cannot_be_saved_or_loaded_costs_only_the_open_episodes(tmp_path, monkeypatch):
    with pytest.warns(Notice, match="saved without the env's state.*cannot be saved"):
        run(envs.Unsaveable, tmp_path / "a")
    assert saved_steps(tmp_path / "a") == 256
    run(envs.Saved, tmp_path / "b")
    monkeypatch.setattr(envs.Saved, "load_state_dict", lambda self, state: state["renamed"])
    with pytest.warns(Notice, match="did not load.*KeyError"):
        assert offtrail.resume(tmp_path / "b", 320, env=envs.Saved, progress=False).steps == 320


@pytest.mark.parametrize(("fault", "threads"), [(None, 1), (None, 2), ("raise", 1), ("raise", 2)])
def test_every_env_is_closed(fault, threads, tmp_path):
    with pytest.raises(Exception, match="division by zero") if fault else nullcontext():
        run(partial(envs.Walk, tmp_path, fault), tmp_path / "run", threads=threads, log=EVALUATED)
    assert_all_closed(tmp_path)


def test_envs_are_closed_when_the_run_never_starts(tmp_path):
    with pytest.raises(InputError):
        run(partial(envs.Walk, tmp_path), tmp_path / "run", agent="sac")
    makers = iter([envs.Walk, envs.Walk, None])
    with pytest.raises(TypeError):
        SimulatorVectorEnv(lambda: next(makers)(tmp_path), 3)
    assert_all_closed(tmp_path)


def test_workers_close_their_envs_after_their_owner_is_killed_even_if_stuck(tmp_path):
    script = (
        "from resource_envs import *; from offtrail.envs.simulators import SimulatorVectorEnv\n"
        "folder = sys.argv[1]; envs = SimulatorVectorEnv(lambda: Walk(folder, 'stall'), 2, 2); envs.reset()\n"
        "while True: envs.step([0, 0])"
    )
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], env=env, stderr=subprocess.PIPE) as owner:
        assert any(b"stalled" in line for line in owner.stderr)
        owner.kill()
        owner.communicate(timeout=60)
    assert_all_closed(tmp_path)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("threads", [1, 2])
def test_an_env_can_end_the_processes_that_it_starts(threads):
    with stop_requests(), closing(SimulatorVectorEnv(envs.Parent, 2, threads)) as vector:
        assert (vector.reset()[1]["endings"] == -signal.SIGTERM).all()


@pytest.mark.parametrize("stop", [SystemExit, KeyboardInterrupt])
def test_a_callback_that_leaves_the_program_saves_the_run(stop, tmp_path):
    def leave(row):
        if row["steps"] == 128:
            raise stop

    with pytest.raises(stop):
        run(envs.Walk, tmp_path, callback=leave)
    assert (saved_steps(tmp_path), RunFolder(tmp_path).read_summary()["status"]) == (128, "interrupted")


@pytest.mark.parametrize(
    ("fault", "stop", "settings"),
    [
        ("exit", SystemExit, {"bonus": "e3b", "ppo": {"memory": "lstm"}}),
        ("exit", SystemExit, {"agent": "dqn", "threads": 2, "overlap": True}),
        ("signalled", Interrupted, {}),
    ],
)
def test_an_env_that_stops_in_mid_step_leaves_a_run_that_resumes(fault, stop, settings, tmp_path):
    with pytest.raises(stop):
        run(partial(envs.Saved, fault=fault), tmp_path, **settings)
    assert (saved_steps(tmp_path), RunFolder(tmp_path).read_summary()["status"]) == (156, "interrupted")
    assert offtrail.resume(tmp_path, env=envs.Saved, progress=False).steps >= 256


@pytest.mark.parametrize(
    ("env", "options", "num_envs"),
    [("resource_envs:ResourceDevice-v0", {}, 1), (envs.Device, {"lazy": True}, 2)],
)
def test_an_env_that_allows_one_instance_in_a_process_trains_and_evaluates(env, options, num_envs, tmp_path):
    assert run(env, tmp_path, options, num_envs, log=EVALUATED).evaluation_episodes == 2
    assert envs.Device.holder is None


def test_an_env_that_cannot_open_often_enough_says_what_to_set_at_the_start(tmp_path):
    port, options = "resource_envs:ResourcePort-v0", {"lock": str(tmp_path / "lock")}
    with pytest.raises(InputError, match=r"busy.*task\.num_envs=1"):
        run(envs.Device, tmp_path / "run", num_envs=32)
    with pytest.raises(InputError, match=r"File exists.*log\.eval_episodes=0"):
        run(port, tmp_path / "run", options, 1, log=EVALUATED)
    assert not list(tmp_path.iterdir())
    assert offtrail.evaluate(run(port, tmp_path / "run", options, 1), 2, trust=True)["episodes"] == 2


def test_a_renderer_that_crashes_costs_only_its_frames(tmp_path):
    with pytest.warns(Notice, match="signal 9"):
        offtrail.search("resource_envs:ResourceCrashingRenderer-v0", out=tmp_path, steps=200, progress=False)
    assert (tmp_path / "best.gif").exists()


@pytest.mark.parametrize(("refusals", "patience"), [({2, 3}, 30), ({2}, 0)])
def test_a_run_goes_on_while_a_reader_holds_its_checkpoint(refusals, patience, tmp_path, monkeypatch):
    replace, calls = os.replace, []

    def as_on_windows(source, target):
        calls.extend([target] * str(target).endswith(".pt"))
        if str(target).endswith(".pt") and len(calls) in refusals:
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    monkeypatch.setattr(files, "_READER_SECONDS", patience)
    assert run(envs.Walk, tmp_path, log={"checkpoint_seconds": 0}).status == "finished"
    assert len(calls) > max(refusals)
    assert saved_steps(tmp_path) == 256
