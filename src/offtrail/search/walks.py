"""Playing one episode in a restorer's first env."""

from collections.abc import Callable
from typing import Any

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
        taken: The actions since `path`, each [1, width].
    """

    def __init__(
        self, restorer: Restorer, seed: int, path: np.ndarray | None = None, reseeds: np.ndarray | None = None
    ) -> None:
        self._restorer, self._seed = restorer, seed
        path = np.zeros((0, restorer.action_codec.width), np.float32) if path is None else path
        self._path = path if reseeds is None else path[:0]
        self.last = restorer.replay(FIRST, seed, [self._path])
        self.score, self.taken = float(self.last.rewards[0]), list[np.ndarray]()
        if reseeds is not None:
            for action, reseed in zip(path[:, None], reseeds.tolist(), strict=True):
                if not self.ended:
                    self.step(action, reseed)
            self._path, self.taken = path, []

    @property
    def ended(self) -> bool:
        return bool(self.last.terminateds[0] or self.last.truncateds[0])

    @property
    def masks(self) -> np.ndarray | None:
        return None if self._restorer.masks is None else self._restorer.masks[:1]

    def allows(self, action: np.ndarray) -> bool:
        codec, masks = self._restorer.action_codec, self.masks
        return masks is None or bool(codec.allows(action.astype(codec.dtype), masks)[0])

    def step(self, action: np.ndarray, reseed: int = 0) -> Reached:
        if reseed:
            self._restorer.reseed(FIRST, [reseed])
        try:
            self.last = self._restorer.step(FIRST, action)
        except EnvCrash as crash:
            raise crash.after(self._seed, lambda _: np.concatenate([self._path, *self.taken])) from None
        self.taken.append(action)
        self.score += float(self.last.rewards[0])
        return self.last

    def follow(self, actions: np.ndarray, until: Callable[[Reached], Any] = lambda _: False) -> "Walk":
        """Take the actions, until the episode ends, one of them is illegal, or `until(last)` holds."""
        for action in actions[:, None]:
            if self.ended or until(self.last) or not self.allows(action):
                break
            self.step(action)
        return self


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
