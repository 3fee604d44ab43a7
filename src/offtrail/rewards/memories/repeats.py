"""Learning which observations show noise, from actions that were repeated in the same state."""

from dataclasses import replace

import torch
from torch import nn

from offtrail.core.numeric import Array, arange, namespace
from offtrail.core.state import Stateful, state_keys
from offtrail.kernels.row_keys import row_keys
from offtrail.rewards.batch import Batch, States
from offtrail.rewards.memories.counts import Counts


class Repeats(Stateful):
    """Finds the second time in an episode that an action is taken in a state, and compares the outcomes."""

    saved = state_keys("attempts", "outcomes")

    def __init__(self) -> None:
        self.attempts, self.outcomes = Counts(True), Counts(True)

    def visit(self, batch: Batch) -> tuple[Array, Array]:
        """Whether each transition [n] is such a repeat, and whether its outcome is new in the episode."""
        xp = namespace(batch.step)
        columns = batch.observations.keys[:, None], batch.actions, batch.next_observations.keys[:, None]
        before, action, after = (
            column.reshape(-1).view(xp.uint8).reshape(len(batch), -1) for column in columns
        )
        # Counts take states, so each transition stands for a state that is reached from one with the key 0.
        places, table = arange(len(batch), batch.step), batch.observations.table
        moves = replace(
            batch, observations=States(table, places * 0), next_observations=States(table, places + 1)
        )

        def count(counts: Counts, *fields: Array) -> Array:
            return counts.visit(moves, xp.concatenate([places[:1], row_keys(xp.concatenate(fields, 1))]))

        repeated = (count(self.attempts, before, action) == 2) & batch.gather(batch.packed.valid)
        return repeated, count(self.outcomes, before, action, after) == 1


class Ridge(nn.Module):
    """Ridge regression with an intercept, from running sums. It predicts 0 until the first `solve`."""

    gram: torch.Tensor
    moments: torch.Tensor
    weights: torch.Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("gram", torch.eye(features + 1, dtype=torch.float64))
        self.register_buffer("moments", torch.zeros(features + 1, dtype=torch.float64))
        self.register_buffer("weights", torch.zeros(features + 1, dtype=torch.float32))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features @ self.weights[1:] + self.weights[0]

    def add(self, features: torch.Tensor, targets: torch.Tensor, mask: torch.Tensor) -> None:
        """Take in the samples that `mask` [n] marks."""
        rows = nn.functional.pad(features, (1, 0), value=1.0).double().where(mask[:, None], 0)
        self.gram.addmm_(rows.T, rows)
        self.moments.addmv_(rows.T, targets.double())

    def solve(self) -> None:
        self.weights.copy_(torch.linalg.solve_ex(self.gram, self.moments)[0])
