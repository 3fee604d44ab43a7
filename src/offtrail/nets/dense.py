"""A stack of linear layers and ReLUs as one step of autograd, on the CPU's fastest matrix product."""

import functools
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import torch
from torch import nn

LARGE = 2**21  # multiplications from which oneDNN's set-up is repaid


def mlp(*sizes: int) -> nn.Sequential:
    """Linear layers of these sizes, the input's first, with ReLUs between them."""
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class Dense(nn.Sequential):
    """An `mlp` that takes batches [n, size] `through` its layers."""

    def __init__(self, *sizes: int) -> None:
        super().__init__(*mlp(*sizes))

    def forward(self, x: torch.Tensor, frozen: bool = False) -> torch.Tensor:  # type: ignore[override]
        """With `frozen`, gradients reach `x` alone."""
        return through(self, x, frozen)


def through(layers: Iterable[nn.Module], x: torch.Tensor, frozen: bool = False) -> torch.Tensor:
    """`x` through the linear ones of `layers`, with a ReLU between each two."""
    tensors: list[Any] = [tensor for layer in layers for tensor in layer._parameters.values()]
    if not torch.is_grad_enabled():
        return _layers(x, tensors)[-1]
    return _Stack.apply(x, *([tensor.detach() for tensor in tensors] if frozen else tensors))


def linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """`nn.functional.linear`, outside autograd."""
    (outputs, inputs), count = weight.shape, x.shape[0]
    # oneDNN compiles and keeps code for each shape, so batches of odd sizes, which vary, go without it.
    worthwhile = count * inputs * outputs >= LARGE and count % 32 == inputs % 32 == 0
    if worthwhile and x.is_cpu and x.dtype == torch.float32 and _prefers_onednn():
        return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")
    return nn.functional.linear(x, weight, bias)


@functools.cache
def _prefers_onednn() -> bool:
    """MKL, PyTorch's default, reaches only half of oneDNN's rate on AMD processors with AVX-512."""
    cpu: Any = getattr(torch.cpu, "get_capabilities", dict)()
    return (
        "AMD" in cpu.get("cpu_name", "")
        and cpu.get("avx512_f", False)
        and torch.backends.mkldnn.is_available()
    )


def _layers(x: torch.Tensor, tensors: Any) -> list[torch.Tensor]:
    """The input of each layer, and the output of the last."""
    values = [x]
    for i in range(0, len(tensors), 2):
        x = linear(x, tensors[i], tensors[i + 1])
        values.append(x.relu_() if i + 2 < len(tensors) else x)
    return values


class _Stack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, *tensors: torch.Tensor) -> torch.Tensor:
        *inputs, output = _layers(x, tensors)
        ctx.save_for_backward(*inputs, *tensors[::2])
        return output

    @staticmethod
    def backward(ctx: Any, grad: Any) -> tuple[torch.Tensor | None, ...]:
        saved, needed = ctx.saved_tensors, ctx.needs_input_grad
        depth = len(saved) // 2
        grads: list[torch.Tensor | None] = []
        for i in reversed(range(depth)):
            x, weight = saved[i], saved[depth + i]
            grads += [grad.sum(0), linear(grad.T, x.T)] if needed[1 + 2 * i] else [None, None]
            grad = linear(grad, weight.T) if i or needed[0] else None
            if i:
                grad = torch.ops.aten.threshold_backward.default(grad, x, 0)
        return grad, *reversed(grads)
