"""The small networks of the off-policy agents, which take a gradient step for every few env steps."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from offtrail.kernels import layers
from offtrail.kernels.dispatch import runs_compiled
from offtrail.nets.dense import mlp

LARGEST_COMPILED = 2**18  # weights of one layer. Beyond, PyTorch's threads and blocking pay
LAST_LAYER_SCALE = 0.01

Tensor = torch.Tensor


class Perceptron(nn.Sequential):
    """An `mlp` for batches [n, size], whose outputs start near 0.

    On a CPU it goes round autograd, which would take two thirds of the time of a step.
    """

    def __init__(self, *sizes: int, layer_norm: bool = False, bfloat16: bool = False) -> None:
        super().__init__(*mlp(*sizes, layer_norm=layer_norm))
        self._tensors, self._halved = list(self.parameters()), bfloat16
        self._group = 4 if layer_norm else 2  # the tensors of one hidden layer
        self._small = max(map(torch.numel, self._tensors)) <= LARGEST_COMPILED
        self._views: tuple[int, list[np.ndarray]] = (0, [])
        for tensor in self._tensors[-2:]:
            tensor.data.mul_(LAST_LAYER_SCALE)

    def infer(self, x: Tensor) -> Tensor:
        """The outputs, with no gradient."""
        if not (self._small and runs_compiled(x)):
            with torch.no_grad():
                return self(x)
        return torch.from_numpy(self._forward(_array(x))[0])

    def vjp(self, x: Tensor, frozen: bool = False) -> tuple[Tensor, Callable[[Tensor], Tensor | None]]:
        """The outputs, and a function that takes a loss's gradient with respect to them.

        That function sets the gradients of the weights, unless they are `frozen`. It returns the gradient
        with respect to `x` if they are, or if `x` requires one.
        """
        trained, to_x = [] if frozen else self._tensors, frozen or x.requires_grad
        if self._small and runs_compiled(x):
            outputs, tape = self._forward(_array(x))
            return torch.from_numpy(outputs), lambda grad: self._backward(_array(grad), tape, trained, to_x)
        with torch.enable_grad():
            y = self(x := x.detach().requires_grad_(to_x))

        def pull_back(grad: Tensor) -> Tensor | None:
            y.backward(grad, inputs=[*trained, *[x] * to_x])
            return x.grad

        return y.detach(), pull_back

    def _arrays(self) -> list[np.ndarray]:
        """Views of the weights, made anew once the network has been copied or moved."""
        if self._views[0] != (place := self._tensors[0].data_ptr()):
            self._views = place, [tensor.detach().numpy() for tensor in self._tensors]
        return self._views[1]

    def _forward(self, x: np.ndarray) -> tuple[np.ndarray, list[tuple[np.ndarray, ...]]]:
        """The outputs, and for each linear layer its input with what the LayerNorm before it computed."""
        arrays = self._arrays()
        tape: list[tuple[np.ndarray, ...]] = [(x,)]
        for i in range(0, len(arrays) - 2, self._group):
            z = layers.affine(tape[-1][0], arrays[i], arrays[i + 1], self._group == 2, self._halved)
            if self._group == 4:
                y, factors = layers.normalised_relu(z, arrays[i + 2], arrays[i + 3])
                tape.append((y, z, factors))
            else:
                tape.append((z,))
        return layers.affine(tape[-1][0], arrays[-2], arrays[-1], False, False), tape

    def _backward(
        self, grad: np.ndarray, tape: list[tuple[np.ndarray, ...]], trained: list[nn.Parameter], to_x: bool
    ) -> Tensor | None:
        arrays, grads = self._arrays(), list[np.ndarray]()
        for depth, (x, *normalised) in reversed(list(enumerate(tape))):
            i = depth * self._group
            if trained:
                grads[:0] = layers.affine_gradients(grad, x, self._halved)
            if depth or to_x:
                grad = layers.input_gradient(grad, arrays[i], self._halved)
            if depth:
                layers.relu_gradient(grad, x)
            if normalised:
                grads[:0] = layers.normalised_gradients(grad, *normalised, arrays[i - 2])
        for tensor, array in zip(trained, grads, strict=False):
            tensor.grad = torch.from_numpy(array)
        return torch.from_numpy(grad) if to_x else None


def _array(x: Tensor) -> np.ndarray:
    return np.ascontiguousarray(x.detach().numpy() if x.requires_grad else x.numpy())
