"""Layouts in one walled rectangle, with a goal tile to reach."""

import numpy as np

from offtrail.envs.grid import codes as c
from offtrail.envs.grid.placing import (
    draw,
    enclose,
    fill,
    free_spot,
    place,
    place_agent,
    shuffled,
)
from offtrail.kernels.compiling import compiled, helper, kernel


@helper
def _corner_to_corner(grid: np.ndarray, state: np.ndarray) -> int:
    """An empty square with the agent at the top left and the goal at the bottom right. Returns its size."""
    size = len(grid)
    enclose(grid, 0, 0, size, size)
    grid[size - 2, size - 2] = c.GOAL_TILE
    state[c.X], state[c.Y], state[c.HEADING] = 1, 1, 0
    return size


@kernel
def empty(grid: np.ndarray, state: np.ndarray, random_start: bool) -> None:
    """Empty, and Dynamic-Obstacles if the state row has room for obstacles."""
    size = _corner_to_corner(grid, state)
    if random_start:
        place_agent(grid, state, 0, 0, size, size)
    for slot in range(c.OBSTACLES, len(state), 2):
        x, y = free_spot(grid, state, 0, 0, size, size, 1)
        grid[y, x] = c.BALL | c.BLUE
        state[slot], state[slot + 1] = x, y


@kernel
def door_key(grid: np.ndarray, state: np.ndarray) -> None:
    size = _corner_to_corner(grid, state)
    wall = draw(state, 2, size - 2)
    fill(grid, wall, 0, 1, size, c.WALL_TILE)
    grid[draw(state, 1, size - 2), wall] = c.DOOR | c.YELLOW | c.LOCKED
    place_agent(grid, state, 0, 0, wall, size)
    place(grid, state, 0, 0, wall, size, c.KEY | c.YELLOW)


@kernel
def four_rooms(grid: np.ndarray, state: np.ndarray) -> None:
    size = len(grid)
    half = size // 2
    for x in (0, half):
        for y in (0, half):
            enclose(grid, x, y, half + 1, half + 1)
    for start in (0, half):
        grid[draw(state, start + 1, start + half), half] = c.EMPTY
        grid[half, draw(state, start + 1, start + half)] = c.EMPTY
    place_agent(grid, state, 0, 0, size, size)
    place(grid, state, 0, 0, size, size, c.GOAL_TILE)


@compiled
def locked_room(grid: np.ndarray, state: np.ndarray) -> None:
    """A corridor between two columns of three rooms. One is locked and holds the goal, another its key."""
    size = len(grid)
    width, height = size // 2 - 1, size // 3 + 1
    enclose(grid, 0, 0, size, size)
    colours = shuffled(state, c.COLOURS)
    locked = draw(state, 0, 6)
    with_key = (locked + draw(state, 1, 6)) % 6
    state[c.X], state[c.Y] = size // 2, 1
    for room in range(6):
        x, y = room % 2 * (size - width), room // 2 * (height - 1)
        enclose(grid, x, y, width, height)
        door = c.DOOR | colours[room] << c.COLOUR_SHIFT | (c.LOCKED if room == locked else c.CLOSED)
        grid[y + height // 2, x if room % 2 else width - 1] = door
        if room == locked:
            place(grid, state, x, y, width, height, c.GOAL_TILE)
        if room == with_key:
            place(grid, state, x, y, width, height, c.KEY | colours[locked] << c.COLOUR_SHIFT)
    place_agent(grid, state, width, 0, size - 2 * width, size)


@kernel
def lava_gap(grid: np.ndarray, state: np.ndarray) -> None:
    size = _corner_to_corner(grid, state)
    x = draw(state, 2, size - 2)
    fill(grid, x, 1, 1, size - 2, c.LAVA_TILE)
    grid[draw(state, 1, size - 1), x] = c.EMPTY


@kernel
def dist_shift(grid: np.ndarray, state: np.ndarray, second_row: int) -> None:
    height, width = grid.shape
    enclose(grid, 0, 0, width, height)
    for y in (1, second_row):
        fill(grid, 3, y, width - 6, 1, c.LAVA_TILE)
    grid[1, width - 2] = c.GOAL_TILE
    state[c.X], state[c.Y], state[c.HEADING] = 1, 1, 0


@helper
def _next_river(rivers: int, after: int) -> int:
    line = after + 1
    while not rivers >> line & 1:
        line += 1
    return line


@compiled
def crossing(grid: np.ndarray, state: np.ndarray, count: int, tile: int) -> None:
    """`count` rivers on even columns and rows, each with one gap on a path that only goes east or south."""
    size = _corner_to_corner(grid, state)
    lines = (size - 3) // 2
    columns = rows = 1 << (size - 1)  # a bit for each river, and for the far wall
    eastward = 0
    for river in shuffled(state, 2 * lines)[:count]:
        line = 2 + 2 * (river % lines)
        if river < lines:
            fill(grid, line, 1, 1, size - 2, tile)
            columns |= 1 << line
            eastward += 1
        else:
            fill(grid, 1, line, size - 2, 1, tile)
            rows |= 1 << line
    x = y = 0
    for move in shuffled(state, count):
        right, bottom = _next_river(columns, x), _next_river(rows, y)
        if move < eastward:
            grid[draw(state, y + 1, bottom), right] = c.EMPTY
            x = right
        else:
            grid[bottom, draw(state, x + 1, right)] = c.EMPTY
            y = bottom
