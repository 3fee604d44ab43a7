"""Layouts on a lattice of equal square rooms: KeyCorridor, the Unlock family and ObstructedMaze.

A room is a (column, row) pair, and `size` counts both of its walls.
"""

import numpy as np

from offtrail.envs.grid import codes as c
from offtrail.envs.grid.placing import (
    draw,
    draw_colour,
    enclose,
    fill,
    free_spot,
    offset,
    place_agent,
    shuffled,
)
from offtrail.kernels.compiling import callee, compiled, helper, kernel

Room = tuple[int, int]
SIZE = 6  # of every room outside KeyCorridor


@helper
def _lattice(grid: np.ndarray, state: np.ndarray, size: int) -> None:
    """Draw the rooms. Until it is placed, the agent stands in the middle one and keeps objects away."""
    pitch = size - 1
    rows, columns = grid.shape[0] // pitch, grid.shape[1] // pitch
    for row in range(rows):
        for column in range(columns):
            enclose(grid, column * pitch, row * pitch, size, size)
    state[c.X], state[c.Y] = columns // 2 * pitch + size // 2, rows // 2 * pitch + size // 2


@helper
def _add_door(grid: np.ndarray, state: np.ndarray, size: int, room: Room, side: int, door: int) -> Room:
    """Put `door` anywhere along one side of the room. Returns the x and y just inside it."""
    along, across = draw(state, 1, size - 1), size - 1 if side < 2 else 0
    x = room[0] * (size - 1) + (along if side & 1 else across)
    y = room[1] * (size - 1) + (across if side & 1 else along)
    grid[y, x] = door
    dx, dy = offset(side)
    return x - dx, y - dy


@helper
def _add_object(grid: np.ndarray, state: np.ndarray, size: int, room: Room, tile: int) -> None:
    x, y = free_spot(grid, state, room[0] * (size - 1), room[1] * (size - 1), size, size, 2)
    grid[y, x] = tile


@helper
def _add_agent(grid: np.ndarray, state: np.ndarray, size: int, room: Room) -> None:
    """Put the agent in the room, facing neither an object nor a door."""
    while True:
        place_agent(grid, state, room[0] * (size - 1), room[1] * (size - 1), size, size)
        dx, dy = offset(state[c.HEADING])
        if grid[state[c.Y] + dy, state[c.X] + dx] & c.KIND_BITS <= c.WALL:
            return


@callee
def _connect(grid: np.ndarray, state: np.ndarray, size: int, rows: int, locked_row: int) -> None:
    """Add doors in random walls, none of them the locked room's, until every room can be reached."""
    locked = 3 * locked_row + 2
    group = np.empty(3 * rows, np.int64)  # rooms that are joined share a number
    for room in range(3 * rows):
        group[room] = 1 if room % 3 == 1 or room == locked else room
    groups = 2 * rows
    for wall in shuffled(state, 6 * rows):  # the east and south wall of each room
        room, side = wall // 2, wall % 2
        column, row = room % 3, room // 3
        beyond = room + (3 if side else 1)
        if (column == 1 or row == rows - 1) if side else column == 2:
            continue  # inside the corridor, or an outer wall
        if locked in (room, beyond):
            continue
        _add_door(grid, state, size, (column, row), side, c.DOOR | c.CLOSED | draw_colour(state))
        kept, merged = group[room], group[beyond]
        if kept != merged:
            for other in range(3 * rows):
                if group[other] == merged:
                    group[other] = kept
            groups -= 1
            if groups == 1:
                return


@compiled
def key_corridor(grid: np.ndarray, state: np.ndarray, size: int, rows: int) -> None:
    """A corridor with the key in a room on its left, and the ball behind a locked door on its right."""
    _lattice(grid, state, size)
    fill(grid, size, 1, size - 2, len(grid) - 2, c.EMPTY)
    locked_row, colour = draw(state, 0, rows), draw_colour(state)
    _add_door(grid, state, size, (2, locked_row), 2, c.DOOR | c.LOCKED | colour)
    _add_object(grid, state, size, (2, locked_row), c.BALL | c.TARGET | draw_colour(state))
    _add_object(grid, state, size, (0, draw(state, 0, rows)), c.KEY | colour)
    _add_agent(grid, state, size, (1, rows // 2))
    _connect(grid, state, size, rows, locked_row)


@kernel
def unlock(grid: np.ndarray, state: np.ndarray, pick_up: bool, blocked: bool) -> None:
    """Two rooms and a locked door. The task is to open it, or to pick up the box behind it."""
    _lattice(grid, state, SIZE)
    colour = draw_colour(state)
    x, y = _add_door(grid, state, SIZE, (0, 0), 0, c.DOOR | c.LOCKED | colour | (0 if pick_up else c.TARGET))
    if pick_up:
        _add_object(grid, state, SIZE, (1, 0), c.BOX | c.TARGET | draw_colour(state))
    if blocked:
        grid[y, x] = c.BALL | draw_colour(state)
    _add_object(grid, state, SIZE, (0, 0), c.KEY | colour)
    _add_agent(grid, state, SIZE, (0, 0))


@helper
def _add_lock(grid: np.ndarray, state: np.ndarray, room: Room, side: int, number: int, blocked: bool) -> None:
    x, y = _add_door(grid, state, SIZE, room, side, c.DOOR | c.LOCKED | number << c.COLOUR_SHIFT)
    if blocked:
        grid[y, x] = c.BALL | c.GREEN


@helper
def _add_key(grid: np.ndarray, state: np.ndarray, room: Room, number: int, boxed: bool) -> None:
    tile = c.BOX | c.GREY | (number + 1) << c.INSIDE_SHIFT if boxed else c.KEY | number << c.COLOUR_SHIFT
    _add_object(grid, state, SIZE, room, tile)


@kernel
def obstructed_pair(grid: np.ndarray, state: np.ndarray, boxed: bool, blocked: bool) -> None:
    """The ObstructedMaze tasks of two rooms."""
    _lattice(grid, state, SIZE)
    number = draw(state, 0, c.COLOURS)
    _add_lock(grid, state, (0, 0), 0, number, blocked)
    _add_key(grid, state, (0, 0), number, boxed)
    _add_object(grid, state, SIZE, (1, 0), c.BALL | c.BLUE | c.TARGET)
    _add_agent(grid, state, SIZE, (0, 0))


@compiled
def obstructed_maze(
    grid: np.ndarray, state: np.ndarray, boxed: bool, blocked: bool, quarters: int, start: int, mended: bool
) -> None:
    """Nine rooms, with the agent in column `start` and the ball in a corner.

    Each of `quarters` side rooms has two locked doors and their keys. Unless `mended`, the ball that blocks
    the second door may replace the first key, as in `minigrid`'s v0 tasks.
    """
    _lattice(grid, state, SIZE)
    numbers = shuffled(state, c.COLOURS)
    for side in range(quarters):
        _add_door(grid, state, SIZE, (1, 1), side, c.DOOR | c.CLOSED | numbers[side] << c.COLOUR_SHIFT)
        dx, dy = offset(side)
        room, first, second = (1 + dx, 1 + dy), numbers[side - 1], numbers[side + 1]
        _add_lock(grid, state, room, (side + 3) % 4, first, blocked)
        if not mended:
            _add_key(grid, state, room, first, boxed)
        _add_lock(grid, state, room, (side + 1) % 4, second, blocked)
        if mended:
            _add_key(grid, state, room, first, boxed)
        _add_key(grid, state, room, second, boxed)
    dx, dy = offset(draw(state, 0, quarters))
    _add_object(grid, state, SIZE, (1 + dx + dy, 1 + dy - dx), c.BALL | c.BLUE | c.TARGET)
    _add_agent(grid, state, SIZE, (start, 1))
