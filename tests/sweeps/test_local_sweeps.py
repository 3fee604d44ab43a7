"""Sweeps on one machine: scheduling with a stand-in trainer, then real runs."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import fake_trainer
import numpy as np
import psutil
import pytest
from runs import TINY, tiny_run, weights

from offtrail import InputError, RunError, reports
from offtrail.cli.sweep import sweep as command
from offtrail.core import cores as machine
from offtrail.core.signals import Interrupted
from offtrail.core.tables import merge
from offtrail.experiments import sweeps
from offtrail.experiments.folder import RunFolder
from offtrail.experiments.sweeps import local

ENV = "MiniGrid-Empty-5x5-v0"
SMALL = {key: TINY[key] for key in ("task", "log", "ppo")} | {"env": ENV, "bonus": "none"}


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Runs a sweep of stand-ins, and gives the runs that it started."""
    monkeypatch.setattr(local, "COMMAND", (sys.executable, "-S", fake_trainer.__file__))

    def run(workers=1, **settings):
        (tmp_path / "starts").write_text("")
        sweeps.run(sweeps.plan(merge(SMALL, settings)), tmp_path, workers=workers)
        return (tmp_path / "starts").read_text().split()

    return run


def test_running_again_does_only_what_is_new(sweep):
    assert sweep(seed=[0, 1], bonus=["none", "rnd"]) == ["none:0", "rnd:0", "none:1", "rnd:1"]
    assert sweep(seed=[1, 0], bonus=["rnd", "none"], log={"checkpoint_seconds": 5}) == []
    assert sweep(seed=[0, 1, 2], bonus="rnd") == ["rnd:2"]


@pytest.mark.parametrize("change", [{"steps": 77}, {"ppo": {"lr": 0.5}}, {"reward": {"beta": 2.0}}], ids=str)
def test_a_run_with_other_settings_is_not_taken_for_a_finished_one(sweep, tmp_path, change):
    sweep(bonus="rnd")
    assert sweep(bonus="rnd", **change) == ["rnd:0"]
    assert len(list(tmp_path.glob("*/summary.json"))) == 2


def test_a_folder_changed_since_is_reported_and_left_alone(sweep, tmp_path):
    sweep(steps=1234)
    (config,) = tmp_path.glob("*/config.toml")
    config.write_text(extended := config.read_text().replace("1234", "5678"))
    with pytest.raises(RunError, match="other settings"):
        sweep(steps=1234, seed=[0, 1])
    assert config.read_text() == extended
    assert (tmp_path / "starts").read_text().split() == ["none:1"]


def test_failures_are_shown_stop_nothing_and_are_tried_again(sweep, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        for seed, mishap in enumerate(["error", "killed", "silent"]):
            patch.setenv(f"FAKE_SEED_{seed}", mishap)
        with pytest.raises(RunError, match="3 of 4 runs failed"):
            sweep(seed=[0, 1, 2, 3])
    assert capsys.readouterr().out.splitlines()[1:] == [
        "[1/4] seed=0 FAILED: The env gave [red]NaN.",
        "[2/4] seed=1 FAILED: It was killed by signal 9, as when memory runs out.",
        "[3/4] seed=2 FAILED: It left with status 0 before it had finished.",
        "[4/4] seed=3: return 3  success -",
    ]
    assert sweep(seed=[0, 1, 2, 3]) == ["none:0", "none:1", "none:2"]


def test_runs_go_side_by_side_on_every_core(sweep, monkeypatch):
    monkeypatch.setattr("offtrail.experiments.sweeps.running.cores", lambda: 2)
    monkeypatch.setenv("FAKE_SEED_0", "waits")
    assert sorted(sweep(workers=None, seed=[0, 1])) == ["none:0", "none:1"]


def test_runs_share_the_gpus_evenly_and_get_no_allocator_setting_from_dask(sweep, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    sweep(workers=4, device="cuda", seed=[0, 1, 2, 3])
    seen = sorted(list(json.loads(path.read_text()).values()) for path in tmp_path.glob("*/variables.json"))
    assert seen == [["3", None], ["3", None], ["5", None], ["5", None]]


def test_a_container_quota_limits_the_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(machine, "CPU_QUOTA", tmp_path / "cpu.max")
    for text, cores in [("max 100000", 64), ("250000 100000", 3)]:
        machine.CPU_QUOTA.write_text(text)
        assert machine.cores() == cores


def test_a_run_folder_that_is_a_link_is_not_written(sweep, tmp_path, tmp_path_factory):
    (job,), outside = sweeps.plan(SMALL), tmp_path_factory.mktemp("outside")
    (tmp_path / job.name).symlink_to(outside)
    with pytest.raises(InputError, match="is a link"):
        sweep()
    assert not list(outside.iterdir())


def test_one_folder_takes_one_sweep_at_a_time(sweep, tmp_path):
    with RunFolder(tmp_path).writing(), pytest.raises(InputError, match="Another process"):
        sweep()


def test_a_dry_run_lists_the_runs_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command("q1", overrides=["bonus=rnd", "seed=7"], dry_run=True)
    first, _, total = capsys.readouterr().out.splitlines()
    assert first.split()[:3] == ["new", "reward.obs_norm_type=none", "seed=7"]
    assert total == "2 runs, of 20,000,000 steps in all."
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 2, "scheduler": "unused"}])
def test_bad_workers_are_refused(tmp_path, options):
    with pytest.raises(InputError, match="--workers"):
        sweeps.run(sweeps.plan(SMALL), tmp_path, **options)


def wait_for_a_row(folder):
    deadline = time.monotonic() + 300
    while not (folder / "metrics.jsonl").exists() or not (folder / "metrics.jsonl").stat().st_size:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_real_run_stopped_by_ctrl_c_ends_as_one_left_alone(tmp_path):
    settings = {"steps": 6000, "bonus": "count", "seed": 3}
    (job,) = jobs = sweeps.plan(merge(SMALL, settings))
    folder = tmp_path / job.name
    threading.Thread(target=lambda: (wait_for_a_row(folder), os.kill(os.getpid(), signal.SIGINT))).start()
    with pytest.raises(Interrupted, match="1 runs to do"):
        sweeps.run(jobs, tmp_path)
    assert RunFolder(folder).read_summary()["status"] == "interrupted"
    assert sweeps.run(jobs, tmp_path) == [folder]
    alone = tiny_run(ENV, tmp_path / "alone", **settings)
    np.testing.assert_array_equal(weights(folder), weights(alone.path))
    (run,), problems = reports.load_runs([folder])
    assert (run.status, problems, "bonus/count" in run.series) == ("finished", [], True)


def test_a_real_failure_in_the_users_env_is_named_in_the_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "fragile_env.py").write_text(
        "import gymnasium\nfrom gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Fragile(CartPoleEnv):\n    def step(self, action): raise KeyError('lever')\n"
        "gymnasium.register('Fragile-v0', Fragile)\n"
    )
    with pytest.raises(RunError, match="KeyError: 'lever'"):
        sweeps.run(sweeps.plan(SMALL | {"env": "fragile_env:Fragile-v0"}), "out")
    (run,), _ = reports.load_runs(["out"])
    assert (run.status, run.error) == ("failed", "KeyError: 'lever'")
    assert "Traceback" in (run.folder / "output.log").read_text()


def test_a_killed_sweep_leaves_no_process_behind(tmp_path):
    (tmp_path / "long.toml").write_text(f'env = "{ENV}"\nbonus = "none"\nsteps = "1B"\nlog.every = 1\n')
    (job,) = sweeps.plan(tmp_path / "long.toml")
    arguments = [sys.executable, "-c", "import offtrail.cli as c; c.main()", "sweep", "long.toml"]
    with subprocess.Popen(arguments, cwd=tmp_path) as parent:
        try:
            wait_for_a_row(folder := tmp_path / "runs" / "long" / job.name)
            (child,) = psutil.Process(parent.pid).children()
        finally:
            parent.kill()
    deadline = time.monotonic() + 60
    while RunFolder(folder).read_summary()["status"] == "running" and time.monotonic() < deadline:
        time.sleep(0.05)
    with suppress(psutil.NoSuchProcess):
        child.kill()
    assert RunFolder(folder).read_summary()["status"] == "interrupted"
