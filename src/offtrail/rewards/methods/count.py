"""Count-based exploration (Strehl and Littman 2008; Tang et al. 2017)."""

from typing import Literal

from offtrail.core.numeric import Array, cast, maximum
from offtrail.core.settings import setting
from offtrail.core.state import state_keys
from offtrail.rewards.base import BaseReward
from offtrail.rewards.batch import Batch
from offtrail.rewards.memories.counts import Counts
from offtrail.rewards.memories.simhash import SimHash

HASH_BITS = setting(
    64, "Random planes that divide floats into cells; 0 counts floats and pictures exactly", most=1024
)


class Count(BaseReward):
    """Visit counts: 1 / sqrt(N(s')), with no network.

    N counts the arrivals in s', this one included, over a lifetime or over the episode. With
    scope="first_visit" the bonus is 1 on an episode's first visit and 0 on later ones.
    """

    scope: Literal["lifetime", "episode", "first_visit"] = setting(
        "lifetime", "What the visits are counted over"
    )
    hash_bits: int = HASH_BITS
    capacity: int | None = setting(
        None,
        "States after which a table starts afresh: 2,000,000 a lifetime, up to 30,000 an episode",
        least=2,
    )
    _saved = state_keys("cells", "counts")

    def build(self) -> None:
        self.episodic = self.episodic or self.scope != "lifetime"
        self.cells = SimHash(self.reader.observations, self.hash_bits, self.rng)
        self.counts = Counts(self.scope != "lifetime", self.capacity or "auto")

    def bonus(self, batch: Batch) -> Array:
        visits = self.counts.visit(batch, self.cells(batch.observations.table))
        return visits == 1 if self.scope == "first_visit" else 1 / cast(visits, "float64") ** 0.5

    def rescore(self, batch: Batch) -> Array:
        keys = self.cells(batch.observations.table)[batch.next_observations.index]
        return 1 / cast(maximum(self.counts.look_up(keys), 1), "float64") ** 0.5
