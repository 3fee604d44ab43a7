"""The network of PPO and A2C."""

import torch
from torch import nn

from offtrail.agents.settings import OnPolicySettings
from offtrail.core.actions import ActionCodec
from offtrail.core.errors import InputError
from offtrail.nets.cores import Core
from offtrail.nets.dense import through
from offtrail.nets.distributions import Categorical, Gaussian
from offtrail.nets.encoders import Encoder
from offtrail.nets.init import orthogonal
from offtrail.nets.inputs import Inputs
from offtrail.nets.window import Window

ILLEGAL = -1e9  # the logit of an illegal action; minus infinity would make the entropy NaN


class ActorCritic(nn.Module):
    """Encoder, optional recurrent core, one hidden layer, then the policy and the values.

    A hidden state is the window's and the core's own, followed by the previous action if the core reads it.
    """

    def __init__(self, inputs: Inputs, actions: ActionCodec, settings: OnPolicySettings) -> None:
        super().__init__()
        self.inputs = inputs
        self.encoder = Encoder(inputs, settings.features, hidden=settings.features)
        self.norm = nn.LayerNorm(settings.features) if settings.layer_norm else nn.Identity()
        self.core, self.state_size, width = None, 0, settings.features
        if settings.memory != "none":
            recalled = actions.features if settings.previous_action else 0
            self.core = Core(settings.memory, width + recalled, settings.memory_size, inputs.use_bfloat16)
            self.state_size = self.core.state_size + recalled
            width += settings.memory_size
        self.window = None
        if settings.window:
            if "picture" not in (kinds := [part.kind for part in inputs.codec.parts]):
                raise InputError(f"A window needs a picture, not {inputs.codec.space}. Set window to 0.")
            self._picture = kinds.index("picture")
            self.window = Window(inputs.codec.parts[self._picture].shape, settings.window, settings.features)
            self.state_size += self.window.state_size
        self.hidden = orthogonal(nn.Linear(width, settings.hidden)) if settings.hidden else None
        self._outputs = [actions.features, settings.value_heads]
        self.heads = orthogonal(nn.Linear(settings.hidden or width, sum(self._outputs)), gain=1)
        with torch.no_grad():
            self.heads.weight[: actions.features] *= 0.01
            self.heads.weight[actions.features :] *= 0.1
        self._top = [self.heads] if self.hidden is None else [self.hidden, self.heads]
        self.distribution = Gaussian(actions) if actions.continuous else Categorical(actions.sizes)

    def forward(
        self,
        observations: torch.Tensor,
        states: torch.Tensor,
        starts: torch.Tensor | None = None,
        masks: torch.Tensor | None = None,
        remember: bool = True,
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The policies, the values [n, heads] and the next states, which are whole if it is to `remember`.

        With `starts` [length, sequences], the rows are time-major sequences, and the core runs along
        each from its first state. `masks` [n, action features] is true for legal actions.
        """
        parts = self.inputs.forward(observations)
        x = self.encoder.forward(parts)
        if self.window is not None:
            near, gaze = self.window(parts[self._picture], states[:, : self.window.state_size], remember)
            x, states = x + near, states[:, self.window.state_size :]
        x = self.norm.forward(x).relu_()
        if self.core is not None:
            size = self.core.state_size
            seen = x if size == states.shape[1] else torch.cat([x, states[:, size:]], 1)
            states = self.core.forward(
                seen, states[: None if starts is None else starts.shape[1], :size], starts
            )
            x = torch.cat([x, states if size == self.core.size else states[:, : self.core.size]], 1)
        if self.window is not None:
            states = torch.cat([gaze, states], 1)
        outputs, values = through(self._top, x, self.inputs.use_bfloat16).split_with_sizes(self._outputs, 1)
        if masks is not None:
            outputs = torch.where(masks, outputs, ILLEGAL)
        return self.distribution.forward(outputs), values, states

    def matrices(self) -> list[nn.Parameter]:
        """The weights that suit Muon: those of the hidden layers, and no embedding or head."""
        return [
            parameter
            for name, parameter in self.named_parameters()
            if "weight" in name and parameter.ndim > 1 and parameter is not self.heads.weight
        ]
