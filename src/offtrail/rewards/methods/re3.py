"""Random encoders for efficient exploration (Seo et al. 2021)."""

import numpy as np
import torch

from offtrail.core.settings import setting
from offtrail.nets.devices import to_array
from offtrail.rewards.batch import Batch, States
from offtrail.rewards.learned import EncodedReward
from offtrail.rewards.memories.neighbours import nearest
from offtrail.rewards.memories.ring import Ring

GROWTH = 8  # the observation statistics move each time that the steps seen have grown by this factor


class RE3(EncodedReward):
    """State entropy: the distance to the k-th nearest earlier state, under a random encoder.

    I = log(1 + rho_k), among the last `storage_size` states that any env reached at earlier steps.
    """

    storage_size: int = setting(10_000, "States remembered, over all envs", least=1)
    k: int = setting(5, "Which neighbour counts", least=1, most=1024)
    average_entropy: bool = setting(False, "Average the bonus over the k nearest")
    obs_norm_type = "rms"

    positional = ("latent_dim", "storage_size", "k", "average_entropy", "encoder_model", "weight_init")

    def build(self) -> None:
        self.encoder = self.make_encoder(frozen=True)
        self.store = Ring(self.storage_size)
        self.embedded_at = 0  # the steps seen when the store was last embedded

    def entropy(self, distances: np.ndarray) -> np.ndarray:
        """The bonus from ascending distances [n, k], of which any may be missing (inf)."""
        known = np.isfinite(distances)
        logs = np.log1p(np.where(known, distances, 0))
        return logs.sum(1) / np.maximum(known.sum(1), 1) if self.average_entropy else logs.max(1)

    def bonus(self, batch: Batch) -> np.ndarray:
        states = batch.next_observations
        vectors = to_array(self.encoder(states))
        if not len(self.store):  # the very first states have nothing before them but where they came from
            first = batch.observations[batch.step == batch.step[0]]
            self._remember(first, to_array(self.encoder(first)))
        stops = len(self.store) + batch.step.searchsorted(batch.step)
        distances = self._search(states, vectors, stops, self.k)
        self._remember(states, vectors)
        return self.entropy(distances)

    def rescore(self, batch: Batch) -> np.ndarray:
        if not len(self.store):
            return np.zeros(len(batch))
        states = batch.next_observations
        stops = np.full(len(batch), len(self.store))
        distances = self._search(states, to_array(self.encoder(states)), stops, self.k + 1)
        stored = distances[:, :1] == 0  # a replayed state is not its own neighbour
        return self.entropy(np.where(stored, distances[:, 1:], distances[:, :-1]))

    def _search(self, states: States, vectors: np.ndarray, stops: np.ndarray, k: int) -> np.ndarray:
        order, new = self.store.oldest_first(), len(self.store) + np.arange(len(states))
        keys = np.concatenate([self.store["keys"][order], states.keys])
        spans = np.stack([np.maximum(stops - self.storage_size, 0), stops], 1)
        return nearest(
            keys, (self.store["vectors"], vectors), np.concatenate([order, new]), new, spans, k, self.device
        )

    def _remember(self, states: States, vectors: np.ndarray) -> None:
        self.store.add(
            keys=states.keys, vectors=vectors, **({"rows": states.rows} if self.inputs.norms else {})
        )

    def _train(self, batch: Batch) -> dict[str, float]:
        """Queries and the store must share their statistics, so those move seldom, and the store follows."""
        if not len(self.store):
            return super()._train(batch)
        if self.inputs.norms and self.store.added >= GROWTH * self.embedded_at:
            self.embedded_at = self.store.added
            self.inputs.update(self.store["rows"])
            with torch.no_grad():
                self.store["vectors"][:] = to_array(self.encoder(States.of(self.store["rows"])[0]))
        return {}
