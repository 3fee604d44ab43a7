"""Random draws and the drawing steps that the engine and the layout generators share."""

import numpy as np

from offtrail.envs.grid.codes import (
    COLOUR_SHIFT,
    COLOURS,
    EMPTY,
    HEADING,
    RANDOM,
    WALL_TILE,
    X,
    Y,
)
from offtrail.kernels.compiling import callee, helper
from offtrail.kernels.splitmix import next_bits

FRACTION = 52
"""The bits of a random fraction. Times a bound of up to 2048, it still fits an int64."""


@helper
def fraction(state: np.ndarray) -> int:
    """The next FRACTION random bits of this world's own stream (SplitMix64)."""
    return int(np.int64(next_bits(state[RANDOM:]) >> np.uint64(64 - FRACTION)))


@helper
def draw(state: np.ndarray, low: int, high: int) -> int:
    """A uniform integer from `low` up to, but not including, `high`."""
    return low + (fraction(state) * (high - low) >> FRACTION)


@helper
def draw_colour(state: np.ndarray) -> int:
    return draw(state, 0, COLOURS) << COLOUR_SHIFT


@callee
def shuffled(state: np.ndarray, count: int) -> np.ndarray:
    """The numbers below `count`, in a uniformly random order."""
    order = np.empty(count, np.int64)
    for i in range(count):
        j = draw(state, 0, i + 1)
        order[i] = order[j]
        order[j] = i
    return order


@helper
def offset(heading: int) -> tuple[int, int]:
    """One step east (0), south (1), west (2) or north (3)."""
    sign = 1 - (heading & 2)
    return (0, sign) if heading & 1 else (sign, 0)


@helper
def fill(grid: np.ndarray, x: int, y: int, width: int, height: int, tile: int) -> None:
    for row in range(y, y + height):
        for column in range(x, x + width):
            grid[row, column] = tile


@helper
def enclose(grid: np.ndarray, x: int, y: int, width: int, height: int) -> None:
    """Draw an empty room whose walls are the edge of this rectangle."""
    fill(grid, x, y, width, height, WALL_TILE)
    fill(grid, x + 1, y + 1, width - 2, height - 2, EMPTY)


@helper
def free_spot(
    grid: np.ndarray, state: np.ndarray, x: int, y: int, width: int, height: int, clearance: int
) -> tuple[int, int]:
    """A uniformly chosen empty tile of the rectangle, at least `clearance` steps from the agent."""
    while True:
        column, row = draw(state, x, x + width), draw(state, y, y + height)
        if grid[row, column] == EMPTY and abs(column - state[X]) + abs(row - state[Y]) >= clearance:
            return column, row


@helper
def place(grid: np.ndarray, state: np.ndarray, x: int, y: int, width: int, height: int, tile: int) -> None:
    """Put `tile` somewhere free in the rectangle, not under the agent."""
    column, row = free_spot(grid, state, x, y, width, height, 1)
    grid[row, column] = tile


@helper
def place_agent(grid: np.ndarray, state: np.ndarray, x: int, y: int, width: int, height: int) -> None:
    """Put the agent somewhere free in the rectangle, facing any way."""
    state[X], state[Y] = free_spot(grid, state, x, y, width, height, 0)
    state[HEADING] = draw(state, 0, 4)
