"""RAPID (Zha et al. 2021): rank whole episodes by how well they explored, and clone the best."""

import numpy as np

from offtrail.core.state import state_keys
from offtrail.kernels.hashing import hash_rows
from offtrail.loops.strategies.imitation import Imitation
from offtrail.loops.strategies.imitation_settings import ImitationSettings
from offtrail.poter.curriculum import Curriculum

COUNTERS = 2**20  # observations share these by their hash


def rapid_score(reward: float, keys: np.ndarray, visits: np.ndarray, settings: ImitationSettings) -> float:
    """return + 0.1 distinct observations / length + 0.001 mean N^-1/2, for one episode's `keys` and N."""
    local = len(np.unique(keys)) / len(keys)
    return reward + settings.local_weight * local + settings.global_weight * float(np.mean(visits**-0.5))


class Rapid(Imitation):
    """Behaviour cloning on the steps of the best-scored episodes.

    Attributes:
        slots: The steps kept, the worst first. Of two equal scores, the newer is better.
        scores: Those of their episodes.
    """

    saved = Imitation.saved | state_keys("slots", "scores", visits="_visits")

    def __init__(self, settings: ImitationSettings, goals: Curriculum | None = None) -> None:
        super().__init__(settings, goals)
        self.slots, self.scores = np.zeros(0, np.int64), np.zeros(0)
        self._visits = np.zeros(COUNTERS, np.float32)
        self._episodes = 0

    def imitate(self, scale: float) -> dict[str, float]:
        settings, episodes, self._episodes = self.settings, self._episodes, 0
        if not episodes:
            return {}
        count = settings.updates * episodes
        batches = (self.agent.rng.choice(self.slots, settings.batch_size) for _ in range(count))
        loss = self._clone(batches, settings.entropy)
        return {
            "imitation/steps": len(self.slots),
            "imitation/score": float(self.scores.mean()),
            "loss/imitation": loss,
        }

    def _consider(self, episode: np.ndarray) -> None:
        keys = hash_rows(self.store.observations(episode)[:, : self.loop.env_codec.width])
        np.add.at(self._visits, keys % COUNTERS, np.float32(1))
        score = rapid_score(self._rewards(episode).sum(), keys, self._visits[keys % COUNTERS], self.settings)
        place = np.searchsorted(self.scores, score, side="right")
        slots = np.insert(self.slots, place, episode)
        scores = np.insert(self.scores, place, np.full(len(episode), score))
        excess = max(0, len(slots) - self.settings.capacity)
        self.store.release(slots[:excess])
        self.slots, self.scores = slots[excess:], scores[excess:]
        self._episodes += 1

    def _goals_changed(self, dropped: bool) -> None:
        if dropped:  # the best scores were earned at goals that are gone
            self.store.release(self.slots)
            self.slots, self.scores = self.slots[:0], self.scores[:0]
