"""Muon (Jordan et al. 2024): momentum for a weight matrix, with every singular value brought near 1."""

import functools

import torch

MOMENTUM = 0.9
STEP = 0.6  # the root mean square of an update, in learning rates
_QUINTIC = 3.4445, -4.775, 2.0315


def descend(weight: torch.Tensor, grad: torch.Tensor, momentum: torch.Tensor, lr: float) -> None:
    """One step in place, with Nesterov's momentum. A convolution's rows are its output channels."""
    ahead = grad.lerp(momentum.lerp_(grad, 1 - MOMENTUM), MOMENTUM)
    matrix = ahead.flatten(0, 1) if ahead.ndim == 3 else ahead.flatten(1)  # a grid layer's outputs come last
    weight.add_(orthogonalised(matrix).reshape(weight.shape), alpha=-lr * STEP * max(matrix.shape) ** 0.5)


def orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    """About U V^T for the matrix U S V^T, by five Newton-Schulz steps."""
    x = (matrix / (matrix.norm() + 1e-7)).to(_precision(matrix.device))
    tall = x.shape[0] > x.shape[1]
    x = x.T if tall else x
    a, b, c = _QUINTIC
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.T if tall else x).to(matrix.dtype)


@functools.cache
def _precision(device: torch.device) -> torch.dtype:
    """The iteration is rough anyway, so it uses 16 bits where the hardware has them."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32
