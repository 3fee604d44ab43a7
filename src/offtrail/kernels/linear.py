"""A linear layer on the CPU's fastest matrix product. Its plain version is `nn.functional.linear`.

MKL, which PyTorch uses, reaches only half of oneDNN's rate on AMD processors with AVX-512. PyTorch has no
public call for oneDNN's product of ordinary tensors, so the private one is tried before it is used.
"""

import functools
from typing import Any

import torch
from torch import nn

from offtrail.kernels.dispatch import cpu_capabilities, has_bfloat16, runs_compiled

LARGE = 2**20  # multiplications from which oneDNN's set-up is repaid; four times as many with gradients
HALVED = 2**23  # ... and converting to bfloat16


def linear(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None, bfloat16: bool = False
) -> torch.Tensor:
    """x [n, inputs] times the transpose of weight [outputs, inputs], plus the bias.

    With `bfloat16`, a large product is taken in 16 bits on hardware that has them.
    """
    large = bfloat16 and not torch.compiler.is_compiling() and len(x) * weight.numel() >= HALVED
    if large and has_bfloat16(x.device):
        halves = (None if tensor is None else tensor.bfloat16() for tensor in (x, weight, bias))
        return nn.functional.linear(*halves).float()  # type: ignore[arg-type]
    if x.ndim == 2 and runs_compiled(x) and prefers_onednn() and x.dtype == weight.dtype == torch.float32:
        (outputs, inputs), count = weight.shape, x.shape[0]
        # oneDNN compiles and keeps code for each shape, so batches of odd sizes, which vary, go without it.
        training = torch.is_grad_enabled()
        if count * inputs * outputs >= LARGE * (4 if training else 1) and count % 32 == inputs % 32 == 0:
            return _Product.apply(x, weight, bias) if training else _onednn(x, weight, bias)
    return nn.functional.linear(x, weight, bias)


def _weight_gradient(grad: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """grad^T x. oneDNN copies a transposed left factor, so that is the narrower of the two."""
    return linear(grad.T, x.T) if grad.shape[1] <= x.shape[1] else linear(x.T, grad.T).T.contiguous()


@functools.cache
def prefers_onednn() -> bool:
    cpu = cpu_capabilities()
    if "AMD" not in str(cpu.get("cpu_name")) or not cpu.get("avx512_f"):
        return False
    try:
        ones = torch.ones(1, 2, dtype=torch.float32, device="cpu")
        return _onednn(ones, ones, None).item() == 2
    except (AttributeError, RuntimeError, TypeError):
        return False


def _onednn(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        ctx.save_for_backward(x, weight)
        return _onednn(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (x, weight), needed = ctx.saved_tensors, ctx.needs_input_grad
        return (
            linear(grad, weight.T) if needed[0] else None,
            _weight_gradient(grad, x) if needed[1] else None,
            grad.sum(0) if needed[2] else None,
        )
