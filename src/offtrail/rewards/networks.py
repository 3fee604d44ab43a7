"""The networks that rewards share: an encoder of states, and models of the dynamics."""

from typing import Self

import numpy as np
import torch
from torch import nn

from offtrail.core.actions import ActionCodec
from offtrail.core.numeric import Array, arange, cast, namespace
from offtrail.nets.dense import mlp
from offtrail.nets.devices import to_tensor
from offtrail.nets.encoders import Encoder
from offtrail.nets.init import orthogonal
from offtrail.nets.inputs import Inputs
from offtrail.rewards.batch import Batch, States

HIDDEN = 256
GRID_HIDDEN = 128
MOST_KEPT = 2**22  # numbers


def msq(vectors: torch.Tensor) -> torch.Tensor:
    """The mean of each vector's squared entries."""
    return (vectors * vectors).mean(-1)


def head(features: int, outputs: int, weight_init: str) -> nn.Module:
    """One hidden layer of 256."""
    layers = mlp(features, HIDDEN, outputs)
    return orthogonal(layers) if weight_init == "orthogonal" else layers


def rows_at_once(width: int, device: torch.device) -> int:
    """How many observations of `width` bytes a network takes in one pass: on a CPU, what fits the cache."""
    if device.type == "cpu":
        return min(max(2**20 // width, 16), 1024)
    return min(max(2**28 // width, 256), 2**20)


class StateEncoder(nn.Module):
    """`States` -> [n, features]. On the host a distinct state is encoded once; if frozen, once a batch."""

    def __init__(self, inputs: Inputs, features: int, weight_init: str, frozen: bool) -> None:
        super().__init__()
        self.features, self.frozen = features, frozen
        self._inputs = inputs.forward  # not a submodule: the reward saves it, once
        self._width = inputs.codec.width
        if "grid" in inputs.models or "patches" in inputs.models:  # those need a hidden layer here
            last = nn.Linear(GRID_HIDDEN, features)
            self.net: nn.Module = nn.Sequential(
                Encoder(inputs, GRID_HIDDEN, weight_init=weight_init),
                nn.LayerNorm(GRID_HIDDEN),
                nn.ReLU(),
                orthogonal(last) if weight_init == "orthogonal" else last,
            )
        else:
            last = (encoder := Encoder(inputs, features, weight_init=weight_init)).linear
            self.net = encoder
        self._last = [last]
        self.requires_grad_(not frozen)

    @property
    def last(self) -> nn.Linear:
        """The layer that gives the features."""
        return self._last[0]

    def forward(self, states: States) -> torch.Tensor:
        table = states.table  # keeping large outputs would take longer than a small network does
        worthwhile = not table.tiny and len(table.rows) * self.features <= max(
            MOST_KEPT, table.rows.nbytes // 4
        )
        remembers = self.frozen and table.on_host and worthwhile
        return states.once(self._remembered if remembers else self._run)

    def train(self, mode: bool = True) -> Self:
        """A frozen encoder never trains, so that a user's dropout or batch norm stays still too."""
        return super().train(mode and not self.frozen)

    def pair(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """The embeddings of the states acted in and of those reached, from one pass."""
        before, after = self(batch.observations.join(batch.next_observations)).chunk(2)
        return before, after

    def whole(self, batch: Batch) -> torch.Tensor:
        """The embedding of every state in the batch's table, as memories take them."""
        table = batch.observations.table
        return self(States(table, arange(len(table.rows), table.rows), unique=True))

    def once(self, states: States) -> torch.Tensor:
        """The embeddings of states that this batch will not be asked for again."""
        return states.once(self._run)

    @property
    def at_once(self) -> int:
        return rows_at_once(self._width, self.last.weight.device)

    def _run(self, states: States) -> torch.Tensor:
        if self.training and len(states) == 1:  # a user's batch norm refuses to train on one row
            return self._run(states.join(states))[:1]
        return self._encode(states) if states.table.tiny else states.in_pieces(self._encode, self.at_once)

    def _encode(self, states: States) -> torch.Tensor:
        return self.net.forward(self._inputs(states.on(self.last.weight.device)))

    def _remembered(self, states: States) -> torch.Tensor:
        table, device = states.table, self.last.weight.device
        if self not in table.outputs:
            count = len(table.rows)
            table.outputs[self] = torch.empty(count, self.features, device=device), np.zeros(count, bool)
        vectors, known = table.outputs[self]
        missing = ~known[states.index]
        if len(new := states if missing.all() else states[missing]):
            with torch.no_grad():
                found = self._run(new)
            vectors.index_copy_(0, to_tensor(new.index, device), found)
            known[new.index] = True
            if new is states:
                return found
        return vectors.index_select(0, to_tensor(states.index, device))


class Distillation(nn.Module):
    """`States` -> msq(predictor - target) [n]: RND's error."""

    def __init__(self, predictor: StateEncoder, target: StateEncoder) -> None:
        super().__init__()
        self.predictor, self.target = predictor, target

    def forward(self, states: States) -> torch.Tensor:
        return states.once(self._error if states.table.tiny else self._errors)

    def _errors(self, states: States) -> torch.Tensor:
        return states.in_pieces(self._error, self.predictor.at_once)

    def _error(self, states: States) -> torch.Tensor:
        return msq(self.predictor.forward(states) - self.target.forward(states))


def action_features(codec: ActionCodec, actions: Array, device: torch.device) -> torch.Tensor:
    """Packed actions as a network's input: a Box's entries, or one-hot choices."""
    if not codec.continuous:
        codes = [actions[:, i, None] == arange(size, actions) for i, size in enumerate(codec.sizes)]
        actions = cast(namespace(actions).concatenate(codes, 1), "float32")
    return to_tensor(actions, device)


class ForwardModel(nn.Module):
    """(e_t, a_t) -> a guess at e_{t+1}."""

    def __init__(self, features: int, codec: ActionCodec, weight_init: str) -> None:
        super().__init__()
        self.codec = codec
        codec.check_size()
        self.net = head(features + codec.features, features, weight_init)

    def forward(self, before: torch.Tensor, actions: Array) -> torch.Tensor:
        return self.net(torch.cat([before, action_features(self.codec, actions, before.device)], 1))


class InverseModel(nn.Module):
    """(e_t, e_{t+1}) -> a guess at a_t."""

    def __init__(self, features: int, codec: ActionCodec, weight_init: str) -> None:
        super().__init__()
        self.codec = codec
        codec.check_size()
        self.net = head(2 * features, codec.features, weight_init)

    def forward(self, before: torch.Tensor, after: torch.Tensor, actions: Array) -> torch.Tensor:
        """The loss [n]: squared error or cross-entropy, averaged over the action's entries."""
        guess, truth = self.net(torch.cat([before, after], 1)), to_tensor(actions, before.device)
        if self.codec.continuous:
            return msq(guess - truth)
        sizes = self.codec.sizes
        if len(sizes) == 1:
            return nn.functional.cross_entropy(guess, truth[:, 0], reduction="none")
        parts = zip(guess.split(sizes, 1), truth.T, strict=True)
        return torch.stack([nn.functional.cross_entropy(*part, reduction="none") for part in parts]).mean(0)
