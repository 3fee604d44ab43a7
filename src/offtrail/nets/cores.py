"""Recurrent cores, whose whole state is one vector."""

import torch
from torch import nn

from offtrail.kernels.linear import linear


class GRUCell(nn.GRUCell):
    """`nn.GRUCell`, with its products taken by `linear`. Its hidden state must be given."""

    use_bfloat16 = False

    def forward(self, x: torch.Tensor, h: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        reset_x, keep_x, new_x = linear(x, self.weight_ih, self.bias_ih, self.use_bfloat16).chunk(3, -1)
        reset_h, keep_h, new_h = linear(h, self.weight_hh, self.bias_hh, self.use_bfloat16).chunk(3, -1)
        new = torch.addcmul(new_x, (reset_x + reset_h).sigmoid_(), new_h)
        half = (new + new).sigmoid_()  # tanh(x) = 2 sigmoid(2 x) - 1, which is quicker on some processors
        return torch.lerp((half + half).sub_(1), h.to(half.dtype), (keep_x + keep_h).sigmoid_())


class Core(nn.Module):
    """A GRU or an LSTM of `size` units. The first `size` numbers of its state are its output."""

    def __init__(self, kind: str, inputs: int, size: int, bfloat16: bool = False) -> None:
        super().__init__()
        self.size = size
        self.state_size = 2 * size if kind == "lstm" else size
        self.cell = nn.LSTMCell(inputs, size) if kind == "lstm" else GRUCell(inputs, size)
        self.cell.use_bfloat16 = bfloat16  # type: ignore[assignment]

    def forward(self, inputs: torch.Tensor, state: torch.Tensor, starts: torch.Tensor | None) -> torch.Tensor:
        """The state after each step, [length * n, state_size], from `state` [n, state_size].

        `inputs` [length * n, ...] is time-major, and the state is cleared before the steps marked in
        `starts` [length, n]. Without `starts` the length is 1.
        """
        if starts is None:
            return self._step(inputs, state)
        states = []
        for x, keep in zip(inputs.chunk(starts.shape[0]), ~starts[..., None], strict=True):
            state = self._step(x, state * keep)
            states.append(state)
        return torch.cat(states)

    def _step(self, x: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        if self.state_size == self.size:
            return self.cell(x, state)
        return torch.cat(self.cell(x, state.chunk(2, 1)), 1)
