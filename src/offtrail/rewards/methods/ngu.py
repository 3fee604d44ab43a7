"""The bonus of Never Give Up (Badia et al. 2020)."""

from offtrail.core.numeric import Array, maximum
from offtrail.core.settings import setting
from offtrail.core.state import state_keys
from offtrail.rewards.batch import Batch
from offtrail.rewards.learned import Losses
from offtrail.rewards.methods.pseudo_counts import PseudoCounts
from offtrail.rewards.networks import Distillation
from offtrail.rewards.scaling.normaliser import StepMoments


class NGU(PseudoCounts):
    """Never Give Up: episodic pseudo-counts, raised where RND finds the state new.

    I = PseudoCounts' bonus x clip(alpha, 1, mrs), with alpha = 1 + (err - mean) / std of RND's error.
    """

    mrs: float = setting(5.0, "The most by which lifelong novelty multiplies the bonus", least=1)
    obs_norm_type = "rms"

    positional = (*PseudoCounts.positional[:8], "mrs", *PseudoCounts.positional[8:])
    _saved = state_keys("error", "errors")

    def build(self) -> None:
        super().build()
        self.error = Distillation(self.make_encoder(), self.make_encoder(frozen=True))
        self.errors = StepMoments()

    def bonus(self, batch: Batch) -> Array:
        error = batch.array(self.error(batch.next_observations).double())
        mean, std = self.errors.advance(error[:, None], batch)
        alpha = 1 + (error - mean) / maximum(std, 0.01 * mean + 1e-30)  # rounding is no novelty
        return super().bonus(batch) * alpha.clip(1, self.mrs)

    def loss(self, batch: Batch) -> Losses:
        return super().loss(batch) | {"prediction": self.error(batch.next_observations)}
