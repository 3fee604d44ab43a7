"""Steps held until their episode ends, and from then on for as long as their owner wants them."""

from typing import Any

import numpy as np

from offtrail.core.memory import check_fits
from offtrail.core.observations import ObservationCodec
from offtrail.core.state import Stateful
from offtrail.replay.columns import Columns, Layout, bytes_per_row
from offtrail.replay.observations import ObservationStore


class EpisodeStore(Stateful):
    """Each step lies in a slot, and an episode is the array of its slots, so keeping one copies nothing.

    Of an open episode only the last `longest` steps are held. Between calls of `add`, the owner may
    keep `capacity` slots of finished episodes, and must `release` the others.

    Attributes:
        columns: An array [slot, ...] for each name in `layout`.
    """

    def __init__(
        self,
        codec: ObservationCodec,
        layout: Layout,
        capacity: int,
        num_envs: int,
        longest: int,
    ) -> None:
        slots = capacity + num_envs * longest
        per_step = ObservationStore.bytes_per_step(codec, rows=1) + 16 + bytes_per_row(layout)
        fix = "Lower imitation.capacity, imitation.longest or task.num_envs."
        check_fits(slots * per_step, f"A store of {slots:,} steps to imitate", fix)
        self.columns = Columns(layout, slots)
        self._store = ObservationStore(codec, slots)
        self._open = np.zeros((num_envs, longest), np.int64)  # a ring for each env
        self._lengths = np.zeros(num_envs, np.int64)
        self._free: list[int] = []
        self._used = 0

    def add(
        self, observations: np.ndarray, ends: np.ndarray, valid: np.ndarray, **columns: np.ndarray
    ) -> list[np.ndarray]:
        """Store the valid rows of one vector step, all [env, ...], and return the episodes that it ends."""
        envs, longest = valid.nonzero()[0], self._open.shape[1]
        lengths = self._lengths[envs]
        growing = lengths < longest
        self._open[envs[growing], lengths[growing]] = self._take(int(growing.sum()))
        slots = self._open[envs, lengths % longest]
        self._lengths[envs] += 1
        self._store.write(slots, observations[envs])
        self.columns.write(slots, columns, envs)
        return [self._close(env) for env in (ends & valid).nonzero()[0]]

    def observations(self, slots: np.ndarray) -> np.ndarray:
        return self._store.read(slots)

    def release(self, slots: np.ndarray) -> None:
        self._free += slots.tolist()

    def drop_open_episodes(self) -> None:
        for env in range(len(self._lengths)):
            self.release(self._close(env))

    def _close(self, env: int) -> np.ndarray:
        length, longest = self._lengths[env], self._open.shape[1]
        self._lengths[env] = 0
        return self._open[env, np.arange(max(0, length - longest), length) % longest]

    def _take(self, count: int) -> list[int]:
        if (missing := count - len(self._free)) > 0:
            self._free += range(self._used, self._used + missing)
            self._used += missing
        return [self._free.pop() for _ in range(count)]

    def state_dict(self) -> dict[str, Any]:
        """Views of the part in use: write them out before the next `add`."""
        return {
            "used": self._used,
            "free": np.array(self._free, np.int64),
            "lengths": self._lengths,
            "open": self._open[:, : self._lengths.max()],
            "columns": self.columns.head(self._used),
            "store": self._store.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._used, self._free = state["used"], state["free"].tolist()
        self._lengths[:] = state["lengths"]
        self._open[:, : self._lengths.max()] = state["open"]
        self.columns.write(slice(self._used), state["columns"])
        self._store.load_state_dict(state["store"])
