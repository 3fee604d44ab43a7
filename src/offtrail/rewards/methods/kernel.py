"""The kernel that turns an episode's nearest neighbours into a count (Badia et al. 2020, Algorithm 1)."""

from typing import ClassVar

from offtrail.core.numeric import Array, cast, maximum, where
from offtrail.core.settings import setting
from offtrail.core.state import state_keys
from offtrail.rewards.batch import Batch
from offtrail.rewards.learned import LearnedReward
from offtrail.rewards.memories.bank import Bank
from offtrail.rewards.memories.sizes import Size
from offtrail.rewards.scaling.normaliser import StepMoments


class KernelReward(LearnedReward):
    """A reward that counts the visits to a state by how near the episode's earlier embeddings are."""

    k: int = setting(10, "How many neighbours count", least=1, most=1024)
    kernel_cluster_distance: float = setting(0.008, "Scaled squared distances below this count as 0")
    kernel_epsilon: float = setting(1e-4, "The kernel's width", positive=True)
    c: float = setting(0.001, "Added to the root of the count", positive=True)
    sm: float = setting(8.0, "The bonus is 0 where the root of the count passes this")
    capacity: Size = setting("auto", "Distinct states remembered in each env's episode", least=2)

    episodic = True
    positional: ClassVar[tuple[str, ...]] = (
        "latent_dim", "lr", "batch_size", "k", "kernel_cluster_distance", "kernel_epsilon", "c", "sm",
        "update_proportion", "encoder_model", "weight_init",
    )  # fmt: skip
    _saved = state_keys("bank", "distances")

    def build(self) -> None:
        super().build()
        self.bank = Bank(self.latent_dim, self.capacity)
        self.distances = StepMoments()

    def similarity(self, batch: Batch, vectors: Array) -> Array:
        """sum_i K_i [n] over the k nearest earlier states. `vectors` has one per row of the table."""
        squares = cast(self.bank.nearest(batch, batch.array(vectors), self.k), "float64")
        mean, _ = self.distances.advance(squares, batch)
        x = maximum(squares / where(mean > 0, mean, 1)[:, None] - self.kernel_cluster_distance, 0)
        return (self.kernel_epsilon / (x + self.kernel_epsilon)).sum(1)
