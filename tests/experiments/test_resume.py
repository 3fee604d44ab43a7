"""Runs that are extended, signalled, killed, or short of disk."""

import errno
import io
import resource
import signal
import time
from contextlib import redirect_stderr, redirect_stdout
from functools import partial

import numpy as np
import pytest
import tomli_w
from commands import call, spawn
from runs import TINY, tiny_run, weights
from toy_envs import Corridor, Counting

import offtrail
from offtrail.core.tables import merge
from offtrail.experiments.checkpoint import read_checkpoint
from offtrail.experiments.folder import RunFolder

GRID = "MiniGrid-Dynamic-Obstacles-5x5-v0"


def rows(folder):
    return [{k: v for k, v in row.items() if "seconds" not in k} for row in RunFolder(folder).read_metrics()]


def assert_same_run(one, other):
    np.testing.assert_array_equal(weights(one), weights(other))
    assert rows(one) == rows(other)


@pytest.mark.parametrize(
    "settings",
    [
        {"bonus": "noveld"},
        {"bonus": "e3b+rnd", "ppo": {"memory": "lstm", "value_heads": 2}},
        {"agent": "a2c", "bonus": "ngu"},
        {"agent": "dqn", "bonus": "count+ride", "dqn": {"prioritised": True, "priority_beta": 1}},
        {"agent": "dqn", "dqn": {"repeat": 3}, "log": {"eval_episodes": 4, "eval_max_length": 20}},
    ],
    ids=str,
)
def test_an_extended_run_equals_one_that_was_long_from_the_start(tmp_path, settings):
    tiny_run(GRID, tmp_path / "long", steps=640, **settings)
    tiny_run(GRID, tmp_path / "short", steps=384, **settings)
    assert offtrail.resume(tmp_path / "short", 640, progress=False).steps == 640
    assert_same_run(tmp_path / "long", tmp_path / "short")
    assert RunFolder(tmp_path / "short").read_config()["steps"] == 640


def test_where_envs_cannot_be_saved_episodes_restart_and_replay_is_kept(tmp_path):
    env = partial(Corridor, continuous=True)
    tiny_run(env, tmp_path, agent="sac", bonus="e3b", steps=128)
    before, learned = read_checkpoint(tmp_path / "checkpoint.pt")["loop"], weights(tmp_path)
    offtrail.resume(tmp_path, env=env, progress=False)
    np.testing.assert_array_equal(weights(tmp_path), learned)
    offtrail.resume(tmp_path, 256, env=env, progress=False)
    after = read_checkpoint(tmp_path / "checkpoint.pt")["loop"]["buffer"]
    assert after["added"] == 256
    np.testing.assert_array_equal(after["columns"]["actions"][:128], before["buffer"]["columns"]["actions"])
    assert after["links"][124:128].tolist() == [-1] * 4


def wait_for_rows(process, folder, count):
    deadline = time.monotonic() + 300
    while not (folder / "metrics.jsonl").exists() or len(rows(folder)) < count:
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_run_that_is_killed_signalled_and_short_of_disk_ends_as_one_left_alone(tmp_path):
    settings = merge(TINY, {"env": GRID, "steps": 10**7, "log": {"checkpoint_seconds": 0}})  # mostly writing
    (tmp_path / "config.toml").write_text(tomli_w.dumps(settings))
    folder = tmp_path / "run"
    process = spawn("train", "--config", tmp_path / "config.toml", "--out", folder)
    try:
        for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT):
            wait_for_rows(process, folder, len(rows(folder)) + 3 if folder.exists() else 3)
            with pytest.raises(offtrail.InputError, match="Another process"), RunFolder(folder).writing():
                pass
            process.send_signal(number)
            complaint = process.communicate(timeout=300)[1]
            offtrail.load(folder)
            if number != signal.SIGKILL:
                assert process.returncode == 128 + number
                assert "offtrail resume" in complaint
                assert "Traceback" not in complaint
                saved = read_checkpoint(folder / "checkpoint.pt")["loop"]["collector"]["steps"]
                assert saved == rows(folder)[-1]["steps"]
            if number != signal.SIGINT:
                process = spawn("resume", folder)
    finally:
        process.kill()

    whole = (folder / "checkpoint.pt").read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with redirect_stderr(complaint := io.StringIO()), redirect_stdout(io.StringIO()):
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) // 2, limits[1]))
        try:
            status = call("resume", folder)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, "Cannot write" in complaint.getvalue()) == (1, True)
    assert (folder / "checkpoint.pt").read_bytes() == whole

    with (folder / "metrics.jsonl").open("a") as file:
        file.write('{"steps": 99')
    steps = rows(folder)[-1]["steps"] + 128
    assert call("resume", folder, "--steps", steps) == 0
    assert_same_run(folder, tiny_run(GRID, tmp_path / "alone", steps=steps).path)


def test_a_run_that_died_before_its_first_checkpoint_starts_again(tmp_path, monkeypatch):
    def full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("torch.save", full)
        with pytest.raises(offtrail.RunError, match="No space left"):
            tiny_run(GRID, tmp_path / "run")
    assert_same_run(
        offtrail.resume(tmp_path / "run", progress=False).path, tiny_run(GRID, tmp_path / "alone").path
    )


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_a_nan_stops_the_run_and_the_last_good_checkpoint_stays(tmp_path, agent):
    with pytest.raises(offtrail.RunError, match=r"step 160: observations holds a NaN .* env 0"):
        tiny_run(partial(Counting, nan_after=40), tmp_path, agent=agent, log={"checkpoint_seconds": 0})
    assert read_checkpoint(tmp_path / "checkpoint.pt")["loop"]["collector"]["steps"] == 128
    assert np.isfinite(weights(tmp_path)).all()
    assert RunFolder(tmp_path).read_summary()["status"] == "failed"


def test_a_run_cannot_be_shortened_below_its_steps(tmp_path):
    tiny_run(GRID, tmp_path)
    with pytest.raises(offtrail.InputError, match="already has 256 steps"):
        offtrail.resume(tmp_path, 100)
