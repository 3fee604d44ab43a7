"""MultiRoom: a chain of rooms, grown from a random first room and begun again whenever it gets stuck."""

import numpy as np
from numba import njit

from offtrail.envs.grid import codes as c
from offtrail.envs.grid.placing import FRACTION, draw, enclose, fill, fraction, place, place_agent

SIZE = 25
SMALLEST = 4
TRIES = 8  # to attach each room


@njit
def _split(bits: int, bound: int) -> tuple[int, int]:
    """A uniform integer below `bound` from a random fraction, and the fraction that is left."""
    bits *= bound
    return bits >> FRACTION, bits & ((1 << FRACTION) - 1)


@njit
def _grow(rooms: np.ndarray, state: np.ndarray, largest: int) -> None:
    """Fill `rooms` with rows of x, y, width, height and the x and y of the door that leads in."""
    sizes = largest - SMALLEST + 1
    count = tries = x = y = width = height = side = 0
    while count < len(rooms):
        bits = fraction(state)
        new_width, bits = _split(bits, sizes)
        new_height, bits = _split(bits, sizes)
        new_width += SMALLEST
        new_height += SMALLEST
        if count == 0:
            new_x, bits = _split(bits, SIZE - 2)
            new_y, bits = _split(bits, SIZE - 2)
            new_side = door_x = door_y = 0
        else:
            turn, bits = _split(bits, 3)
            new_side = (side + turn + 3) & 3  # any wall but the one with the way in
            door, bits = _split(bits, (width if new_side & 1 else height) - 2)
            slide, bits = _split(bits, (new_width if new_side & 1 else new_height) - 2)
            if new_side & 1:
                door_x, door_y = x + 1 + door, y + height - 1 if new_side == 1 else y
                new_x, new_y = door_x - 1 - slide, door_y if new_side == 1 else y - new_height + 1
            else:
                door_x, door_y = x + width - 1 if new_side == 0 else x, y + 1 + door
                new_x, new_y = door_x if new_side == 0 else x - new_width + 1, door_y - 1 - slide
        fits = (new_x >= 0) & (new_y >= 0) & (new_x + new_width <= SIZE) & (new_y + new_height < SIZE)
        for i in range(count - 1):
            fits &= (
                (new_x + new_width < rooms[i, 0])
                | (rooms[i, 0] + rooms[i, 2] <= new_x)
                | (new_y + new_height < rooms[i, 1])
                | (rooms[i, 1] + rooms[i, 3] <= new_y)
            )
        if fits:
            x, y, width, height, side = new_x, new_y, new_width, new_height, new_side
            rooms[count, 0], rooms[count, 1], rooms[count, 2], rooms[count, 3] = x, y, width, height
            rooms[count, 4], rooms[count, 5] = door_x, door_y
            count += 1
            tries = 0
        else:
            tries += 1
            if tries == TRIES:
                count = tries = 0


@njit(cache=True)
def multi_room(grid: np.ndarray, state: np.ndarray, count: int, largest: int) -> None:
    rooms = np.empty((count, 6), np.int64)
    _grow(rooms, state, largest)
    fill(grid, 0, 0, SIZE, SIZE, c.EMPTY)
    colour = draw(state, 0, c.COLOURS)
    for i in range(count):
        enclose(grid, rooms[i, 0], rooms[i, 1], rooms[i, 2], rooms[i, 3])
        if i:
            colour = (colour + draw(state, 1, c.COLOURS)) % c.COLOURS  # never the last door's
            grid[rooms[i, 5], rooms[i, 4]] = c.DOOR | c.CLOSED | colour << c.COLOUR_SHIFT
    place_agent(grid, state, rooms[0, 0], rooms[0, 1], rooms[0, 2], rooms[0, 3])
    place(grid, state, rooms[-1, 0], rooms[-1, 1], rooms[-1, 2], rooms[-1, 3], c.GOAL_TILE)
