"""A window on a picture that follows what moves, so that "a wall to my left" is learned once."""

import math

import torch
from torch import nn

from offtrail.nets.init import orthogonal

FADE = 0.98  # of the trail, for each step
FULL_CHANGE = 1 / 8  # of the brightness, from which a pixel leaves a whole trail
PIXEL_FEATURES, CONTRAST = 4, 4.0

Tensor = torch.Tensor


class Window(nn.Module):
    """Reads a square of `side` pixels around the centre of the latest change between frames.

    It holds the picture, after one layer on each pixel's channels; the latest change; and the mover's trail,
    a fading record of where the picture has changed. It is interpolated, as the centre lies between pixels.

    Attributes:
        state_size: The state is the last frame's brightness, the trail, the centre, and 1 after a frame.
    """

    offsets: Tensor

    def __init__(self, shape: tuple[int, ...], side: int, features: int) -> None:
        super().__init__()
        self._plane = shape[1:]
        self._sizes = [math.prod(self._plane)] * 2 + [2, 1]
        self.state_size = sum(self._sizes)
        self.colours = orthogonal(nn.Linear(shape[0], PIXEL_FEATURES))
        self.linear = orthogonal(nn.Linear((PIXEL_FEATURES + 2) * side**2, features))
        self.register_buffer("offsets", torch.arange(side + 1) - side // 2, persistent=False)

    def forward(self, pictures: Tensor, states: Tensor, remember: bool = True) -> tuple[Tensor, Tensor]:
        """For pictures [n, channels, height, width], the features and, to `remember`, the next states."""
        x, unit = pictures.flatten(2), 255 if pictures.dtype == torch.uint8 else 1
        last, trail, centre, begun = states.split(self._sizes, 1)
        brightness = x.float().sum(1).div_(unit * x.shape[1])
        change = (brightness - last).mul_(begun)
        size = change.abs()
        centre = self._centre(size.view(-1, *self._plane), centre)
        index, inside = self._square(centre)
        seen = x.gather(2, index.expand(-1, x.shape[1], -1)) / unit - 0.5
        marks = trail[:, None].gather(2, index) / CONTRAST, change[:, None].gather(2, index)
        window = torch.cat([seen, *marks], 1) * (CONTRAST * begun[:, None] * inside)
        window = window.unflatten(2, (len(self.offsets), len(self.offsets)))
        down, across = (centre - centre.floor())[:, :, None, None].split(1, 1)
        window = torch.lerp(window[:, :, :-1], window[:, :, 1:], down)
        window = torch.lerp(window[..., :-1], window[..., 1:], across).flatten(2)
        colours = (self.colours.weight @ window[:, :-2] + self.colours.bias[:, None]).relu()
        features = self.linear(torch.cat([colours, window[:, -2:]], 1).flatten(1))
        if not remember:
            return features, states[:, :0]
        trail = torch.maximum(FADE * trail, size.div_(FULL_CHANGE).clamp_(max=1))
        return features, torch.cat([brightness, trail, centre, torch.ones_like(begun)], 1)

    def _centre(self, changes: Tensor, before: Tensor) -> Tensor:
        """The mean row and column [n, 2] of the changes [n, height, width]. Without any, it stays."""
        profiles = changes.sum(2), changes.sum(1)
        moments = [
            each @ torch.arange(each.shape[1], dtype=each.dtype, device=each.device) for each in profiles
        ]
        total = profiles[0].sum(1, keepdim=True)
        return torch.where(total > 0, torch.stack(moments, 1) / total, before)

    def _square(self, centre: Tensor) -> tuple[Tensor, Tensor]:
        """The indices [n, 1, pixels] around each centre, and which of them are inside the picture."""
        wanted = (centre.floor().long()[:, :, None] + self.offsets).unbind(1)
        rows, columns = (each.clamp(0, length - 1) for each, length in zip(wanted, self._plane, strict=True))
        index = rows[:, :, None] * self._plane[1] + columns[:, None]
        inside = (rows == wanted[0])[:, :, None] & (columns == wanted[1])[:, None]
        return index.flatten(1)[:, None], inside.flatten(1)[:, None]
