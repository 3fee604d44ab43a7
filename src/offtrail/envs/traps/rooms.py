"""Traps on a grid, with four moves."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from offtrail.envs.traps.base import AGENT, DANGER, FLOOR, LURE, MOVES, PRIZE, WALL, Trap, whole

SIDE, MIDDLE = 7, 3


class Rooms(Trap):
    """Rooms of 7 x 7 in a row, with doors at alternate ends and the prize at the far wall.

    Args:
        clock: Whether the elapsed time is observed.
        noise: How many uniformly random numbers are observed.
        lure: If above 0, what a tile three steps from the start pays. It ends the episode.
        cost: What each step costs.
        timeout_terminates: Whether the time limit terminates, in place of truncating.
        slip: The chance that a random move replaces the action.
        shuffled: Whether each episode has a random start and random doors. The next door is observed.
    """

    def __init__(
        self,
        rooms: int = 6,
        clock: bool = False,
        noise: int = 0,
        lure: float = 0.0,
        cost: float = 0.0,
        timeout_terminates: bool = False,
        slip: float = 0.0,
        shuffled: bool = False,
        time_limit: int = 200,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(time_limit, render_mode)
        self.rooms, self.noise = whole("rooms", rooms, 1, 1000), whole("noise", noise, 0, 10_000)
        self.width, self.clock, self.lure, self.cost = SIDE * rooms, clock, lure, cost
        self.timeout_terminates, self.slip, self.shuffled = timeout_terminates, slip, shuffled
        self.doors = [(1, 5)[room % 2] for room in range(rooms - 1)] + [MIDDLE]  # the last is the prize's row
        self.observation_space = Box(0, 1, (2 + shuffled + clock + noise,), np.float32)
        self.action_space = Discrete(len(MOVES))

    def begin(self) -> None:
        self.x = self.y = MIDDLE
        if self.shuffled:
            self.x, self.y, *self.doors[:-1] = self.np_random.integers(SIDE, size=self.rooms + 1).tolist()

    def move(self, action: Any) -> tuple[float, bool, bool]:
        if self.slip and self.np_random.random() < self.slip:
            action = self.np_random.integers(len(MOVES))
        dx, dy = MOVES[action]
        x, self.y = min(max(self.x + dx, 0), self.width - 1), min(max(self.y + dy, 0), SIDE - 1)
        if x // SIDE == self.x // SIDE or self._passes(min(x, self.x) // SIDE):
            self.x = x
        success = self.x == self.width - 1 and self.y == MIDDLE
        lured = self.lure > 0 and self.x == 0 and self.y == MIDDLE
        timeout = self.timeout_terminates and self.elapsed >= self.time_limit
        return success + self.lure * lured - self.cost, success or lured or timeout, success

    def observe(self) -> Any:
        entries = [self.x / self.width, self.y / SIDE]
        if self.shuffled:
            entries.append(self.doors[self.x // SIDE] / SIDE)
        if self.clock:
            entries.append(self.elapsed / self.time_limit)
        if self.noise:
            entries += self.np_random.random(self.noise).tolist()
        return np.array(entries, np.float32)

    def draw(self) -> np.ndarray:
        tiles = np.full((SIDE, self.width + self.rooms - 1), FLOOR)
        for room, door in enumerate(self.doors[:-1]):
            tiles[np.arange(SIDE) != door, (SIDE + 1) * room + SIDE] = WALL
        tiles[MIDDLE, -1], tiles[MIDDLE, 0] = PRIZE, LURE if self.lure else FLOOR
        tiles[self.y, self.x + self.x // SIDE] = AGENT
        return tiles

    def _passes(self, room: int) -> bool:
        """Whether the agent can go between this room and the next."""
        return self.y == self.doors[room]


class KeyDoor(Rooms):
    """The agent starts in the middle room. The last door needs the key from the first room's corner."""

    def __init__(self, rooms: int = 5, time_limit: int = 250, render_mode: str | None = None) -> None:
        super().__init__(whole("rooms", rooms, 2, 1000), time_limit=time_limit, render_mode=render_mode)
        self.observation_space = Dict(position=self.observation_space, key=Discrete(2))

    def begin(self) -> None:
        self.x, self.y, self.has_key = (self.rooms - 1) // 2 * SIDE + MIDDLE, MIDDLE, False

    def move(self, action: Any) -> tuple[float, bool, bool]:
        result = super().move(action)
        self.has_key |= self.x == 0 and self.y == SIDE - 1
        return result

    def observe(self) -> Any:
        return {"position": super().observe(), "key": int(self.has_key)}

    def draw(self) -> np.ndarray:
        tiles = super().draw()
        if not self.has_key:
            tiles[-1, 0] = tiles[self.doors[-2], -SIDE - 1] = LURE
        return tiles

    def _passes(self, room: int) -> bool:
        return super()._passes(room) and (self.has_key or room < self.rooms - 2)


class Bridge(Trap):
    """A winding bridge three tiles wide. Stepping off it ends the episode and costs 0.1."""

    def __init__(self, length: int = 40, time_limit: int = 150, render_mode: str | None = None) -> None:
        super().__init__(time_limit, render_mode)
        self.length = whole("length", length, 2, 1000)
        self.centres = [2 + abs(x // 2 % 12 - 6) for x in range(length)]
        self.observation_space, self.action_space = MultiDiscrete([length, 11]), Discrete(len(MOVES))

    def begin(self) -> None:
        self.x, self.y = 0, self.centres[0]

    def move(self, action: Any) -> tuple[float, bool, bool]:
        dx, dy = MOVES[action]
        self.x, self.y = max(self.x + dx, 0), self.y + dy
        if abs(self.y - self.centres[self.x]) > 1:
            return -0.1, True, False
        success = self.x == self.length - 1
        return success, success, success

    def observe(self) -> np.ndarray:
        return np.array([self.x, self.y], np.int64)

    def draw(self) -> np.ndarray:
        tiles = np.where(abs(np.arange(11)[:, None] - self.centres) > 1, DANGER, FLOOR)
        tiles[tiles[:, -1] == FLOOR, -1] = PRIZE
        tiles[self.y, self.x] = AGENT
        return tiles
