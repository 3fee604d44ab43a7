"""Random encoders for efficient exploration (Seo et al. 2021)."""

import math
from functools import partial

import numpy as np
import torch

from offtrail.core.numeric import Array, Scalar, arange, cast, maximum, minimum, namespace, where
from offtrail.core.settings import setting
from offtrail.core.state import state_keys
from offtrail.kernels.neighbours import nearest, plain_nearest
from offtrail.rewards.batch import Batch, States
from offtrail.rewards.learned import EncodedReward
from offtrail.rewards.memories.ring import Ring
from offtrail.rewards.memories.sizes import Size

STORE, MOST_ENVS, LEAST_STORE = 10_000, 256, 256
STEPS = 40  # vector steps that the store spans with more envs than that
GROWTH = 8  # the observation statistics move each time that the steps seen have grown by this factor


class RE3(EncodedReward):
    """State entropy: the distance to the k-th nearest earlier state, under a random encoder.

    I = log(1 + rho_k), among the last `storage_size` states that any env reached at earlier steps. With
    more than 256 envs the default store is a smaller, even sample of their last 40 steps.
    """

    storage_size: Size = setting("auto", "States remembered, over all envs", least=1)
    k: int = setting(5, "Which neighbour counts", least=1, most=1024)
    average_entropy: bool = setting(False, "Average the bonus over the k nearest")
    obs_norm_type = "rms"

    positional = ("latent_dim", "storage_size", "k", "average_entropy", "encoder_model", "weight_init")
    _saved = state_keys("encoder", "store", "offered", "embedded_at")

    def build(self) -> None:
        self.encoder = self.make_encoder(frozen=True)
        self.store = Ring(partial(_capacity, self.storage_size))
        self.offered = 0  # the states that came up for the store
        self.embedded_at = 0  # ... and how many had when it was last embedded

    def entropy(self, distances: Array) -> Array:
        """The bonus from ascending distances [n, k], of which any may be missing (inf)."""
        xp = namespace(distances)
        known = xp.isfinite(distances)
        logs = xp.log1p(where(known, distances, 0))
        return logs.sum(1) / maximum(known.sum(1), 1) if self.average_entropy else xp.amax(logs, 1)

    def bonus(self, batch: Batch) -> Array:
        if not len(self.store):  # the very first states have nothing before them but where they came from
            places, kept = self._sample(batch, batch.first_step)
            first = batch.observations[places]
            self._remember(batch, first, batch.array(self.encoder.once(first)), kept)
        states = batch.next_observations
        vectors = batch.array(self.encoder.once(states))
        places, kept = self._sample(batch, batch.valid)
        everything = not batch.on_device and len(places) == len(batch)
        new = (states, vectors) if everything else (states[places], vectors[places])
        steps = batch.step[places] if kept is None else where(kept, batch.step[places], 2**62)
        distances = self._search(
            states, vectors, self.k, new, namespace(steps).searchsorted(steps, batch.step)
        )
        self._remember(batch, *new, kept)
        return self.entropy(distances)

    def rescore(self, batch: Batch) -> Array:
        if not len(self.store):
            return batch.rewards * 0
        states = batch.next_observations
        vectors = batch.array(self.encoder.once(states))
        distances = self._search(states, vectors, self.k + 1, (states[:0], vectors[:0]), batch.step * 0)
        stored = distances[:, :1] == 0  # a replayed state is not its own neighbour
        return self.entropy(where(stored, distances[:, 1:], distances[:, :-1]))

    def _sample(self, batch: Batch, mask: Array | None) -> tuple[Array, Array | None]:
        """The places of the marked states that join the store; on a device, also which of those exist."""
        stride = _stride(batch.num_envs) if self.storage_size == "auto" else 1
        skip = -self.offered % stride
        if not batch.on_device:
            marked = np.arange(len(batch)) if mask is None else np.flatnonzero(mask)
            self.offered += len(marked)
            return marked[skip::stride], None
        self.offered += batch.most if mask is batch.valid else min(batch.most, batch.num_envs)
        ranks = skip + 1 + stride * arange(-(-len(batch) // stride), batch.step)
        places = torch.searchsorted(cast(mask, "int64").cumsum(0), ranks)
        return minimum(places, len(batch) - 1), places < len(batch)

    def _search(
        self, states: States, vectors: Array, k: int, new: tuple[States, Array], earlier: Array
    ) -> Array:
        """Each state sees the store and its `earlier` first of the `new` states, as far as they fit."""
        xp, store = namespace(vectors), self.store
        store.follow(vectors)
        order, keys, stops = store.oldest_first(), states.keys, len(store) + earlier
        spans = xp.stack([maximum(stops - store.capacity, len(store) - store.size), stops], 1)
        points = xp.concatenate([store["vectors"], new[1]])
        point_keys = xp.concatenate([store["keys"][order], new[0].keys])
        order = xp.concatenate([order, len(store) + arange(len(new[1]), order)])
        return (nearest if xp is np else plain_nearest)(points, order, point_keys, vectors, keys, spans, k)

    def _remember(self, batch: Batch, states: States, vectors: Array, mask: Array | None) -> None:
        rows = {"rows": states.rows} if self.inputs.norms else {}
        self.store.add(batch, mask, keys=states.keys, vectors=vectors, **rows)

    def _train(self, batch: Batch) -> dict[str, Scalar]:
        """Queries and the store must share their statistics, so those move seldom, and the store follows."""
        store = self.store
        if not len(store):
            return super()._train(batch)
        if self.inputs.norms and self.offered >= GROWTH * self.embedded_at:
            self.embedded_at = self.offered
            store.follow(batch.step)
            self.inputs.update(store["rows"], store.filled)
            with torch.no_grad():
                store["vectors"][:] = batch.array(self.encoder.once(States.of(store["rows"])[0]))
        return {}


def _capacity(size: Size, num_envs: int) -> int:
    """A step costs the envs times the store, so the default store shrinks for many envs."""
    return max(LEAST_STORE, min(STORE, STORE * MOST_ENVS**2 // num_envs**2)) if size == "auto" else size


def _stride(num_envs: int) -> int:
    """One in this many states is stored. It shares no factor with the envs, so that all take turns."""
    stride = 1 if num_envs <= MOST_ENVS else max(1, STEPS * num_envs // _capacity("auto", num_envs))
    while math.gcd(stride, num_envs) > 1:
        stride += 1
    return stride
