"""Finding the legal actions that an env reports."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from offtrail.core.actions import ActionCodec
from offtrail.core.observations import ObservationCodec

KEY = "action_mask"


class MaskReader:
    """Reads action masks, Boolean [env, action features], from a Dict observation or from `info`.

    Both use the key "action_mask". Where there is no mask, and for continuous actions, the result is None.
    """

    def __init__(self, observations: ObservationCodec, actions: ActionCodec) -> None:
        self._observations, self._actions = observations, actions
        self._parts = [i for i, part in enumerate(observations.parts) if KEY in part.path]

    def read(self, rows: np.ndarray, info: Mapping[str, Any]) -> np.ndarray | None:
        """The masks of packed observations [env, width] and a vector env's info."""
        if self._actions.continuous:
            return None
        if self._parts:
            leaves = [self._observations.leaf(rows, i).reshape(len(rows), -1) for i in self._parts]
            return self._actions.pack_masks(np.concatenate(leaves, 1), f"observation[{KEY!r}]")
        if KEY not in info:
            return None
        values, given, name = info[KEY], info.get(f"_{KEY}"), f"info[{KEY!r}]"
        if given is None or given.all():
            return self._actions.pack_masks(values, name, len(rows))
        masks = np.ones((len(rows), self._actions.features), bool)  # an env that gives none allows all
        masks[given] = self._actions.pack_masks(values[given], name)
        return masks

    def is_missing(self, info: Mapping[str, Any], envs: np.ndarray) -> bool:
        """Whether a vector env gave no mask for one of these `envs`."""
        return not self._parts and bool((envs & ~np.asarray(info.get(f"_{KEY}", KEY in info))).any())


def ask_for_masks(envs: Any) -> Any:
    """A function that calls `action_masks()` on a vector env or on the envs inside it; None without one.

    offtrail's own vector env needs none, as it puts the result into `info`.
    """
    while envs is not None:
        if callable(method := getattr(envs, "action_masks", None)):
            return method
        if isinstance(envs, SyncVectorEnv | AsyncVectorEnv):
            found = all(envs.call("has_wrapper_attr", "action_masks"))
            return partial(envs.call, "action_masks") if found else None
        envs = getattr(envs, "env", None)
    return None
