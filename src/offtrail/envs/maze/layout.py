"""Reading a maze from text, and checking that it can be solved."""

import math
import textwrap
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from offtrail.core.errors import InputError

FLOOR, WALL, DEATH, GOAL, START = range(5)
SYMBOLS = ".#XGS"
LEGEND = "Use . for floor, # for a wall, X for death, G for a goal and S for the start."
DIRECTIONS = ((0, -1), (0, 1), (-1, 0), (1, 0))  # up, down, left, right
LONGEST_SIDE = 500
MAZE_IDS = {f"Maze-{name.upper()}-v0": Path(__file__).parent / "builtin" / f"{name}.txt" for name in "abc"}

_COLOURS = np.array([(255, 255, 255), (150, 150, 150), (20, 20, 20), (250, 200, 30), (215, 50, 50)], np.uint8)


@dataclass(frozen=True, eq=False)
class Maze:
    """A maze that can be solved. The state of the tile in column x and row y is y * width + x.

    Attributes:
        tiles: [height, width], each an index into `SYMBOLS`.
        moves: [state, action], the state that an action leads to. Walls and edges block.
        shortest: The fewest steps from the start to a goal.
    """

    tiles: np.ndarray
    moves: np.ndarray
    start: int
    shortest: int

    @property
    def time_limit(self) -> int:
        """Five times the shortest way, rounded up to a hundred."""
        return 100 * math.ceil(self.shortest / 20)

    @property
    def text(self) -> str:
        return "\n".join("".join(SYMBOLS[tile] for tile in row) for row in self.tiles.tolist())

    def picture(self) -> np.ndarray:
        """An RGB picture with one pixel for each tile."""
        return _COLOURS[self.tiles]


def load_maze(source: str | Path) -> Maze:
    """A built-in maze by its id, or the maze in a text file."""
    path = MAZE_IDS.get(str(source), Path(source).expanduser())
    most = 4 * LONGEST_SIDE**2
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(most + 1)
    except OSError as error:
        raise InputError(f"Cannot read the maze {source}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"The maze {source} is not UTF-8 text. Save it as UTF-8.") from error
    if len(text) > most:
        raise InputError(f"{source} is too large: a maze has at most {LONGEST_SIDE} rows and columns.")
    return parse_maze(text, str(source))


def parse_maze(text: str, name: str = "The maze") -> Maze:
    """The maze that `text` draws. Letter case, blank lines and white space around the drawing are ignored."""
    lines = textwrap.dedent("\n".join(line.rstrip() for line in text.splitlines())).split("\n")
    rows = {number: line for number, line in enumerate(lines, 1) if line}
    tiles, numbers = _tiles(rows, name), list(rows)
    span = f"lines {numbers[0]} to {numbers[-1]}" if len(numbers) > 1 else f"line {numbers[0]}"
    starts, goals = np.argwhere(tiles == START), np.argwhere(tiles == GOAL)
    if not len(starts):
        raise InputError(f"{name}, {span}: there is no start. Mark one tile with S.")
    if len(starts) > 1:
        raise InputError(
            f"{name}, line {numbers[starts[1, 0]]}: a second start; the first is on line "
            f"{numbers[starts[0, 0]]}. Keep one S."
        )
    if not len(goals):
        raise InputError(f"{name}, {span}: there is no goal. Mark a tile with G.")
    moves, start = _moves(tiles), int(np.argmax(tiles == START))
    shortest = _shortest_way(tiles.ravel(), moves, start)
    if shortest is None:
        raise InputError(
            f"{name}, line {numbers[goals[0, 0]]}: the goal is unreachable, as every way from the start "
            "meets a # or an X. Open a way with . tiles."
        )
    return Maze(tiles, moves, start, shortest)


def _tiles(rows: dict[int, str], name: str) -> np.ndarray:
    if not rows:
        raise InputError(f"{name} is empty. Draw one row of tiles on each line. {LEGEND}")
    if max(len(rows), *map(len, rows.values())) > LONGEST_SIDE:
        raise InputError(f"{name} is too large: a maze has at most {LONGEST_SIDE} rows and columns.")
    codes = {spelling: code for code, symbol in enumerate(SYMBOLS) for spelling in (symbol, symbol.lower())}
    for number, row in rows.items():
        if symbol := next((symbol for symbol in row if symbol not in codes), None):
            raise InputError(
                f"{name}, line {number}: unknown character {symbol!r} at tile {row.index(symbol) + 1}. "
                + LEGEND
            )
    width = Counter(map(len, rows.values())).most_common(1)[0][0]
    for number, row in rows.items():
        if len(row) != width:
            raise InputError(
                f"{name}, line {number}: the row has {len(row)} tiles where others have {width}. "
                "Make all rows equally long."
            )
    return np.array([[codes[symbol] for symbol in row] for row in rows.values()], np.uint8)


def _moves(tiles: np.ndarray) -> np.ndarray:
    walls = np.pad(tiles == WALL, 1, constant_values=True)
    y, x = np.indices(tiles.shape).reshape(2, -1, 1)
    dx, dy = np.array(DIRECTIONS).T
    free = ~walls[y + dy + 1, x + dx + 1]
    return np.ascontiguousarray((y + dy * free) * tiles.shape[1] + x + dx * free, np.int64)


def _shortest_way(tiles: np.ndarray, moves: np.ndarray, start: int) -> int | None:
    closed = tiles == DEATH
    frontier, steps = np.array([start]), 0
    while len(frontier):
        if (tiles[frontier] == GOAL).any():
            return steps
        closed[frontier] = True
        reached = np.unique(moves[frontier])
        frontier, steps = reached[~closed[reached]], steps + 1
    return None
