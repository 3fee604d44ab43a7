"""Muon (Jordan et al. 2024): momentum for a weight matrix, with every singular value brought near 1."""

import torch

from offtrail.kernels.dispatch import has_bfloat16

MOMENTUM = 0.9
STEP = 0.6  # the root mean square of an update, in learning rates
# Each a s + b s^3 + c s^5 is the nearest to 1 on the range that the one before leaves, with 2% to spare
# for rounding. Together they take [0.01, 1] into [0.71, 1.29].
QUINTICS = (7.9424, -22.2873, 15.8239), (3.5875, -2.5845, 0.4893), (2.6604, -1.9134, 0.4194)


def descend(weight: torch.Tensor, grad: torch.Tensor, momentum: torch.Tensor, lr: float) -> None:
    """One step in place, with Nesterov's momentum. A convolution's rows are its output channels."""
    ahead = grad.lerp(momentum.lerp_(grad, 1 - MOMENTUM), MOMENTUM)
    matrix = ahead.flatten(0, 1) if ahead.ndim == 3 else ahead.flatten(1)  # a grid layer's outputs come last
    weight.add_(orthogonalised(matrix).reshape(weight.shape), alpha=-lr * STEP * max(matrix.shape) ** 0.5)


def orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    """About U V^T for the matrix U S V^T, by three Newton-Schulz steps."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.bfloat16() if has_bfloat16(matrix.device) else matrix  # the iteration is rough anyway
    for step, (a, b, c) in enumerate(QUINTICS):
        gram = x.T @ x if tall else x @ x.T
        if not step:  # the 4-norm of the singular values bounds the largest more closely than their 2-norm
            bound = torch.linalg.vector_norm(gram, dtype=torch.float64).clamp_(min=1e-30)
            gram, x = gram.div_(bound), x * bound.rsqrt()
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.addmm(x, x, factor, beta=a) if tall else torch.addmm(x, factor, x, beta=a)
    return x.to(matrix.dtype)
