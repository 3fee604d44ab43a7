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
    if _may_have_children():
        import psutil

        with suppress(psutil.Error):
            cpu += sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return np.array([cpu, time.monotonic()])


def _may_have_children() -> bool:
    """One system call, where listing them reads every process of the machine."""
    try:
        if hasattr(os, "waitid"):
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def versions() -> dict[str, str]:
    """Of Python, the core packages, and the simulators in use."""
    found = {"python": platform.python_version()}
    for name in (*PACKAGES, *(name for module, name in SIMULATORS.items() if module in sys.modules)):
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found
