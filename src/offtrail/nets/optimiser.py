"""One optimiser step: gradients, clipping and the update."""

from collections.abc import Iterable
from itertools import compress
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import nn
from torch.optim.adam import adam

from offtrail.nets import muon

# Once glibc has freed such a block, it keeps as much, and does not map the activations anew in each step.
KEPT_HEAP = 2**24
_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "weight_decay": 0, "amsgrad": False, "maximize": False}


class Optimiser:
    """Fused Adam, or RMSProp in TensorFlow's form, with optional clipping of the gradient's norm.

    It is no `torch.optim.Optimizer`, because building one imports PyTorch's compiler, which takes over a
    second. Its state follows the parameters to whichever device they move.

    Those of the parameters that are also in `matrices` take Muon's steps, whose size needs no clipping.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        lr: float,
        *,
        eps: float = 1e-8,
        max_grad_norm: float | None = None,
        kind: Literal["adam", "rmsprop"] = "adam",
        matrices: Iterable[nn.Parameter] = (),
    ) -> None:
        self.lr, self.eps, self.max_grad_norm, self.kind = lr, eps, max_grad_norm, kind
        np.empty(KEPT_HEAP, np.uint8)
        self._parameters = [parameter for parameter in parameters if parameter.requires_grad]
        chosen = set(matrices)
        self._matrices = [i for i, parameter in enumerate(self._parameters) if parameter in chosen]
        fill = torch.zeros_like if kind == "adam" else torch.ones_like
        self._state = {
            "means": [torch.zeros_like(parameter) for parameter in self._parameters],
            "squares": [fill(parameter) for parameter in self._parameters],
            "steps": [parameter.new_zeros((), dtype=torch.float32) for parameter in self._parameters],
        }

    def minimise(self, loss: torch.Tensor) -> None:
        """Take one step down `loss`. Only this optimiser's parameters get gradients."""
        loss.backward(inputs=self._parameters)
        self.step()

    @torch.no_grad()
    def step(self) -> None:
        """Apply the gradients gathered so far, and clear them."""
        if self._state["steps"][0].device != self._parameters[0].device:
            self.to(self._parameters[0].device)
        for i in self._matrices:
            if (matrix := self._parameters[i]).grad is not None:
                muon.descend(matrix, matrix.grad, self._state["means"][i], self.lr)
                matrix.grad = None
        columns: Any = self._parameters, [each.grad for each in self._parameters], *self._state.values()
        if not all(used := [grad is not None for grad in columns[1]]):
            columns = [list(compress(column, used)) for column in columns]
        parameters, grads, means, squares, steps = columns
        excess = None  # what the gradients are divided by
        if self.max_grad_norm is not None and grads:
            flat = torch.cat([grad.ravel() for grad in grads])
            excess = torch.linalg.vector_norm(flat).div_(self.max_grad_norm).clamp_(min=1).float()
        if self.kind == "adam":
            options: Any = {"lr": self.lr, "eps": self.eps, "grad_scale": excess} | _ADAM
            adam(parameters, grads, means, squares, [], steps, fused=True, **options)
        else:
            for parameter, grad, square in zip(parameters, grads, squares, strict=True):
                grad = grad if excess is None else grad / excess
                square.mul_(0.99).addcmul_(grad, grad, value=0.01)
                parameter.addcdiv_(grad, square.add(self.eps).sqrt_(), value=-self.lr)
        for parameter in parameters:
            parameter.grad = None

    def to(self, device: torch.device) -> Self:
        """Move the state now, which spares the next step its waits for a GPU."""
        self._state = {name: [t.to(device) for t in tensors] for name, tensors in self._state.items()}
        return self

    def state_dict(self) -> dict[str, list[torch.Tensor]]:
        return {name: [tensor.clone() for tensor in tensors] for name, tensors in self._state.items()}

    def load_state_dict(self, state: dict[str, list[torch.Tensor]]) -> None:
        """A state may lack the last parameters, which then keep their moments."""
        for name, tensors in self._state.items():
            for tensor, saved in zip(tensors[: len(state[name])], state[name], strict=True):
                tensor.copy_(saved)
