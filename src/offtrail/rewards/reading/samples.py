"""Reading what users pass as `samples`: every check is made here, before any state changes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from offtrail.core.actions import ActionCodec
from offtrail.core.arrays import as_array, check_all, check_shape, map_leaves
from offtrail.core.errors import InputError
from offtrail.core.observations import ObservationCodec
from offtrail.core.spaces import Spaces
from offtrail.core.transitions import Step

FIELDS = Step._fields[:-1]


class Reader:
    """Packs the samples of one pair of spaces."""

    def __init__(self, spaces: Spaces) -> None:
        self.observations = ObservationCodec(spaces.observation_space, spaces.symbolic)
        self.actions = ActionCodec(spaces.action_space)

    def pack(self, samples: Any, axes: tuple[str, ...] = ("time", "env")) -> Step:
        """A `Transitions`, or a mapping with its field names, whose leading axes are `axes`."""
        if hasattr(samples, "keys"):
            given = {name: samples[name] for name in Step._fields if name in samples.keys()}  # noqa: SIM118
        else:
            given = {name: getattr(samples, name) for name in Step._fields if hasattr(samples, name)}
        if missing := [name for name in FIELDS if given.get(name) is None]:
            raise InputError(
                f"samples lacks {', '.join(missing)}. Give a Transitions, or a dict of {', '.join(FIELDS)}."
            )
        lead = as_array(given["rewards"], "rewards").shape
        if len(lead) != len(axes) or 0 in lead:
            raise InputError(f"rewards should have the shape ({', '.join(axes)}), neither 0, but has {lead}.")
        valid = np.ones(lead, bool) if given.get("valid") is None else _flags(given["valid"], lead, "valid")
        try:
            return self._pack(given, valid)
        except InputError:
            if valid.all():
                raise
        # Filler rows may hold anything, so only a fault in another row counts.
        if not valid.any():
            rows = np.zeros((*lead, self.observations.width), np.uint8)
            actions: np.ndarray = np.zeros((*lead, self.actions.width), self.actions.dtype)
            return Step(rows, actions, np.zeros(lead), valid, valid, rows, valid)
        return self._pack(map_leaves(lambda leaf: _refill(leaf, valid), given), valid)

    def _pack(self, given: Mapping[str, Any], valid: np.ndarray) -> Step:
        lead = valid.shape
        rewards = as_array(given["rewards"], "rewards").astype(np.float64)
        check_all(np.isfinite(rewards), lead, "rewards", "a NaN or infinite value")
        return Step(
            self.observations.pack(given["observations"], lead),
            self.actions.pack(given["actions"], lead),
            rewards,
            _flags(given["terminateds"], lead, "terminateds"),
            _flags(given["truncateds"], lead, "truncateds"),
            self.observations.pack(given["next_observations"], lead, "next_observations"),
            valid,
        )


def _flags(value: Any, lead: tuple[int, ...], name: str) -> np.ndarray:
    array = as_array(value, name)
    check_shape(array, lead, name)
    if array.dtype != bool:
        check_all((array == 0) | (array == 1), lead, name, "a value that is neither true nor false")
    return array.astype(bool)


def _refill(value: Any, valid: np.ndarray) -> Any:
    """A copy whose filler rows repeat the first real row."""
    try:
        array = as_array(value, "").copy()
        array[~valid] = array[valid][0]
    except (InputError, IndexError):  # text, or a fault that packing will name
        return value
    return array
