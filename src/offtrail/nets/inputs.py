"""From packed observations to what networks read: scaled, normalised tensors."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from offtrail.core.errors import InputError, choose
from offtrail.core.observations import ObservationCodec
from offtrail.core.parts import Part
from offtrail.core.statistics import Moments
from offtrail.nets.convolutions import CONVOLUTIONS
from offtrail.nets.pixels import byte_moments, standardised

EncoderModel = str | Callable[[gym.Space[Any]], nn.Module]

ENCODER_MODELS = ("auto", "grid", "mlp", *CONVOLUTIONS)
OBS_NORM_TYPES = ("none", "rms")
_DTYPES: dict[Any, torch.dtype] = {np.uint8: torch.uint8, np.int32: torch.int32, np.float32: torch.float32}


class Inputs(nn.Module):
    """uint8 rows [n, width] -> one tensor for each part of the observation. Encoders can share one.

    With "none", 8-bit pictures are divided by 255. With "rms", numbers become
    clip((s - mean) / sqrt(var + 1e-8), -5, 5), by the moments that `update` has seen. Categories,
    and grids under the `grid` encoder, stay symbols under both.

    Attributes:
        models: For each part, the name of the network that reads it, or the user's function.
    """

    def __init__(self, codec: ObservationCodec, model: EncoderModel = "auto", norm: str = "none") -> None:
        super().__init__()
        self.codec = codec
        model = model if callable(model) else choose("encoder", model, ENCODER_MODELS)
        self.models = [_model_for(part, model, codec) for part in codec.parts]
        rms = choose("obs_norm_type", norm, OBS_NORM_TYPES) == "rms"
        numeric = {
            str(i): part
            for i, (part, model) in enumerate(zip(codec.parts, self.models, strict=True))
            if part.kind != "categories" and model != "grid"
        }
        self.norms = nn.ModuleDict({key: _RunningNorm(part) for key, part in numeric.items() if rms})
        self._scalers = nn.ModuleDict({key: _Scaler(part) for key, part in numeric.items() if not rms})
        self._floats = {
            int(key): module.forward for key, module in (*self.norms.items(), *self._scalers.items())
        }

    def forward(self, rows: torch.Tensor) -> list[torch.Tensor]:
        tensors = [self._part(rows, i) for i in range(len(self.models))]
        for i, to_floats in self._floats.items():
            tensors[i] = to_floats(tensors[i])
        return tensors

    def update(self, rows: np.ndarray) -> None:
        """Take the rows [n, width] into the moments, if there are any to keep."""
        if self.norms and len(rows):
            arrays = self.codec.split(rows)
            for key, norm in self.norms.items():
                norm.update(arrays[int(key)])  # type: ignore[operator]

    def _part(self, rows: torch.Tensor, i: int) -> torch.Tensor:
        part = self.codec.parts[i]
        if len(self.codec.parts) > 1:  # a fresh copy is aligned for its dtype
            rows = rows[:, self.codec.slices[i]].clone(memory_format=torch.contiguous_format)
        values = rows.view(_DTYPES[part.dtype])
        return values if len(part.shape) == 1 else values.view(rows.shape[0], *part.shape)


class _Scaler(nn.Module):
    """One part as floats: channels first in shape and last in memory, and pictures in [0, 1]."""

    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(self, part: Part) -> None:
        super().__init__()
        self.part = part
        self._unit = 255.0 if part.kind == "picture" and part.dtype is np.uint8 else 1.0
        self.register_buffer("mean", torch.zeros(()), persistent=False)
        self.register_buffer("scale", torch.zeros(()), persistent=False)
        self._set(np.zeros(part.shape), np.full(part.shape, 1 / self._unit))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._standardised(x) if self._unit > 1 else self._arranged(x).float()

    def _standardised(self, x: torch.Tensor) -> torch.Tensor:
        if self._unit > 1 and not x.is_cuda:
            return standardised(x, self.mean, self.scale)
        return (self._arranged(x) - self.mean).mul_(self.scale).clamp_(-5, 5)

    def _arranged(self, x: torch.Tensor) -> torch.Tensor:
        if self.part.kind == "vector":
            return x
        x = x.permute(0, 3, 1, 2) if self.part.kind == "grid" else x
        return x.contiguous(memory_format=torch.channels_last)

    def _set(self, mean: np.ndarray, scale: np.ndarray) -> None:
        with torch.inference_mode(False):
            self.mean, self.scale = (
                self._arranged(torch.from_numpy(array[None].astype(np.float32))).to(self.mean.device)
                for array in (mean, scale)
            )


class _RunningNorm(_Scaler):
    """Standardises one part. As pictures count in [0, 1], 1e-8 means the same for any dtype."""

    def __init__(self, part: Part) -> None:
        super().__init__(part)
        self.moments = Moments(part.shape)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._standardised(x)

    def update(self, samples: np.ndarray) -> None:
        if samples.dtype == np.uint8:
            self.moments.merge(len(samples), *byte_moments(samples))
        else:
            step = max(1, 2**18 // self.part.nbytes)  # bounds the float64 temporaries
            for start in range(0, len(samples), step):
                self.moments.update(samples[start : start + step])
        self._refresh()

    def _refresh(self) -> None:
        variance = self.moments.var + 1e-8 * self._unit**2
        self._set(
            self.moments.mean, 1 / np.sqrt(variance if self.moments.count else variance * 0 + self._unit**2)
        )

    def get_extra_state(self) -> dict[str, torch.Tensor]:
        return {name: torch.tensor(np.asarray(value)) for name, value in self.moments.state_dict().items()}

    def set_extra_state(self, state: dict[str, torch.Tensor]) -> None:
        self.moments.load_state_dict({**state, "count": float(state["count"])})
        self._refresh()


def _model_for(part: Part, model: EncoderModel, codec: ObservationCodec) -> EncoderModel:
    """The chosen model reads the pictures and grids; small parts beside them keep their own layers."""
    planar = part.kind in ("grid", "picture")
    if callable(model):
        return model if planar or codec.kind in ("vector", "categories") else "mlp"
    if not planar:
        return "mlp"
    side = min(part.shape[1:] if part.kind == "picture" else part.shape[:2])
    if model == "auto":
        return "grid" if part.kind == "grid" else "mnih" if side >= CONVOLUTIONS["mnih"][0] else "espeholt"
    if model == "grid" and part.kind != "grid":
        raise InputError(
            f"The 'grid' encoder reads symbolic grids, not pictures like {part.space}. Use 'auto'."
        )
    if model in CONVOLUTIONS and side < CONVOLUTIONS[model][0]:
        raise InputError(
            f"The {model!r} encoder needs a side of at least {CONVOLUTIONS[model][0]}, but the observation "
            f"has the shape {part.given_shape}. Use 'auto' or 'espeholt'."
        )
    return model
