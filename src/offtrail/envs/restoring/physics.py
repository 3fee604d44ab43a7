"""The state of a MuJoCo simulation, whichever library has built it."""

import sys
from typing import Any

import numpy as np

from offtrail.envs.restoring.holders import Holder

# `mj_step` leaves these as they were before it integrated, and envs read them before their next step.
_POSES = "xpos", "xquat", "xipos", "site_xpos", "site_xmat", "geom_xpos", "sensordata"
_ASSETS = "mesh_", "tex_", "skin_", "bvh_", "oct_", "name_", "names_"  # large, and no reset changes them


def is_mujoco(value: Any, name: str) -> bool:
    return "mujoco" in sys.modules and isinstance(value, getattr(sys.modules["mujoco"], name))


def arrays_of(struct: Any) -> dict[str, np.ndarray]:
    """The arrays of a model or of its data, as views."""
    names = (name for name in dir(struct) if not name.startswith(("_", *_ASSETS)))
    found = ((name, getattr(struct, name)) for name in names)
    return {name: value for name, value in found if isinstance(value, np.ndarray) and value.size}


class Simulation(Holder):
    """An `MjData`. Write it after its model. Zeros in the state and poses that never move take a bit each."""

    def __init__(self, live: Any) -> None:
        self._mujoco, self._model = sys.modules["mujoco"], live.model
        self._kind = self._mujoco.mjtState.mjSTATE_INTEGRATION
        self._state = np.zeros(self._mujoco.mj_stateSize(self._model, self._kind))
        self._parts = [self._state, *(getattr(live, name).reshape(-1) for name in _POSES)]
        self._usual = np.concatenate(self._parts).view(np.int64)
        super().__init__(live)

    def read(self) -> tuple[bytes, bytes]:
        self._mujoco.mj_getState(self._model, self.live, self._state, self._kind)
        words = np.concatenate(self._parts).view(np.int64)
        unusual = words != self._usual
        return np.packbits(unusual).tobytes(), words[unusual].tobytes()

    def write(self, contents: tuple[bytes, bytes]) -> None:
        words = self._usual.copy()
        unusual = np.unpackbits(np.frombuffer(contents[0], np.uint8), count=len(words)).view(bool)
        words[unusual] = np.frombuffer(contents[1], np.int64)
        numbers, start = words.view(np.float64), 0
        self._mujoco.mj_setState(self._model, self.live, numbers[: len(self._state)], self._kind)
        self._mujoco.mj_forward(self._model, self.live)
        for part in self._parts:
            part[:] = numbers[start : start + len(part)]
            start += len(part)
        self._mujoco.mj_setState(self._model, self.live, self._state, self._kind)  # the solver's warm start
