"""A run whose emulators step in worker processes, cut short by a crash and by a scheduler."""

import json
import signal

import psutil
import pytest
from runs import tiny_run

import offtrail
from offtrail.core.errors import RunError
from offtrail.core.signals import Interrupted
from offtrail.envs.simulators import SimulatorVectorEnv

pytest.importorskip("ale_py")


def kill_a_worker(workers):
    workers[1].process.kill()


def terminate_every_process(workers):
    for worker in workers:
        worker.process.terminate()
    signal.raise_signal(signal.SIGTERM)


@pytest.mark.parametrize(
    ("event", "error", "status", "saved"),
    [(kill_a_worker, RunError, "failed", 16), (terminate_every_process, Interrupted, "interrupted", 32)],
)
def test_the_run_ends_with_a_checkpoint_that_resumes(event, error, status, saved, tmp_path, monkeypatch):
    step, calls = SimulatorVectorEnv.step, []

    def disturbed(envs, actions):
        calls.append([worker.process.pid for worker in envs.workers])
        if len(calls) == 11:  # in the second rollout
            event(envs.workers)
        return step(envs, actions)

    monkeypatch.setattr(SimulatorVectorEnv, "step", disturbed)
    settings = {"task": {"num_envs": 2}, "ppo": {"rollout": 8}, "log": {"checkpoint_seconds": 0}}
    with pytest.raises(error, match=r"env 1 was ended by signal 9|saved at step 32"):
        tiny_run("ALE/Freeway-v5", tmp_path, bonus="none", threads=2, overlap=False, steps=48, **settings)
    assert json.loads((tmp_path / "summary.json").read_text())["status"] == status
    assert not any(map(psutil.pid_exists, calls[0]))
    calls[:] = [None] * 11
    assert offtrail.resume(tmp_path, progress=False).steps == 48
    assert 2 * (len(calls) - 11) == 48 - saved
