"""A map of the goals that have been achieved, which tells the way round a wall."""

import numpy as np
import scipy

from offtrail.core.state import Stateful, state_keys

LANDMARKS = 64
AHEAD = 2  # moves between landmarks
SAMPLE, GROWTH = 50_000, 1.1  # the map is drawn from so many steps, whenever replay has grown by this factor


class Waypoints(Stateful):
    """Landmarks spread over the achieved goals, joined where a step went from near one to near another.

    Goals are [n, entries].

    Attributes:
        due: The number of stored steps at which to draw the map again.
    """

    saved = state_keys("due", landmarks="_landmarks", ahead="_ahead")

    def __init__(self) -> None:
        self.due, self._landmarks = 0.0, np.zeros((0, 0))
        self._ahead = np.zeros((0, 0), np.int64)  # for a landmark and the goal's, that to make for, or -1

    def draw(self, before: np.ndarray, after: np.ndarray, stored: int) -> None:
        """From the achieved goals of a sample of steps. Each landmark is the farthest from those before."""
        chosen, gaps = [0], np.full(len(after), np.inf)
        while (
            len(chosen) < LANDMARKS
            and (gaps := np.minimum(gaps, _distances(after[chosen[-1:]], after)[0])).any()
        ):
            chosen.append(int(gaps.argmax()))
        self.due, self._landmarks = GROWTH * stored, after[chosen].astype(float)
        joined = np.zeros((len(chosen), len(chosen)))
        joined[self._nearest(before), self._nearest(after)] = 1
        lengths = joined * _distances(self._landmarks, self._landmarks)
        nearer = scipy.sparse.csgraph.shortest_path(lengths, directed=False, return_predecessors=True)[
            1
        ].T  # negative if none
        ahead, goals = np.indices(lengths.shape)
        for _ in range(AHEAD):
            ahead = np.where(ahead < 0, -1, nearer[ahead.clip(0), goals])
        self._ahead = np.where((ahead < 0) | (ahead == goals), -1, ahead)

    def gain(self, before: np.ndarray, after: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """How much nearer each move came to its waypoint. That is the goal, if near or off the map."""
        ahead = self._ahead[self._nearest(before), self._nearest(goals)]
        targets = np.where(ahead[:, None] < 0, goals, self._landmarks[ahead])
        return np.linalg.norm(targets - before, axis=1) - np.linalg.norm(targets - after, axis=1)

    def _nearest(self, points: np.ndarray) -> np.ndarray:
        return _distances(points, self._landmarks).argmin(1)


def _distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    return scipy.spatial.distance.cdist(points, others)
