"""Taking the constant part out of an encoder's output."""

import torch
from torch import nn

RATE = 0.1  # how far the running mean moves to each batch's


class Centring(nn.Module):
    """Subtracts each feature's mean: that of the batch if it takes gradients, and else a running one.

    Most of a grid is the same in every observation. Adam moves all the weights of that part in step, and
    within ten updates they would hold each ReLU after them always on or always off.

    The running mean is a parameter, so that a target network follows it with the weights.

    Attributes:
        share: How much of the mean is subtracted. It is saved with the weights, which depend on it.
    """

    share: torch.Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.zeros(features), requires_grad=False)
        self.register_buffer("share", torch.ones(()))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.requires_grad:
            mean = x.mean(0) * self.share
            self.mean.data.lerp_(mean.detach(), RATE)
            if len(x) > 1:
                return x - mean
        return x - self.mean
