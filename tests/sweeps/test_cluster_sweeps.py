"""A real Dask scheduler and two workers, all on 127.0.0.1."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from runs import TINY, tiny_run, weights

from offtrail import InputError, RunError
from offtrail.core.signals import Interrupted
from offtrail.experiments import sweeps
from offtrail.experiments.folder import RunFolder
from offtrail.experiments.sweeps import cluster

pytest.importorskip("distributed")

ENV = "gated_env:Gated-v0"
SMALL = {key: TINY[key] for key in ("task", "log", "ppo")} | {"env": ENV, "bonus": "none", "steps": 5000}
# Dask serves health checks over HTTP even without a dashboard, by default on every interface.
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
WORKER = ["--no-nanny", "--nthreads", "1", "--local-directory", "."]


def eventually(look):
    deadline = time.monotonic() + 300
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@pytest.fixture
def dask(tmp_path):
    """Starts `dask VERB` in a folder of its own, and ends it after the test."""
    processes = []

    def start(name, verb, *options):
        (tmp_path / name).mkdir()
        command = [sys.executable, "-m", f"distributed.cli.dask_{verb}", *options, *LOOPBACK]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        processes.append(subprocess.Popen(command, cwd=tmp_path / name, env=env))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def start_scheduler(dask, tmp_path):
    process = dask("scheduler", "scheduler", "--port", "0", "--scheduler-file", "address.json")
    file = tmp_path / "scheduler" / "address.json"
    return process, json.loads(eventually(lambda: file.exists() and file.read_text()))["address"]


def test_a_worker_killed_in_mid_run_loses_no_run(dask, tmp_path):
    _, address = start_scheduler(dask, tmp_path)
    workers = {name: dask(name, "worker", address, *WORKER) for name in ("worker-a", "worker-b")}
    gate, out = tmp_path / "gate", tmp_path / "out"
    gated = {"seed": 2, "task": SMALL["task"] | {"options": {"gate": str(gate)}}}
    jobs = sweeps.plan(SMALL | {"seed": [0, 1]}) + sweeps.plan(SMALL | gated)

    # The first run is half done at home, and has to go on from there.
    half = tiny_run(ENV, out / jobs[0].name, bonus="none", steps=2048)
    RunFolder(half).write_config(jobs[0].table)
    RunFolder(half).write_summary(half.summary | {"status": "interrupted"})
    first_rows = RunFolder(half).read_metrics()

    with ThreadPoolExecutor(1) as pool:
        sweeping = pool.submit(sweeps.run, jobs, out, scheduler=address)
        eventually(lambda: sweeping.done() or (gate.exists() and "finished" in [j.state(out) for j in jobs]))
        assert not sweeping.done(), sweeping.result()
        ((victim, scratch),) = eventually(lambda: folders_of(jobs[2], tmp_path, workers))
        safe = {
            path: path.read_bytes() for path in out.glob("*/summary.json") if b"finished" in path.read_bytes()
        }
        workers[victim].kill()
        folders = sweeping.result(timeout=300)

    assert RunFolder(scratch).read_metrics()
    assert RunFolder(scratch).read_summary()["status"] != "finished"
    assert safe
    assert all(path.read_bytes() == text for path, text in safe.items())
    assert [job.state(out) for job in jobs] == ["finished"] * 3
    assert RunFolder(folders[0]).read_metrics()[: len(first_rows)] == first_rows
    (job,) = (job for job in jobs if job.name == scratch.name)
    alone = tiny_run(ENV, tmp_path / "alone", bonus="none", steps=5000, seed=job.seed)
    np.testing.assert_array_equal(weights(out / job.name), weights(alone.path))


def folders_of(job, tmp_path, workers):
    """The workers that hold a run, each with its folder there. `os.walk` passes over folders that vanish."""
    found = ((name, Path(folder)) for name in workers for folder, *_ in os.walk(tmp_path / name))
    return [(name, folder) for name, folder in found if folder.name == job.name]


def test_ctrl_c_brings_the_running_job_home(dask, tmp_path):
    _, address = start_scheduler(dask, tmp_path)
    dask("worker", "worker", address, *WORKER)
    jobs = sweeps.plan(SMALL | {"steps": "1B", "seed": [0, 1]})

    def interrupt():
        eventually(lambda: list((tmp_path / "worker").rglob("summary.json")))
        os.kill(os.getpid(), signal.SIGINT)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(interrupt)
        with pytest.raises(Interrupted, match="2 runs to do"):
            sweeps.run(jobs, tmp_path / "out", scheduler=address)
    (checkpoint,) = tmp_path.glob("out/*/checkpoint.pt")
    assert RunFolder(checkpoint.parent).read_summary()["status"] == "interrupted"


def test_losing_the_scheduler_is_an_error_and_no_hang(dask, tmp_path, capsys):
    scheduler, address = start_scheduler(dask, tmp_path)
    with ThreadPoolExecutor(1) as pool:
        sweeping = pool.submit(sweeps.run, sweeps.plan(SMALL), tmp_path / "out", scheduler=address)
        # `readouterr` empties the buffer, and would lose a line that the other thread prints meanwhile.
        eventually(lambda: sweeping.done() or "has no worker" in sys.stdout.getvalue())
        scheduler.kill()
        with pytest.raises(RunError, match="Lost the scheduler"):
            sweeping.result(timeout=120)


def test_a_scheduler_that_is_not_there_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, and not listening
        with pytest.raises(InputError, match="Cannot reach a Dask scheduler"):
            sweeps.run(sweeps.plan(SMALL), tmp_path, scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")
