"""MiniGrid's rules and the agent's view, for a batch of worlds."""

import numpy as np

from offtrail.envs.grid import codes as c
from offtrail.envs.grid.placing import draw, offset
from offtrail.kernels.compiling import helper, kernel

GOING, WON, DIED, CRASHED = range(4)
OBSTACLE_TRIES = 101


@helper
def _tile(grid: np.ndarray, x: int, y: int) -> int:
    if 0 <= y < grid.shape[0] and 0 <= x < grid.shape[1]:
        return grid[y, x]
    return c.WALL_TILE


@helper
def _door_digits(grid: np.ndarray) -> int:
    digits = 0
    for y in range(grid.shape[0]):
        for x in range(grid.shape[1]):
            if grid[y, x] & c.KIND_BITS == c.DOOR:
                digits = 3 * digits + ((grid[y, x] & c.DOOR_BITS) >> c.DOOR_SHIFT)
    return digits


@helper
def _cell(state: np.ndarray) -> int:
    carried = state[c.CARRIED] & (c.KIND_BITS | c.COLOUR_BITS)
    return state[c.X] | state[c.Y] << c.CELL_Y | carried << c.CELL_CARRIED | state[c.DOORS] << c.CELL_DOORS


@helper
def _show(view: np.ndarray, column: int, row: int, tile: int) -> None:
    view[column, row, 0] = tile & c.KIND_BITS
    view[column, row, 1] = (tile & c.COLOUR_BITS) >> c.COLOUR_SHIFT
    view[column, row, 2] = (tile & c.DOOR_BITS) >> c.DOOR_SHIFT


@helper
def _look(grid: np.ndarray, state: np.ndarray, see_through: bool, view: np.ndarray) -> None:
    """Fill the view, nearest row first. Each set of a row's tiles is a mask of 7 bits.

    Sight spreads sideways through clear tiles, and from each of those to the three tiles beyond it.
    """
    dx, dy = offset(state[c.HEADING])
    middle = c.VIEW // 2
    x, y = state[c.X] + middle * dy, state[c.Y] - middle * dx  # the left end of the row
    whole_row = (1 << c.VIEW) - 1
    seen = 1 << middle
    for row in range(c.VIEW - 1, -1, -1):
        clear = 0
        for column in range(c.VIEW):
            tile = _tile(grid, x - column * dy, y + column * dx)
            clear |= ((tile & c.KIND_BITS != c.WALL) & (tile & c.DOOR_BITS == 0)) << column
        if see_through:
            clear = whole_row
        for _ in range(c.VIEW - 1):
            lit = seen & clear
            seen |= lit << 1 | lit >> 1
        for column in range(c.VIEW):
            _show(view, column, row, _tile(grid, x - column * dy, y + column * dx) * (seen >> column & 1))
        lit = seen & clear
        seen = lit | lit << 1 | lit >> 1
        x, y = x + dx, y + dy
    _show(view, middle, c.VIEW - 1, state[c.CARRIED])


@helper
def _move_obstacles(grid: np.ndarray, state: np.ndarray) -> None:
    """Each obstacle in turn moves to a free one of its eight neighbours, if it finds one."""
    for slot in range(c.OBSTACLES, len(state), 2):
        x, y = state[slot], state[slot + 1]
        for _ in range(OBSTACLE_TRIES):
            new_x, new_y = draw(state, x - 1, x + 2), draw(state, y - 1, y + 2)
            if _tile(grid, new_x, new_y) == c.EMPTY and (new_x != state[c.X] or new_y != state[c.Y]):
                grid[new_y, new_x], grid[y, x] = grid[y, x], c.EMPTY
                state[slot], state[slot + 1] = new_x, new_y
                break


@helper
def _act(grid: np.ndarray, state: np.ndarray, action: int) -> int:
    """Apply one action to one world, and return how the episode stands."""
    dx, dy = offset(state[c.HEADING])
    x, y = state[c.X] + dx, state[c.Y] + dy
    outcome = GOING
    if len(state) > c.OBSTACLES:
        # A crash is judged by what was ahead before the obstacles moved. Walls count too.
        if action == c.FORWARD and _tile(grid, x, y) != c.EMPTY and _tile(grid, x, y) != c.GOAL_TILE:
            outcome = CRASHED
        _move_obstacles(grid, state)
    tile = _tile(grid, x, y)
    kind = tile & c.KIND_BITS

    if action == c.LEFT:
        state[c.HEADING] = (state[c.HEADING] + 3) & 3
    elif action == c.RIGHT:
        state[c.HEADING] = (state[c.HEADING] + 1) & 3
    elif action == c.FORWARD:
        if kind == c.EMPTY or kind >= c.GOAL or (kind == c.DOOR and not tile & c.DOOR_BITS):
            state[c.X], state[c.Y] = x, y
        if kind >= c.GOAL:
            outcome = WON if kind == c.GOAL else DIED
    elif action == c.PICK_UP:
        if c.KEY <= kind <= c.BOX and state[c.CARRIED] == c.EMPTY:
            state[c.CARRIED], grid[y, x] = tile, c.EMPTY
            outcome = WON if tile & c.TARGET else GOING
    elif action == c.DROP:
        if kind == c.EMPTY:
            grid[y, x], state[c.CARRIED] = state[c.CARRIED], c.EMPTY
    elif action == c.TOGGLE and kind == c.BOX:
        inside = tile >> c.INSIDE_SHIFT
        grid[y, x] = c.KEY | (inside - 1) << c.COLOUR_SHIFT if inside else c.EMPTY
    elif action == c.TOGGLE and kind == c.DOOR:
        if not tile & c.LOCKED:
            grid[y, x] = tile ^ c.CLOSED
        elif state[c.CARRIED] == c.KEY | tile & c.COLOUR_BITS:
            grid[y, x] = tile ^ c.LOCKED
            outcome = WON if tile & c.TARGET else GOING
        state[c.DOORS] = _door_digits(grid)
    return outcome


@kernel
def step(
    grids: np.ndarray,
    states: np.ndarray,
    actions: np.ndarray,
    limit: int,
    see_through: bool,
    noisy_tv: bool,
    views: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    positions: np.ndarray,
    cells: np.ndarray,
) -> int:
    """Step every world into the arrays from `views` on. `rewards` starts as zeros.

    Returns how many episodes ended.
    """
    ended = 0
    for i in range(len(grids)):
        grid, state, view = grids[i], states[i], views[i]
        state[c.STEPS] += 1
        outcome = _act(grid, state, actions[i])
        if outcome == WON:
            rewards[i] = 1 - 0.9 * (state[c.STEPS] / limit)
        elif outcome == CRASHED:
            rewards[i] = -1.0
        terminated[i], truncated[i] = outcome != GOING, state[c.STEPS] >= limit
        ended += terminated[i] | truncated[i]
        _look(grid, state, see_through, view)
        if noisy_tv and actions[i] == c.WATCH_TV:
            for column in range(c.VIEW):
                for row in range(c.TV_ROWS):
                    _show(view, column, row, c.BALL | draw(state, 0, c.COLOURS) << c.COLOUR_SHIFT)
        positions[i, 0], positions[i, 1], cells[i] = state[c.X], state[c.Y], _cell(state)
    return ended


@kernel
def begin(grids: np.ndarray, states: np.ndarray, which: np.ndarray) -> None:
    """Start an episode in the worlds listed in `which`, whose layouts are in place."""
    for i in which:
        states[i, c.CARRIED], states[i, c.STEPS], states[i, c.DOORS] = c.EMPTY, 0, _door_digits(grids[i])


@kernel
def observe(
    grids: np.ndarray,
    states: np.ndarray,
    which: np.ndarray,
    see_through: bool,
    views: np.ndarray,
    positions: np.ndarray,
    cells: np.ndarray,
) -> None:
    """Write the view, position and cell of the worlds listed in `which`."""
    for i in which:
        grid, state = grids[i], states[i]
        _look(grid, state, see_through, views[i])
        positions[i, 0], positions[i, 1], cells[i] = state[c.X], state[c.Y], _cell(state)
