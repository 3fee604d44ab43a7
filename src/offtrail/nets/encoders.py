"""Encoders: one branch for each part of the observation, then a linear map to the features."""

import math
from collections.abc import Sequence

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from offtrail.core.errors import InputError
from offtrail.core.parts import Part
from offtrail.nets.convolutions import CONVOLUTIONS
from offtrail.nets.init import orthogonal
from offtrail.nets.inputs import EncoderModel, Inputs
from offtrail.nets.symbols import GridLinear


class Encoder(nn.Module):
    """The output of `inputs` -> [n, features], ending in a linear layer.

    Vectors and categories pass through one layer of `hidden` units and a ReLU first. A user's
    module keeps its own initial weights, and gets float tensors with the channels first.
    """

    def __init__(
        self,
        inputs: Inputs,
        features: int,
        *,
        weight_init: str = "orthogonal",
        hidden: int = 256,
    ) -> None:
        super().__init__()
        branches: list[nn.Module] = []
        total = 0
        for part, model in zip(inputs.codec.parts, inputs.models, strict=True):
            if model == "grid":
                branches.append(GridLinear(part.shape, features, weight_init))
                continue
            branch, width = _branch(part, model, hidden)
            ours = weight_init == "orthogonal" and not callable(model)
            branches.append(orthogonal(branch) if ours else branch)
            total += width
        self.branches = nn.ModuleList(branches)
        self._grids = [model == "grid" for model in inputs.models]
        if total:
            self.linear = nn.Linear(total, features)
            if weight_init == "orthogonal":
                orthogonal(self.linear)

    def forward(self, parts: Sequence[torch.Tensor]) -> torch.Tensor:
        terms: list[torch.Tensor] = []  # a grid's branch holds its own share of the last layer
        others: list[torch.Tensor] = []
        for branch, part, is_grid in zip(self.branches, parts, self._grids, strict=True):
            (terms if is_grid else others).append(branch(part))
        if others:
            terms.append(self.linear(others[0] if len(others) == 1 else torch.cat(others, 1)))
        return sum(terms[1:], terms[0])


class _CategorySum(nn.Module):
    """A linear layer on one-hot codes, without building them."""

    offsets: torch.Tensor

    def __init__(self, sizes: np.ndarray, hidden: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(int(sizes.sum()), hidden) / math.sqrt(len(sizes)))
        self.register_buffer("offsets", torch.as_tensor(np.cumsum(sizes) - sizes), persistent=False)

    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        return nn.functional.embedding(codes + self.offsets, self.table).sum(1)


class _Floats(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.float().contiguous()


def _branch(part: Part, model: EncoderModel, hidden: int) -> tuple[nn.Module, int]:
    """The network for one part, and the width of its output."""
    shape = (part.shape[2], *part.shape[:2]) if part.kind == "grid" else part.shape
    branch: nn.Module
    if callable(model):
        module = model(gym.spaces.Box(-np.inf, np.inf, shape, np.float32))
        if not isinstance(module, nn.Module):
            raise InputError(
                f"encoder_model must return a torch.nn.Module, but gave {type(module).__name__}."
            )
        branch = nn.Sequential(_Floats(), module, nn.Flatten())
    elif part.kind == "categories":
        return nn.Sequential(_CategorySum(np.ravel(part.sizes), hidden), nn.ReLU()), hidden
    elif model == "mlp":
        flatten = [nn.Flatten()] if len(shape) > 1 else []
        return nn.Sequential(*flatten, nn.Linear(math.prod(shape), hidden), nn.ReLU()), hidden
    else:
        branch = CONVOLUTIONS[model][1](shape[0]).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    with torch.no_grad():
        width = branch.eval()(torch.zeros(2, *shape)).shape[1]
    return branch.train(), width
