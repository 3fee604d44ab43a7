"""Simulators in worker processes: the same results, no hang, and no process left behind."""

import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
from faulty_simulator import EXIT, FINE, RAISE, SEGFAULT, FaultyEnv
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from offtrail.core.errors import InputError, RunError
from offtrail.envs import find_task
from offtrail.envs.simulators import SimulatorVectorEnv


def started(threads):
    envs = SimulatorVectorEnv(FaultyEnv, 3, threads)
    envs.reset(seed=0)
    return envs


@pytest.mark.parametrize("threads", [1, 2])
def test_steps_match_gymnasiums_vector_env_through_ctrl_c_and_sigterm(threads):
    envs, reference = started(threads), SyncVectorEnv([FaultyEnv] * 3, autoreset_mode=AutoresetMode.SAME_STEP)
    assert data_equivalence(envs.reset(seed=4), reference.reset(seed=4), exact=True)
    for worker in envs.workers:
        worker.process.send_signal(signal.SIGINT)
        worker.process.send_signal(signal.SIGTERM)
    for _ in range(20):
        assert data_equivalence(envs.step([FINE] * 3), reference.step(np.array([FINE] * 3)), exact=True)
    assert envs.state_dict() is None
    envs.close()
    assert [worker.process.poll() for worker in envs.workers] == [0, 0] * (threads > 1)


@pytest.mark.parametrize(
    ("fault", "words"),
    [(RAISE, "ZeroDivisionError: the physics blew up"), (SEGFAULT, "signal 11"), (EXIT, "status 3")],
)
def test_a_crash_is_an_error_that_names_it(fault, words):
    envs = started(2)
    with pytest.raises(RunError, match=f"(?s)envs 1 to 2.*{words}"):
        envs.step([FINE, FINE, fault])
    assert all(worker.process.poll() is not None for worker in envs.workers)
    assert envs.state_dict() is None  # so a checkpoint can still be written
    with pytest.raises(RunError, match="closed"):
        envs.step([FINE] * 3)


def test_workers_die_with_their_owner_even_if_stuck():
    script = (
        "from faulty_simulator import *; from offtrail.envs.simulators import SimulatorVectorEnv\n"
        "envs = SimulatorVectorEnv(FaultyEnv, 2, 2); envs.reset(); envs.step([STALL, FINE])"
    )
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", script], env=env, stderr=subprocess.PIPE) as owner:
        assert any(b"stalled" in line for line in owner.stderr)
        assert len(psutil.Process(owner.pid).children()) == 2
        owner.kill()
        owner.communicate(timeout=30)  # returns once the workers, which share its stderr, are gone


@pytest.mark.parametrize(
    ("actions", "words"), [([0, 0], "shape"), ([0, -1, 0], "0 to 4"), ([0.5] * 3, "integers")]
)
def test_bad_actions_are_refused_and_break_nothing(actions, words):
    envs = started(1)
    with pytest.raises(InputError, match=words):
        envs.step(actions)
    assert envs.step([FINE] * 3)[0].shape == (3, 2)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("ALE/Freeway-v5", "ale_py", "atari"),
        ("Procgen/MazeEasy-v0", "envpool", "procgen"),
        ("SuperMarioBros-1-1-v3", "stable_retro", "mario"),
        ("SuperMarioBros-1-1-v3", "gym_super_mario_bros", "mario"),
        ("AntMaze_UMaze-v5", "gymnasium_robotics", "robotics"),
        ("ViZDoom/MyWayHome-v0", "vizdoom", "vizdoom"),
    ],
)
def test_a_missing_extra_gives_the_install_command(name, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf'pip install "\.\[{extra}\]"'):
        find_task(name)
