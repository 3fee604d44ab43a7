"""The layers of a perceptron, forwards and backwards, on float32 arrays.

Their plain versions are PyTorch's `Linear`, `LayerNorm` and `ReLU` under autograd. With `halved`, large
products are taken in bfloat16 on hardware that has it.
"""

import numpy as np

from offtrail.kernels.compiling import compiled
from offtrail.kernels.products import paired_columns, paired_rows, pays_to_pair, product

EPSILON = np.float32(1e-5)  # as in `nn.LayerNorm`
_ZERO = np.float32(0)
_vectorised = compiled(fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")


@_vectorised
def affine(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, relu: bool, halved: bool) -> np.ndarray:
    if paired := halved and pays_to_pair(x, weight):
        x, weight = paired_columns(x), paired_columns(weight)
    y, least = product(x, weight.T, paired), np.float32(0 if relu else -np.inf)
    for i in range(y.shape[0]):
        for j in range(y.shape[1]):
            value = y[i, j] + bias[j]
            y[i, j] = least if value < least else value  # a NaN stays one
    return y


@_vectorised
def affine_gradients(grad: np.ndarray, x: np.ndarray, halved: bool) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of the weight and the bias."""
    bias_grad = np.zeros(grad.shape[1], np.float32)
    for i in range(grad.shape[0]):
        for j in range(grad.shape[1]):
            bias_grad[j] += grad[i, j]
    if paired := halved and pays_to_pair(grad, x):
        grad, x = paired_rows(grad), paired_rows(x)
    return product(grad.T, x, paired), bias_grad


@compiled
def input_gradient(grad: np.ndarray, weight: np.ndarray, halved: bool) -> np.ndarray:
    if paired := halved and pays_to_pair(grad, weight):
        grad, weight = paired_columns(grad), paired_rows(weight)
    return product(grad, weight, paired)


@_vectorised
def normalised_relu(z: np.ndarray, gain: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """relu(gain * u + shift), and each row's 1 / deviation. `z` becomes u, its rows standardised."""
    y, factors, size = np.empty_like(z), np.empty(len(z), np.float32), np.float32(z.shape[1])
    for i in range(z.shape[0]):
        mean = squares = _ZERO
        for j in range(z.shape[1]):
            mean += z[i, j]
        mean /= size
        for j in range(z.shape[1]):
            squares += (z[i, j] - mean) * (z[i, j] - mean)
        factors[i] = factor = np.float32(1) / np.sqrt(squares / size + EPSILON)
        for j in range(z.shape[1]):
            z[i, j] = unit = (z[i, j] - mean) * factor
            value = unit * gain[j] + shift[j]
            y[i, j] = _ZERO if value < 0 else value  # a NaN stays one
    return y, factors


@_vectorised
def normalised_gradients(
    grad: np.ndarray, units: np.ndarray, factors: np.ndarray, gain: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of gain and shift. `grad`, that of gain * u + shift, becomes that of z."""
    gain_grad, shift_grad, size = np.zeros_like(gain), np.zeros_like(gain), np.float32(len(gain))
    for i in range(grad.shape[0]):
        mean = along = _ZERO
        for j in range(grad.shape[1]):
            gain_grad[j] += grad[i, j] * units[i, j]
            shift_grad[j] += grad[i, j]
        for j in range(grad.shape[1]):
            mean += grad[i, j] * gain[j]
            along += grad[i, j] * gain[j] * units[i, j]
        mean, along, factor = mean / size, along / size, factors[i]
        for j in range(grad.shape[1]):
            grad[i, j] = (grad[i, j] * gain[j] - mean - units[i, j] * along) * factor
    return gain_grad, shift_grad


@_vectorised
def relu_gradient(grad: np.ndarray, y: np.ndarray) -> None:
    """`grad`, that of y = relu(z), becomes that of z."""
    for i in range(y.shape[0]):
        for j in range(y.shape[1]):
            grad[i, j] = grad[i, j] if y[i, j] > 0 else _ZERO
