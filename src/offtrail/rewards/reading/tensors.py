"""Packing and unpacking tensors where they are. The bytes are those of the codecs, and no value is read."""

from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import torch

from offtrail.core.actions import ActionCodec
from offtrail.core.arrays import as_array, check_shape, map_leaves
from offtrail.core.errors import InputError
from offtrail.core.numeric import Array, is_tensor, like, placed
from offtrail.core.observations import ObservationCodec
from offtrail.core.parts import Part
from offtrail.rewards.faults import Fault


class TensorPacker:
    """Packs the fields of one batch. Wrong shapes raise at once, and wrong values gather in `faults`."""

    def __init__(self, lead: tuple[int, ...], device: torch.device) -> None:
        self.lead, self.device = lead, device
        self.faults: list[Fault] = []

    def observations(self, codec: ObservationCodec, value: Any, name: str) -> torch.Tensor:
        blocks = []
        for part in codec.parts:
            label = name + part.label
            try:
                leaf = reduce(getitem, part.path, value)
            except (KeyError, IndexError, TypeError):
                raise InputError(
                    f"{label} is missing: give a dict or tuple of tensors, shaped like the space."
                ) from None
            x = self._part(part, self._tensor(leaf, label, part.given_shape, part.given_shape or (1,)), label)
            if part.axes:
                x = x.permute(*range(len(self.lead)), *(len(self.lead) + axis for axis in part.axes))
            blocks.append(x.reshape(-1).contiguous().view(torch.uint8).view(*self.lead, part.nbytes))
        return blocks[0] if len(blocks) == 1 else torch.cat(blocks, -1)

    def actions(self, codec: ActionCodec, value: Any) -> torch.Tensor:
        x = self._tensor(value, "actions", codec.shape, (codec.width,)).reshape(*self.lead, codec.width)
        if codec.continuous:
            return self._floats(x, torch.float32, "actions")
        return self._categories(x, np.ravel(getattr(codec.space, "start", 0)), codec.sizes, "actions")

    def rewards(self, value: Any) -> torch.Tensor:
        return self._floats(self._tensor(value, "rewards"), torch.float64, "rewards")

    def flags(self, value: Any, name: str) -> torch.Tensor:
        if (x := self._tensor(value, name)).dtype != torch.bool:
            self._expect((x == 0) | (x == 1), name, "a value that is neither true nor false")
        return x.bool()

    def _tensor(self, value: Any, name: str, shape: tuple[int, ...] = (), also: Any = None) -> torch.Tensor:
        x = placed(value.detach() if isinstance(value, torch.Tensor) else as_array(value, name), self.device)
        if also is None or x.shape != self.lead + also:
            check_shape(np.broadcast_to(0, tuple(x.shape)), self.lead + shape, name)
        return x.reshape(self.lead + shape)

    def _part(self, part: Part, x: torch.Tensor, name: str) -> torch.Tensor:
        dtype = getattr(torch, np.dtype(part.dtype).name)
        if dtype.is_floating_point:
            return self._floats(x, dtype, name)
        if x.dtype == dtype == torch.uint8 and (part.kind == "picture" or not np.any(part.start)):
            return x
        if part.kind != "picture":
            return self._categories(x, part.start, part.sizes, name).to(dtype)
        scaled = self._floats(x, torch.float32, name) * part.levels
        rounded = scaled.round().clamp(0, 255)
        if part.integer:
            self._expect(rounded == scaled, name, "a fraction or a value outside its space")
        return rounded.to(dtype)

    def _floats(self, x: torch.Tensor, dtype: torch.dtype, name: str) -> torch.Tensor:
        x = x.to(dtype) + 0.0  # which turns -0.0 into 0.0
        self._expect(x.isfinite(), name, "a NaN or infinite value")
        return x

    def _categories(self, x: torch.Tensor, start: Any, sizes: Any, name: str) -> torch.Tensor:
        whole = x.long()
        shifted = whole - like(np.asarray(start, np.int64), x) if np.any(start) else whole
        good = (shifted >= 0) & (
            shifted < (np.max(sizes).item() if np.ptp(sizes) == 0 else like(np.asarray(sizes), x))
        )
        self._expect(
            good & (whole == x) if x.is_floating_point() else good, name, "a NaN or a value outside its space"
        )
        return shifted

    def _expect(self, good: torch.Tensor, name: str, what: str) -> None:
        self.faults.append(Fault(name, what, ~good.reshape(*self.lead, -1).all(-1)))


def unpack_observations(codec: ObservationCodec, rows: Array) -> Any:
    """`codec.unpack`, also for a tensor of rows [..., width]. The result may share their memory."""
    if not is_tensor(rows):
        return codec.unpack(rows)
    leaves = []
    for part, x in zip(codec.parts, codec.split(rows.reshape(-1, codec.width)), strict=True):
        axes = part.axes or tuple(range(len(part.given_shape)))
        x = x.reshape(len(x), *(part.given_shape[axis] for axis in axes))
        x = x.permute(0, *(1 + np.argsort(axes)).tolist()).reshape(*rows.shape[:-1], *part.given_shape)
        if part.kind == "categories" or np.any(part.start):
            x = x.long() + like(np.asarray(part.start, np.int64), x)
        leaves.append(x if part.levels == 1 else x / part.levels)
    return map_leaves(lambda _: leaves.pop(0), codec.unpack(np.zeros((1, codec.width), np.uint8)))


def unpack_actions(codec: ActionCodec, rows: Array) -> Array:
    """`codec.unpack`, also for a tensor of rows [..., width]."""
    if not is_tensor(rows):
        return codec.unpack(rows)
    space: Any = codec.space
    if codec.continuous:
        rows = rows.clamp(
            *(like(bound.ravel().astype(np.float32), rows) for bound in (space.low, space.high))
        )
        rows = rows if space.dtype.kind == "f" else rows.round()
    else:
        rows = rows + like(np.ravel(getattr(space, "start", 0)), rows)
    return rows.reshape(*rows.shape[:-1], *codec.shape).to(getattr(torch, space.dtype.name))
