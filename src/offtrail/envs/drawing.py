"""Drawing an env on a machine without a screen."""

import ctypes.util
import os
import sys
import warnings
from typing import Any

from offtrail.core.errors import InputError


def render(env: Any) -> Any:
    """The env's frame. MuJoCo is first told how to draw, as its second failure to do so aborts Python."""
    inner = env.unwrapped
    if "mujoco" in sys.modules and _lacks_screen():
        if ctypes.util.find_library("OSMesa"):
            os.environ["MUJOCO_GL"] = "osmesa"
        elif any("mujoco" in type(part).__module__ for part in (inner, *vars(inner).values())):
            raise no_osmesa()
    return env.render()


def check_mujoco_can_draw() -> None:
    if _lacks_screen() and not ctypes.util.find_library("OSMesa"):
        raise no_osmesa()


def no_osmesa() -> InputError:
    return InputError(
        "Drawing this task without a screen needs the system library OSMesa. "
        "On Debian or Ubuntu, run: sudo apt-get install libosmesa6"
    )


def _lacks_screen() -> bool:
    """Whether MuJoCo would draw through a window, and cannot open one."""
    if sys.platform != "linux" or os.environ.get("MUJOCO_GL", "glfw") != "glfw":
        return False
    import glfw  # MuJoCo depends on it

    with warnings.catch_warnings(action="ignore"):
        return not glfw.init()
