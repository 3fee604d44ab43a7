"""Any observation as one row of bytes, so that storing, indexing and hashing are written once."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from offtrail.core.arrays import as_array, check_shape
from offtrail.core.errors import InputError
from offtrail.core.numeric import Array, namespace
from offtrail.core.parts import Part, Path, Reading
from offtrail.core.readings import parts_of, values_of
from offtrail.core.spaces import Spaces, map_space


class ObservationCodec:
    """Packs the observations of a space into uint8 rows of `width` bytes.

    Attributes:
        parts: The leaves of the space, in order.
        slices: Where each part lies in a row.
        kind: "picture" or "grid" if any part is one, else "vector" if any is, else "categories".
        discrete: Whether exact repeats are to be expected: no part is a picture or holds floats.
    """

    def __init__(
        self, space: gym.Space[Any], symbolic: bool | None = None, readings: Sequence[Reading] | None = None
    ) -> None:
        self.space = space
        self.parts = parts_of(space, symbolic, readings)
        if not self.parts:
            raise InputError(f"The observation space {space} holds no numbers to learn from.")
        ends = np.cumsum([part.nbytes for part in self.parts]).tolist()
        self.slices = [slice(end - part.nbytes, end) for part, end in zip(self.parts, ends, strict=True)]
        self.width: int = ends[-1]
        kinds = {part.kind for part in self.parts}
        self.kind: str = next(kind for kind in ("picture", "grid", "vector", "categories") if kind in kinds)
        self.discrete = self.kind != "picture" and all(part.integer for part in self.parts)

    @classmethod
    def of(cls, spaces: Spaces) -> "ObservationCodec":
        return cls(spaces.observation_space, spaces.symbolic, spaces.readings)

    @property
    def readings(self) -> list[Reading]:
        """How each part is read, as plain data. A codec that is given them reads alike, or is refused."""
        return [part.reading | values_of(part) for part in self.parts]

    def pack(self, observations: Any, lead: tuple[int, ...], name: str = "observations") -> np.ndarray:
        """Observations with the leading shape `lead`, checked, as uint8 [*lead, width].

        The rows may share memory with the input: copy them to keep them, and never write to them.
        """
        blocks = []
        for part in self.parts:
            label = name + part.label
            array = as_array(_leaf(observations, part.path, label) if part.path else observations, label)
            if array.shape != lead + part.given_shape:
                if not part.given_shape and array.shape == (*lead, 1):
                    array = array[..., 0]
                check_shape(array, lead + part.given_shape, label)
            standard = part.standardise(array, lead, label)
            blocks.append(standard.reshape(-1).view(np.uint8).reshape(*lead, part.nbytes))
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=-1)

    def split(self, rows: Array) -> list[Array]:
        """Each part of the rows in its standard form, [..., *part.shape]."""
        return [self.standard(rows, i) for i in range(len(self.parts))]

    def standard(self, rows: Array, i: int) -> Array:
        """Part i of the rows, an array or a tensor, in its standard form."""
        part, alone = self.parts[i], len(self.parts) == 1
        if isinstance(rows, np.ndarray):
            rows = rows if alone else rows[..., self.slices[i]]
            values: Array = np.ascontiguousarray(rows).view(part.dtype)
        else:
            torch = namespace(rows)
            if not alone:  # a fresh copy is aligned for its dtype
                rows = rows[..., self.slices[i]].clone(memory_format=torch.contiguous_format)
            values = rows if part.dtype is np.uint8 else rows.view(getattr(torch, part.dtype.__name__))
        return values if len(part.shape) == 1 else values.reshape(*values.shape[:-1], *part.shape)

    def leaf(self, rows: np.ndarray, i: int) -> np.ndarray:
        """Part i of the rows, as the env gave it."""
        return self.parts[i].restore(self.standard(rows, i), rows.shape[:-1])

    def whole(self, rows: np.ndarray) -> bool:
        """Whether the rows hold only whole numbers, as one-hot floats do."""
        return all(array.dtype.kind != "f" or (array == np.rint(array)).all() for array in self.split(rows))

    def unpack(self, rows: np.ndarray) -> Any:
        """The rows as observations of the space again, without any text that it had."""
        leaves = {part.path: self.leaf(rows, i) for i, part in enumerate(self.parts)}
        return map_space(lambda path, _: leaves.get(path), self.space)

    def matches(self, other: "ObservationCodec") -> bool:
        """Whether both give rows of one form, as a picture does in either channel order."""
        return [_form(part) for part in self.parts] == [_form(part) for part in other.parts]


def _form(part: Part) -> tuple[Any, ...]:
    return part.path, part.kind, part.shape, part.dtype, np.asarray(part.sizes).tolist()


def _leaf(observations: Any, path: Path, label: str) -> Any:
    for key in path:
        places = range(len(observations)) if isinstance(observations, tuple | list) else ()
        if key not in (observations.keys() if hasattr(observations, "keys") else places):
            raise InputError(f"{label} is missing: give a dict or tuple of arrays, shaped like the space.")
        observations = observations[key]
    return observations
