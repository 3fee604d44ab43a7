"""MultiRoom: a chain of rooms, grown from a random first room and begun again whenever it gets stuck.

Twelve rooms take tens of thousands of attempts, so one attempt is kept to a single random draw and a few
integer operations. Backtracking would be quicker still, but would change which layouts are likely.
"""

import numpy as np

from offtrail.envs.grid import codes as c
from offtrail.envs.grid.placing import FRACTION, draw, enclose, fill, fraction, place, place_agent
from offtrail.kernels.compiling import compiled, helper

SIZE = 25
SMALLEST = 4
TRIES = 8  # to attach each room

# A new room may touch only the last one. The edges of the others, at most ten, are packed into four
# integers, a lane of 6 bits for each room, so that one subtraction compares an edge with them all.
LANE = 6
ONES = sum(1 << LANE * lane for lane in range(10))
GUARDS = ONES << LANE - 1

Edges = tuple[int, int, int, int]  # left, top, right, bottom; the last two lie just outside the room


@helper
def _at_least(lanes: int, others: int) -> int:
    """The guard bit of each lane whose number is at least the other's. All are below 32."""
    return (lanes | GUARDS) - others & GUARDS


@helper
def _fits(x: int, y: int, width: int, height: int, older: Edges) -> bool:
    """Whether the room is on the grid and clear of the older ones, with a gap on its right and below."""
    inside = (x >= 0) & (y >= 0) & (x + width <= SIZE) & (y + height < SIZE)
    overlaps = (
        _at_least((x + width) * ONES, older[0])
        & _at_least((y + height) * ONES, older[1])
        & _at_least(older[2], (x + 1) * ONES)
        & _at_least(older[3], (y + 1) * ONES)
    )
    return inside & (overlaps == 0)


@helper
def _split(bits: int, bound: int) -> tuple[int, int]:
    """A uniform integer below `bound` from a random fraction, and the fraction that is left."""
    bits *= bound
    return bits >> FRACTION, bits & ((1 << FRACTION) - 1)


@helper
def _either(condition: int, if_one: int, if_zero: int) -> int:
    """A choice by arithmetic, since the processor cannot predict a branch on a random bit."""
    return if_zero ^ (if_one ^ if_zero) & -condition


@helper
def _grow(rooms: np.ndarray, state: np.ndarray, largest: int) -> bool:
    """Try to fill `rooms` with rows of x, y, width, height, and the x and y of the door that leads in."""
    sizes = largest - SMALLEST + 1
    older = (0, 0, 0, 0)
    x, y = draw(state, 0, SIZE - 2), draw(state, 0, SIZE - 2)
    width, height = draw(state, SMALLEST, largest + 1), draw(state, SMALLEST, largest + 1)
    if not _fits(x, y, width, height, older):
        return False
    rooms[0, 0], rooms[0, 1], rooms[0, 2], rooms[0, 3] = x, y, width, height
    heading = 0
    for i in range(1, len(rooms)):
        for _ in range(TRIES):
            turn, bits = _split(fraction(state), 3)
            side = (heading + turn + 3) & 3  # any wall but the one with the way in
            vertical, backward = side & 1, side >> 1
            depth, bits = _split(bits, sizes)
            breadth, bits = _split(bits, sizes)
            depth, breadth = depth + SMALLEST, breadth + SMALLEST
            door, bits = _split(bits, _either(vertical, width, height) - 2)
            slide, bits = _split(bits, breadth - 2)

            # Measured across the wall with the door, and along it.
            wall = _either(vertical, y, x) + _either(backward, 0, _either(vertical, height, width) - 1)
            door += _either(vertical, x, y) + 1
            across, along = wall - _either(backward, depth - 1, 0), door - 1 - slide
            new_x, new_y = _either(vertical, along, across), _either(vertical, across, along)
            new_width, new_height = _either(vertical, breadth, depth), _either(vertical, depth, breadth)
            if _fits(new_x, new_y, new_width, new_height, older):
                break
        else:
            return False
        older = (
            older[0] << LANE | x,
            older[1] << LANE | y,
            older[2] << LANE | x + width,
            older[3] << LANE | y + height,
        )
        x, y, width, height, heading = new_x, new_y, new_width, new_height, side
        rooms[i, 0], rooms[i, 1], rooms[i, 2], rooms[i, 3] = x, y, width, height
        rooms[i, 4], rooms[i, 5] = _either(vertical, door, wall), _either(vertical, wall, door)
    return True


@compiled
def multi_room(grid: np.ndarray, state: np.ndarray, count: int, largest: int) -> None:
    rooms = np.empty((count, 6), np.int64)
    while not _grow(rooms, state, largest):
        pass
    fill(grid, 0, 0, SIZE, SIZE, c.EMPTY)
    colour = draw(state, 0, c.COLOURS)
    for i in range(count):
        enclose(grid, rooms[i, 0], rooms[i, 1], rooms[i, 2], rooms[i, 3])
        if i:
            colour = (colour + draw(state, 1, c.COLOURS)) % c.COLOURS  # never the last door's
            grid[rooms[i, 5], rooms[i, 4]] = c.DOOR | c.CLOSED | colour << c.COLOUR_SHIFT
    place_agent(grid, state, rooms[0, 0], rooms[0, 1], rooms[0, 2], rooms[0, 3])
    place(grid, state, rooms[-1, 0], rooms[-1, 1], rooms[-1, 2], rooms[-1, 3], c.GOAL_TILE)
