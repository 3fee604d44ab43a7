"""Playing one episode in one env of a restorer."""

import numpy as np

from offtrail.cells.base import arrays_of
from offtrail.core.arrays import own_info
from offtrail.envs import success
from offtrail.envs.restoring.faults import EnvCrash
from offtrail.envs.restoring.restorers import Reached, Restorer
from offtrail.envs.task import Episode, Task

FIRST = np.arange(1)


class Walk:
    """Starts with `reset(seed=seed)` and the packed actions of `path`, which may need `reseeds`.

    Attributes:
        last: What the env has come to.
    """

    def __init__(
        self,
        restorer: Restorer,
        seed: int,
        path: np.ndarray | None = None,
        reseeds: np.ndarray | None = None,
        which: np.ndarray = FIRST,
    ) -> None:
        self.restorer, self._seed, self._which = restorer, seed, which
        path = np.zeros((0, restorer.action_codec.width), np.float32) if path is None else path
        self._taken = [path if reseeds is None else path[:0]]
        self.last = restorer.replay(which, seed, self._taken)
        self.score = float(self.last.rewards[0])
        for action, reseed in () if reseeds is None else zip(path[:, None], reseeds.tolist(), strict=True):
            if not self.ended:
                self.step(action, reseed)

    @property
    def ended(self) -> bool:
        return bool(self.last.terminateds[0] or self.last.truncateds[0])

    @property
    def masks(self) -> np.ndarray | None:
        return None if self.restorer.masks is None else self.restorer.masks[self._which]

    def allows(self, action: np.ndarray) -> bool:
        codec, masks = self.restorer.action_codec, self.masks
        return masks is None or bool(codec.allows(action.astype(codec.dtype), masks)[0])

    def step(self, action: np.ndarray, reseed: int = 0) -> Reached:
        if reseed:
            self.restorer.reseed(self._which, [reseed])
        try:
            self.last = self.restorer.step(self._which, action)
        except EnvCrash as crash:
            raise crash.after(self._seed, lambda _: np.concatenate(self._taken)) from None
        self._taken.append(action)
        self.score += float(self.last.rewards[0])
        return self.last


def succeeded(task: Task, step: Reached, position: int, score: float, length: int) -> bool | None:
    """Whether an episode has solved the task with this step. None if nothing defines that, or not yet."""
    terminated, reward = bool(step.terminateds[position]), float(step.rewards[position])
    ended = terminated or step.truncateds[position]
    if not (ended or position in flagged(task, step)):
        return None
    episode = Episode(score, length, terminated, reward, own_info(arrays_of(step.info), position))
    won = success.succeeded(task, episode)
    return won if won or ended else None


def flagged(task: Task, step: Reached) -> list[int]:
    """The positions of the envs whose info reports a success that counts at any step."""
    flags = None if task.success_return is not None else success.reached(task, step.info)
    return [] if flags is None else np.flatnonzero(flags).tolist()
