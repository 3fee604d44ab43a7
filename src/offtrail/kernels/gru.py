"""A GRU step whose gates take one compiled pass. Its plain version, `nn.GRUCell`, takes a dozen."""

from typing import Any

import numpy as np
import torch
from torch import nn

from offtrail.kernels.compiling import callee, compiled
from offtrail.kernels.dispatch import runs_compiled
from offtrail.kernels.linear import linear, weight_gradient

_F = np.float32
_FAST = {"contract", "arcp", "nsz"}
_TOP = np.array([1, 1 / 7, 4 / 855, 1 / 20349, 1 / 6409935, 1 / 13749310575], _F)
_BOTTOM = np.array([1, 10 / 21, 4 / 133, 8 / 14535, 1 / 305235, 2 / 416645775], _F)


def gru_step(cell: nn.GRUCell, x: torch.Tensor, h: torch.Tensor) -> torch.Tensor:
    """The next hidden state [n, size]."""
    if not runs_compiled(x) or x.ndim != 2 or not x.dtype == h.dtype == cell.weight_ih.dtype == torch.float32:
        return nn.GRUCell.forward(cell, x, h)
    tensors = x, h.contiguous(), cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh
    return _Step.apply(*tensors) if torch.is_grad_enabled() else _Step.forward(None, *tensors)


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: torch.Tensor) -> torch.Tensor:
        x, h, weight_x, weight_h, bias_x, bias_h = tensors
        from_x, from_h = linear(x, weight_x), linear(h, weight_h)
        out = _forward(*(tensor.numpy(force=True) for tensor in (from_x, from_h, bias_x, bias_h, h)))
        if ctx is not None:
            ctx.save_for_backward(x, h, weight_x, weight_h, from_x, from_h)
        return torch.from_numpy(out)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, h, weight_x, weight_h, gates, from_h = ctx.saved_tensors
        arrays = (tensor.numpy(force=True) for tensor in (grad.contiguous(), gates, from_h, h))
        by_x, by_h, by_bias_x, by_bias_h = map(torch.from_numpy, _backward(*arrays))
        by_state = None
        if ctx.needs_input_grad[1]:
            by_state = torch.addmm(grad * gates[:, h.shape[1] : 2 * h.shape[1]], by_h, weight_h)
        return (
            linear(by_x, weight_x.T),
            by_state,
            weight_gradient(by_x, x),
            weight_gradient(by_h, h),
            by_bias_x,
            by_bias_h,
        )


@callee(forceinline=True, fastmath=_FAST, error_model="numpy")
def _tanh(x: Any) -> Any:
    """Lambert's continued fraction, to within 1e-6. Unlike a call to the C library, it is vectorised."""
    x = _F(7.45) if x > _F(7.45) else _F(-7.45) if x < _F(-7.45) else x  # a NaN stays one
    square, top, bottom = x * x, _F(0), _F(0)
    for power in range(5, -1, -1):
        top, bottom = top * square + _TOP[power], bottom * square + _BOTTOM[power]
    return x * top / bottom


@compiled(fastmath=_FAST, error_model="numpy")
def _forward(
    from_x: np.ndarray, from_h: np.ndarray, bias_x: np.ndarray, bias_h: np.ndarray, h: np.ndarray
) -> np.ndarray:
    """The next state. It leaves the gates r, z and n in `from_x`, and adds n's bias to `from_h`."""
    size = np.uint64(h.shape[1])  # unsigned indices need no wrapping
    out = np.empty(h.shape, _F)
    for i in range(len(h)):
        for j in range(size + size):
            total = from_x[i, j] + from_h[i, j] + bias_x[j] + bias_h[j]
            from_x[i, j] = _F(0.5) + _F(0.5) * _tanh(_F(0.5) * total)
        for j in range(size + size, size + size + size):
            from_h[i, j] += bias_h[j]
        for j in range(size):
            k = j + size + size
            out[i, j] = _tanh(from_x[i, k] + bias_x[k] + from_x[i, j] * from_h[i, k])
        for j in range(size):
            from_x[i, j + size + size] = out[i, j]
        for j in range(size):
            out[i, j] += from_x[i, j + size] * (h[i, j] - out[i, j])
    return out


@compiled(fastmath=_FAST)
def _backward(
    grad: np.ndarray, gates: np.ndarray, from_h: np.ndarray, h: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The gradients of the two products and of the two biases."""
    size = np.uint64(h.shape[1])
    by_x, by_h = np.empty(gates.shape, _F), np.empty(gates.shape, _F)
    by_bias_x, by_bias_h = np.zeros(gates.shape[1], _F), np.zeros(gates.shape[1], _F)
    for i in range(len(h)):
        for j in range(size):
            z, n = gates[i, j + size], gates[i, j + size + size]
            by_x[i, j + size + size] = grad[i, j] * (_F(1) - z) * (_F(1) - n * n)
        for j in range(size):
            z, n = gates[i, j + size], gates[i, j + size + size]
            by_x[i, j + size] = grad[i, j] * (h[i, j] - n) * z * (_F(1) - z)
        for j in range(size):
            by_h[i, j + size + size] = by_x[i, j + size + size] * gates[i, j]
        for j in range(size):
            by_x[i, j] = by_h[i, j + size + size] * from_h[i, j + size + size] * (_F(1) - gates[i, j])
        for j in range(size + size):
            by_h[i, j] = by_x[i, j]
        for j in range(gates.shape[1]):
            by_bias_x[j] += by_x[i, j]
            by_bias_h[j] += by_h[i, j]
    return by_x, by_h, by_bias_x, by_bias_h
