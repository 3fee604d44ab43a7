"""Goals that the agent sets itself at the edge of what it has achieved (Pitis et al. 2020)."""

import numpy as np
import torch

from offtrail.core.state import Stateful, state_keys
from offtrail.envs.goals import GoalRewards, Goals

CANDIDATES, WITNESSES, NEIGHBOURS = 128, 384, 5


class OwnGoals(Stateful):
    """If the task's goal is rarer than every achieved one, an episode first goes for the rarest of those.

    Only the acting policy sees such a goal. Steps are stored with the task's, and hindsight does the rest.
    """

    saved = state_keys(active="_active", targets="_targets")

    def __init__(self, share: float, goals: Goals, rewards: GoalRewards, rows: np.ndarray) -> None:
        self._share, self._goals, self._rewards = share, goals, rewards
        self._active, self._targets = np.zeros(len(rows), bool), goals.achieved(rows).copy()

    def shown(self, rows: np.ndarray) -> np.ndarray:
        """The envs' observations as the policy is to see them."""
        if self._active.any():
            self._goals.write(rows := rows.copy(), self._active, self._targets)
        return rows

    def begin(
        self, starting: np.ndarray, rows: np.ndarray, achieved: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Choose for the envs whose episodes are `starting`. Returns those that got their own goal."""
        self._active &= ~starting
        for env in np.flatnonzero(starting & (rng.random(len(rows)) < self._share)):
            sample = achieved[rng.integers(len(achieved), size=CANDIDATES + WITNESSES)]
            gaps = rarity(
                np.concatenate([self._goals.desired(rows[env, None]), sample[:CANDIDATES]]),
                sample[CANDIDATES:],
            )
            if gaps[0] > gaps[1:].max():
                self._active[env], self._targets[env] = True, sample[gaps[1:].argmax()]
        return self._active & starting

    def follow(self, rows: np.ndarray, infos: np.ndarray) -> None:
        """An env that has reached its own goal goes on to the task's."""
        if (active := self._active).any():
            targets, infos = self._targets[active], infos[active]
            paid = self._rewards(self._goals.achieved(rows[active]), targets, infos)
            active[active.copy()] = paid < self._rewards(targets, targets, infos)

    def end_episodes(self) -> None:
        self._active[:] = False


def rarity(goals: np.ndarray, witnesses: np.ndarray) -> np.ndarray:
    """Each goal's mean distance to the nearest few witnesses. That to all of them breaks ties."""
    points, others = (
        torch.from_numpy(each.reshape(len(each), -1).astype(float)) for each in (goals, witnesses)
    )
    distances = torch.cdist(points, others)
    return (distances.topk(NEIGHBOURS, largest=False).values.mean(1) + 1e-3 * distances.mean(1)).numpy()
