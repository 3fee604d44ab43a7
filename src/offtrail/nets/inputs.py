"""From packed observations to what networks read: scaled or standardised tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from offtrail.core.errors import InputError, choose
from offtrail.core.imports import FROM_PYTHON, import_object
from offtrail.core.observations import ObservationCodec
from offtrail.core.parts import Part, picture_shape
from offtrail.core.statistics import Moments
from offtrail.kernels.pixels import byte_moments, standardise
from offtrail.nets.convolutions import CONVOLUTIONS

EncoderModel = str | Callable[[gym.Space[Any]], nn.Module]

ENCODER_MODELS = ("auto", "grid", "mlp", *CONVOLUTIONS)
OBS_NORM_TYPES = ("auto", "none", "rms")


def check_encoder(model: Any, setting: str = "encoder") -> EncoderModel:
    """One of `ENCODER_MODELS` in its own spelling, a function, or `module:name`. Nothing is imported."""
    if callable(model) or (isinstance(model, str) and (":" in model or model.startswith(FROM_PYTHON))):
        return model
    return choose(setting, model, ENCODER_MODELS)


class Inputs(nn.Module):
    """uint8 rows [n, width] -> one tensor for each part of the observation. Encoders can share one.

    With "none", numbers are only divided by their part's `unit`: 255 for 8-bit pictures. With "rms" they
    become clip((s - mean) / sqrt(var + 1e-8), -5, 5), by the moments that `update` has seen. With "auto",
    each part's reading chooses. Categories, and grids under the `grid` encoder, always stay symbols.

    Attributes:
        models: For each part, the name of the network that reads it, or the user's function.
        norms: The running moments of the standardised parts, by the part's index.
    """

    def __init__(self, codec: ObservationCodec, model: EncoderModel = "auto", norm: str = "none") -> None:
        super().__init__()
        self.codec = codec
        model, norm = check_encoder(model), choose("obs_norm_type", norm, OBS_NORM_TYPES)
        if isinstance(model, str) and model not in ENCODER_MODELS:
            model = import_object(model, "encoder")
        self.models = [_model_for(part, model, codec) for part in codec.parts]
        self.norms, self._scalers = nn.ModuleDict(), nn.ModuleDict()
        for i, part in enumerate(codec.parts):
            if part.kind == "categories" or self.models[i] == "grid":
                continue
            if norm == "rms" or (norm == "auto" and part.normalise):
                self.norms[str(i)] = _RunningNorm(part)
            else:
                self._scalers[str(i)] = _Scaler(part)
        self._numeric = [(int(key), module) for key, module in (*self.norms.items(), *self._scalers.items())]
        self._dtypes = [getattr(torch, np.dtype(part.dtype).name) for part in codec.parts]

    @property
    def flat(self) -> bool:
        """Whether every part is a vector that an MLP reads, so that no encoder is needed."""
        return all(part.kind == "vector" for part in self.codec.parts) and all(
            m == "mlp" for m in self.models
        )

    def forward(self, rows: torch.Tensor) -> list[torch.Tensor]:
        return self.scale([self._part(rows, i) for i in range(len(self.models))])

    def scale(self, parts: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """`forward` for parts that are already apart, each [n, *part.shape] of the part's dtype."""
        tensors = list(parts)
        for i, scaler in self._numeric:
            tensors[i] = scaler.forward(tensors[i])
        return tensors

    def update(self, rows: np.ndarray) -> None:
        """Take the rows [n, width] into the moments, if there are any to keep."""
        if self.norms and len(rows):
            for key, norm in self.norms.items():
                norm.update(self.codec.standard(rows, int(key)))  # type: ignore[operator]

    def _part(self, rows: torch.Tensor, i: int) -> torch.Tensor:
        shape = self.codec.parts[i].shape
        if len(self.models) > 1:  # a fresh copy is aligned for its dtype
            rows = rows[:, self.codec.slices[i]].clone(memory_format=torch.contiguous_format)
        values = rows if self._dtypes[i] is torch.uint8 else rows.view(self._dtypes[i])
        return values if len(shape) == 1 else values.view(rows.shape[0], *shape)


class _Scaler(nn.Module):
    """One part as float32, divided by its unit. Planes have their channels first in shape, last in memory."""

    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(self, part: Part) -> None:
        super().__init__()
        self.part = part
        self._eight_bit = part.kind == "picture" and part.dtype is np.uint8
        self.register_buffer("mean", torch.zeros(()), persistent=False)
        self.register_buffer("scale", torch.zeros(()), persistent=False)
        self._set(np.zeros(part.shape), np.full(part.shape, 1 / part.unit))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self._eight_bit:
            return standardise(x, self.mean, self.scale)
        x = self._arranged(x).float()
        return x if self.part.unit == 1 else x / self.part.unit

    def _arranged(self, x: torch.Tensor) -> torch.Tensor:
        if self.part.kind == "vector":
            return x
        x = x.permute(0, 3, 1, 2) if self.part.kind == "grid" else x
        return x.contiguous(memory_format=torch.channels_last)

    def _set(self, mean: np.ndarray, scale: np.ndarray) -> None:
        dtype = np.float64 if self.part.dtype is np.float64 else np.float32
        with torch.inference_mode(False):
            self.mean, self.scale = (
                self._arranged(torch.from_numpy(array[None].astype(dtype))).to(self.mean.device)
                for array in (mean, scale)
            )


class _RunningNorm(_Scaler):
    """Standardises one part; a float64 one before it is rounded. The 1e-8 counts in the part's unit."""

    def __init__(self, part: Part) -> None:
        super().__init__(part)
        self.moments = Moments(part.shape)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self._eight_bit:
            return standardise(x, self.mean, self.scale)
        return (self._arranged(x) - self.mean).mul_(self.scale).clamp_(-5, 5).float()

    def update(self, samples: np.ndarray) -> None:
        if samples.dtype == np.uint8:
            self.moments.merge(len(samples), *byte_moments(samples))
        else:
            step = max(1, 2**18 // self.part.nbytes)  # bounds the float64 temporaries
            for start in range(0, len(samples), step):
                self.moments.update(samples[start : start + step])
        self._refresh()

    def _refresh(self) -> None:
        unit = self.part.unit
        variance = (
            self.moments.var + 1e-8 * unit**2 if self.moments.count else np.full(self.part.shape, unit**2)
        )
        self._set(self.moments.mean, 1 / np.sqrt(variance))

    def get_extra_state(self) -> dict[str, torch.Tensor]:
        return {name: torch.tensor(np.asarray(value)) for name, value in self.moments.state_dict().items()}

    def set_extra_state(self, state: dict[str, torch.Tensor]) -> None:
        self.moments.load_state_dict({**state, "count": float(state["count"])})
        self._refresh()


def has_plane(part: Part) -> bool:
    """Whether a convolution can read the part."""
    return part.kind in ("grid", "picture") or part.planar


def _model_for(part: Part, model: EncoderModel, codec: ObservationCodec) -> EncoderModel:
    """The chosen model reads the pictures and grids; small parts beside them keep their own layers."""
    if callable(model):
        return model if has_plane(part) or not any(map(has_plane, codec.parts)) else "mlp"
    if not has_plane(part) or (part.planar and model in ("auto", "grid")):
        return "mlp"
    side = min(picture_shape(part.given_shape)[1:])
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
