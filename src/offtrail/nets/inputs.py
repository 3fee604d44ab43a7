"""From packed observations to what networks read: scaled or standardised tensors."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from offtrail.core.errors import InputError, choose
from offtrail.core.imports import FROM_PYTHON, import_object
from offtrail.core.numeric import Array, where
from offtrail.core.observations import ObservationCodec
from offtrail.core.parts import Part, picture_shape
from offtrail.core.statistics import Moments
from offtrail.kernels.pixels import byte_moments, standardise
from offtrail.nets.convolutions import CONVOLUTIONS

EncoderModel = str | Callable[[gym.Space[Any]], nn.Module]

ENCODER_MODELS = ("auto", "grid", "planes", "mlp", "sprites", *CONVOLUTIONS)
READ_BYTES = ("patches", "sprites")
NEAR = 0.3  # in the goals' units. Within it, the heading shrinks with the distance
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
    `patches` and `sprites` divide 8-bit pictures themselves, so unless standardised they stay bytes.

    `heading` is the first entries of an achieved and a desired goal among those of all parts, and their
    length. The direction and the logarithm of the distance between them then follow the parts.

    Attributes:
        models: For each part, the name of the network that reads it, or the user's function.
        use_views: Whether Boolean planes get the `planes` encoder. Among the models it counts as "grid".
        use_bfloat16: Whether the large layers that read them use 16 bits on hardware that has them.
        norms: The running moments of the standardised parts, by the part's index.
    """

    def __init__(
        self,
        codec: ObservationCodec,
        model: EncoderModel = "auto",
        norm: str = "none",
        *,
        bfloat16: bool = False,
        heading: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.codec, self.use_bfloat16 = codec, bfloat16
        model, norm = check_encoder(model), choose("obs_norm_type", norm, OBS_NORM_TYPES)
        if isinstance(model, str) and model not in ENCODER_MODELS:
            model = import_object(model, "encoder")
        self.use_views = model == "planes"
        if self.use_views and not any(part.boolean_planes for part in codec.parts):
            raise InputError(
                "The 'planes' encoder reads arrays of Booleans, or of the integers 0 and 1, but the "
                f"observation is {codec.space}. Declare its planes with the dtype bool, or use 'auto'."
            )
        model = "auto" if self.use_views else model
        self.models = [_model_for(part, model, codec) for part in codec.parts]
        self.norms, self._scalers = nn.ModuleDict(), nn.ModuleDict()
        for i, part in enumerate(codec.parts):
            if part.kind == "categories" or self.models[i] == "grid":
                continue
            if norm == "rms" or (norm == "auto" and part.normalise):
                self.norms[str(i)] = _RunningNorm(part)
            elif not (self.models[i] in READ_BYTES and part.kind == "picture" and part.dtype is np.uint8):
                self._scalers[str(i)] = _Scaler(part)
        self._numeric = [(int(key), module) for key, module in (*self.norms.items(), *self._scalers.items())]
        self._goals = [slice(first, first + heading[2]) for first in heading[:2]]
        self.heading_size = heading[2] + 1 if heading else 0

    @property
    def flat(self) -> bool:
        """Whether every part is a vector that an MLP reads, so that no encoder is needed."""
        return all(part.kind == "vector" for part in self.codec.parts) and all(
            m == "mlp" for m in self.models
        )

    def forward(self, rows: torch.Tensor) -> list[torch.Tensor]:
        return self.scale(self.codec.split(rows))

    def scale(self, parts: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """`forward` for parts that are already apart, each [n, *part.shape] of the part's dtype."""
        tensors = list(parts)
        for i, scaler in self._numeric:
            tensors[i] = scaler.forward(tensors[i])
        if self._goals:
            achieved, desired = (torch.cat(list(parts), 1)[:, entries].float() for entries in self._goals)
            distance = (desired - achieved).square().sum(1, keepdim=True).sqrt() + NEAR
            tensors += [2 * (desired - achieved) / distance, distance.log()]
        return tensors

    def update(self, rows: Array, mask: Array | None = None) -> None:
        """Take the rows [n, width], or those in `mask`, into the moments. Tensors stay on their device."""
        if self.norms and mask is not None and isinstance(rows, np.ndarray):
            rows, mask = rows[mask], None
        for key, norm in self.norms.items() if len(rows) else ():
            norm.update(self.codec.standard(rows, int(key)), mask)  # type: ignore[operator]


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

    def _set(self, mean: Array, scale: Array) -> None:
        dtype = torch.float64 if self.part.dtype is np.float64 else torch.float32
        with torch.inference_mode(False):
            self.mean, self.scale = (
                self._arranged(torch.as_tensor(values[None]).to(self.mean.device, dtype, copy=True))
                for values in (mean, scale)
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

    def update(self, samples: Array, mask: Array | None) -> None:
        on_host = isinstance(samples, np.ndarray)
        if on_host and samples.dtype == np.uint8:
            self.moments.merge(len(samples), *byte_moments(samples))
        else:
            # Pieces bound the float64 temporaries: on the host, to what fits the cache.
            step = max(1, (2**16 if on_host else 2**26) // math.prod(self.part.shape))
            for piece in (slice(start, start + step) for start in range(0, len(samples), step)):
                self.moments.update(samples[piece], None if mask is None else mask[piece])
        self._refresh()

    def _refresh(self) -> None:
        moments, square = self.moments, self.part.unit**2
        variance = moments.var + where(moments.count > 0, 1e-8 * square, square)
        self._set(moments.mean, 1 / variance**0.5)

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
        large = side >= CONVOLUTIONS["mnih"].smallest_side
        return "grid" if part.kind == "grid" else "mnih" if large else "espeholt"
    if model == "grid" and part.kind != "grid":
        raise InputError(
            f"The 'grid' encoder reads symbolic grids, not pictures like {part.space}. Use 'auto'."
        )
    if model == "sprites" and part.kind != "picture":
        raise InputError(f"The 'sprites' encoder reads pictures, not {part.space}. Use 'auto'.")
    if model in CONVOLUTIONS and side < CONVOLUTIONS[model].smallest_side:
        raise InputError(
            f"The {model!r} encoder needs a side of at least {CONVOLUTIONS[model].smallest_side}, but the "
            f"observation has the shape {part.given_shape}. Use 'auto' or 'espeholt'."
        )
    return model
