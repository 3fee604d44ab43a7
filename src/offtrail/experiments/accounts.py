"""What a run costs, and the packages that it runs on."""

import os
import platform
import sys
import time
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

import numpy as np

PACKAGES = ("offtrail", "torch", "numpy", "numba", "gymnasium")
SIMULATORS = {
    "offtrail.envs.grid": "minigrid",
    "ale_py": "ale-py",
    "envpool": "envpool",
    "gym_super_mario_bros": "gym-super-mario-bros",
    "gymnasium_robotics": "gymnasium-robotics",
    "mujoco": "mujoco",
}


def clocks() -> np.ndarray:
    """CPU seconds, those of env processes included, and wall seconds."""
    times = os.times()
    cpu = time.process_time() + times.children_user + times.children_system
    if {"multiprocessing.process", "offtrail.envs.workers"} & sys.modules.keys():
        import psutil

        with suppress(psutil.Error):
            cpu += sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return np.array([cpu, time.monotonic()])


def versions() -> dict[str, str]:
    """Of Python, the core packages, and the simulators in use."""
    found = {"python": platform.python_version()}
    for name in (*PACKAGES, *(name for module, name in SIMULATORS.items() if module in sys.modules)):
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found
