"""Frontier, the default: novelty that noise and clocks cannot supply."""

from typing import Any

import torch

from offtrail.core.numeric import Array, Scalar, zeros
from offtrail.core.settings import setting
from offtrail.core.state import state_keys
from offtrail.core.transitions import Step
from offtrail.nets.devices import to_tensor
from offtrail.rewards.backlog import Backlog
from offtrail.rewards.base import BaseReward
from offtrail.rewards.batch import Batch
from offtrail.rewards.memories.counts import Counts
from offtrail.rewards.memories.repeats import Repeats, Ridge
from offtrail.rewards.memories.tiles import Tiles
from offtrail.rewards.methods.noveld import NovelD

LIFETIME_CELLS = 2**18  # of one tiling, after which its counts start afresh
RELIABLE, NOISY = 0.5, 0.8  # between these chances of another outcome the bonus falls ...
LEAST_TRUST = 0.01  # ... to this share, so that novelty still counts where all is noisy


class TileCounts(BaseReward):
    """I = sum over tilings of 1 / sqrt(N(c) N_e(c)).

    N and N_e count the visits to the cell c of s' in a lifetime and in the episode. The cells leave out
    noise and clocks.
    """

    tilings: int = setting(4, "Vectors: tilings with cells of 1, 2, 4 ... usual steps", least=1, most=16)
    _saved = state_keys("tiles", "lifetime_counts", "episode_counts")

    def build(self) -> None:
        self.tiles = Tiles(self.reader.observations, self.reader.actions, self.tilings, self.rng)
        self.lifetime_counts = [Counts(False, LIFETIME_CELLS) for _ in range(self.tilings)]
        self.episode_counts = [Counts(True) for _ in range(self.tilings)]

    def bonus(self, batch: Batch) -> Array:
        cells = self.tiles.keys_of(batch.observations.table.rows)
        batch.extra["cells"] = cells[0][batch.next_observations.index]
        visits = zeros((len(cells), len(batch)), cells)
        for i, (lifetime, episode) in enumerate(zip(self.lifetime_counts, self.episode_counts, strict=True)):
            visits[i] = lifetime.visit(batch, keys := cells[i]) * episode.visit(batch, keys)
        return (visits**-0.5).sum(0)

    def _learn_noise(self, batch: Batch) -> None:
        self.tiles.observe(batch)

    def _train(self, batch: Batch) -> dict[str, Scalar]:
        self.tiles.refit()
        return {}


class TrustedNovelD(NovelD):
    """I = NovelD's bonus x clip((0.8 - p(s')) / 0.3, 0.01, 1).

    p is the estimated chance that repeating the action which led to s' would have led elsewhere.
    """

    _saved = state_keys("repeats", "noise")

    def build(self) -> None:
        super().build()
        self.repeats, self.noise = Repeats(), Ridge(self.latent_dim)

    def rise(self, batch: Batch) -> Array:
        rise = super().rise(batch)
        p = batch.array(self.noise(self.error.target(batch.next_observations)))
        return rise * ((NOISY - p) / (NOISY - RELIABLE)).clip(LEAST_TRUST, 1)

    def _learn_noise(self, batch: Batch) -> None:
        repeated, differs = self.repeats.visit(batch)
        chosen = slice(None) if batch.on_device else repeated
        if len(states := batch.next_observations[chosen]):
            targets, mask = (to_tensor(column[chosen], self.device) for column in (differs, repeated))
            self.noise.add(self.error.target(states), targets, mask)

    def _train(self, batch: Batch) -> dict[str, Scalar]:
        self.noise.solve()
        return super()._train(batch)


class Frontier(TrustedNovelD, TileCounts):
    """Novelty in the part of the observation that the agent's actions decide.

    It is `TileCounts` on vectors and categories, and `TrustedNovelD` on grids and pictures. Neither uses
    what it learns of noise before the next update, so single steps wait and are learned from together.
    """

    _saved = state_keys("backlog")

    @property
    def _form(self) -> Any:
        return TileCounts if self.reader.observations.kind in ("vector", "categories") else TrustedNovelD

    def build(self) -> None:
        self.backlog = Backlog()
        self._form.build(self)

    def bonus(self, batch: Batch) -> Array:
        first = self._form is TileCounts and not len(self.tiles.statistics.origin)  # which the tiles need
        if first or batch.on_device or not self.backlog.hold(*batch.packed, batch.spread(batch.starts)):
            self._catch_up()
            self._form._learn_noise(self, batch)
        return self._form.bonus(self, batch)

    def _train(self, batch: Batch) -> dict[str, Scalar]:
        self._catch_up()
        return self._form._train(self, batch)

    def _catch_up(self) -> None:
        if held := self.backlog.release():
            batch = Batch.of(Step(*held[:-1]))
            batch.starts = batch.gather(held[-1])
            with torch.no_grad():
                self._form._learn_noise(self, batch)

    def _cell_keys(self, batch: Batch) -> Array:
        """The finest cells. Until they have widths, all states share one."""
        if "cells" not in batch.extra:
            return super()._cell_keys(batch)
        return batch.spread(batch.extra.pop("cells") * self.tiles.fitted)

    def _make_optimiser(self) -> None:
        if self._form is TileCounts:
            self.optimiser = None  # type: ignore[assignment]
        else:
            super()._make_optimiser()
