"""Reading what users pass as `samples`: every check is made here, before any state changes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from offtrail.core.actions import ActionCodec
from offtrail.core.arrays import as_array, check_all, check_shape, map_leaves
from offtrail.core.errors import InputError
from offtrail.core.observations import ObservationCodec
from offtrail.core.spaces import Spaces
from offtrail.core.transitions import Step, Transitions
from offtrail.rewards.faults import Fault
from offtrail.rewards.reading.tensors import TensorPacker, unpack_actions, unpack_observations

FIELDS = Step._fields[:-1]
Fields = dict[str, Any]


class Reader:
    """Packs the samples of one pair of spaces. They are a `Transitions`, or a mapping like one."""

    def __init__(self, spaces: Spaces) -> None:
        self.observations = ObservationCodec.of(spaces)
        self.actions = ActionCodec(spaces.action_space)

    def read(
        self, samples: Any, device: torch.device | None, axes: tuple[str, ...] = ("time", "env")
    ) -> tuple[Step, list[Fault]]:
        """The samples packed where they are, for a reward whose batches are on `device` or on the host."""
        given = _fields(samples)
        return (
            self._pack_tensors(given, axes)
            if stays(given["rewards"], device)
            else (self.pack(given, axes), [])
        )

    def pack(self, samples: Any, axes: tuple[str, ...] = ("time", "env")) -> Step:
        """The samples packed on the host. Their leading axes are `axes`."""
        given = _fields(samples)
        lead = _lead(as_array(given["rewards"], "rewards"), axes)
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

    def unpack(self, packed: Step) -> Transitions:
        """Packed arrays or tensors in the spaces' own form. They may share memory."""
        before, after = (
            unpack_observations(self.observations, rows)
            for rows in (packed.observations, packed.next_observations)
        )
        return Transitions(
            before, unpack_actions(self.actions, packed.actions), *packed[2:5], after, packed.valid
        )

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

    def _pack_tensors(self, given: Fields, axes: tuple[str, ...]) -> tuple[Step, list[Fault]]:
        """Rows with a fault become filler rows, and those hold zeros."""
        packer = TensorPacker(_lead(given["rewards"], axes), given["rewards"].device)
        if given.get("valid") is None:
            valid = torch.ones(packer.lead, dtype=torch.bool, device=packer.device)
        else:
            valid = packer.flags(given["valid"], "valid")
        fields = (
            packer.observations(self.observations, given["observations"], "observations"),
            packer.actions(self.actions, given["actions"]),
            packer.rewards(given["rewards"]),
            packer.flags(given["terminateds"], "terminateds"),
            packer.flags(given["truncateds"], "truncateds"),
            packer.observations(self.observations, given["next_observations"], "next_observations"),
        )
        bad = torch.stack([fault.bad for fault in packer.faults]) & valid
        filler = ~valid | bad.any(0)
        cleaned = (x.masked_fill(filler if x.ndim == len(axes) else filler[..., None], 0) for x in fields)
        return Step._make([*cleaned, ~filler]), [
            f._replace(bad=b) for f, b in zip(packer.faults, bad, strict=True)
        ]


def stays(value: Any, device: torch.device | None) -> bool:
    """Whether `value` is a tensor that is to be read where it is, and not through NumPy."""
    return isinstance(value, torch.Tensor) and (not value.is_cpu or value.device == device)


def _fields(samples: Any) -> Fields:
    if hasattr(samples, "keys"):
        given = {name: samples[name] for name in Step._fields if name in samples.keys()}  # noqa: SIM118
    else:
        given = {name: getattr(samples, name, None) for name in Step._fields}
    if missing := [name for name in FIELDS if given.get(name) is None]:
        raise InputError(
            f"samples lacks {', '.join(missing)}. Give a Transitions, or a dict of {', '.join(FIELDS)}."
        )
    return given


def _lead(rewards: Any, axes: tuple[str, ...]) -> tuple[int, ...]:
    if len(lead := tuple(rewards.shape)) != len(axes) or 0 in lead:
        raise InputError(f"rewards should have the shape ({', '.join(axes)}), neither 0, but has {lead}.")
    return lead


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
