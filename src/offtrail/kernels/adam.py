"""One step of Adam, on gradients whose norm is clipped.

The public functions sort their tensors by device and dtype in each call, which doubles the time of a small
network's step. The fast version calls the same kernels by their private names, once these have been tried.
"""

import functools

import torch
from torch import nn
from torch.optim.adam import adam

Tensors = list[torch.Tensor]
State = tuple[Tensors, Tensors, Tensors]  # the means, the mean squares and the step counts
_USUAL = {"beta1": 0.9, "beta2": 0.999, "weight_decay": 0, "amsgrad": False, "maximize": False}


def plain_adam_step(
    weights: Tensors, grads: Tensors, state: State, lr: float, eps: float, limit: float | None
) -> None:
    """Update `weights` and `state` in place. `limit` is the largest norm of all the gradients together."""
    means, squares, steps = state
    scale = None if limit is None else excess(nn.utils.get_total_norm(grads), limit)
    adam(weights, grads, means, squares, [], steps, fused=True, grad_scale=scale, lr=lr, eps=eps, **_USUAL)  # type: ignore[arg-type]


def adam_step(
    weights: Tensors, grads: Tensors, state: State, lr: float, eps: float, limit: float | None
) -> None:
    step = _direct_step if _direct_works() else plain_adam_step
    step(weights, grads, state, lr, eps, limit)


def excess(norm: torch.Tensor, limit: float) -> torch.Tensor:
    """What gradients of this norm are divided by, to clip it."""
    return (norm / limit).clamp_(min=1).float()


def _direct_step(
    weights: Tensors, grads: Tensors, state: State, lr: float, eps: float, limit: float | None
) -> None:
    means, squares, steps = state
    scale = None
    if limit is not None:
        scale = excess(torch.linalg.vector_norm(torch.stack(torch._foreach_norm(grads))), limit)
    torch._foreach_add_(steps, 1)
    torch._fused_adam_(weights, grads, means, squares, [], steps, grad_scale=scale, lr=lr, eps=eps, **_USUAL)  # type: ignore[call-overload]


@functools.cache
def _direct_works() -> bool:
    """Adam's first step moves a weight by the learning rate, against its gradient."""
    weight, grad, mean, square, step = (torch.zeros((), dtype=torch.float32, device="cpu") for _ in range(5))
    try:
        _direct_step([weight], [grad + 2], ([mean], [square], [step]), 0.5, 1e-8, 1.0)
    except (AttributeError, RuntimeError, TypeError):
        return False
    return abs(weight.item() + 0.5) < 1e-4
