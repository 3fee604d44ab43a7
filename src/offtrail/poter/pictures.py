"""The potential field and the numbered goals, drawn on the maze or the game's screen."""

from typing import TYPE_CHECKING, Any

import numpy as np

from offtrail.poter.cells import CELL_PIXELS, ForegroundCells
from offtrail.poter.wrapper import PotER

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SCREEN_CELL = 8  # pixels
RED, BLUE = "#d62728", "#1f5fd6"


def draw(envs: PotER, background: np.ndarray | None = None) -> "Figure | None":
    """Two panels: the field, and the chain of goals. None if the cells have no place to be drawn at.

    The field shows each candidate's highest potential in any round, as a share of that round's highest.
    `background` is an RGB picture of the first scene; an env may bring its own, as `backdrop`.
    """
    from matplotlib.figure import Figure

    curriculum = envs.curriculum
    cells = curriculum.cells[curriculum.cells["x"] >= 0]
    if not len(cells):
        return None
    if hasattr(envs.unwrapped, "backdrop"):
        background = envs.unwrapped.backdrop
    elif background is None and isinstance(envs.cells, ForegroundCells):
        background = np.dstack([envs.cells.background] * 3)
    (height, width), size = _canvas(envs, cells)
    field, repelled = np.zeros((2, -(-height // size), -(-width // size)))
    square = cells["y"].clip(0, height - 1) // size, cells["x"].clip(0, width - 1) // size
    np.maximum.at(field, square, cells["potential"])
    np.maximum.at(repelled, square, cells["to_death"] <= curriculum.d_o)

    tall = np.clip(height / width, 0.4, 1.4)
    figure = Figure(figsize=(11, 5 * tall + 0.9), dpi=110, layout="constrained")
    left, right = panels = figure.subplots(1, 2)
    extent = (-0.5, width - 0.5, height - 0.5, -0.5)
    for panel in panels:
        panel.imshow(np.full((1, 1, 3), 245) if background is None else background, extent=extent)
        panel.set(xticks=[], yticks=[], xlim=extent[:2], ylim=extent[2:])
    covered = (-0.5, field.shape[1] * size - 0.5, field.shape[0] * size - 0.5, -0.5)
    heat = left.imshow(np.ma.masked_equal(field, 0), "YlGn", vmin=0, vmax=1, alpha=0.85, extent=covered)
    figure.colorbar(heat, ax=left, shrink=0.7, label="potential, relative to the best of its round")
    y, x = np.argwhere(repelled).T * size + (size - 1) / 2
    left.scatter(x, y, min(30.0, (150 * size / width) ** 2), RED, marker="x", linewidths=0.9)
    left.set_title(f"Potential field (x: within {curriculum.d_o} of a death)")
    _draw_chain(right, cells, curriculum.goals)
    return figure


def _canvas(envs: PotER, cells: np.ndarray) -> tuple[Any, int]:
    """The height and width that places count in, and the side of a cell in those units."""
    if shape := getattr(envs.unwrapped, "grid_shape", None):
        return shape, 1
    if envs.cells.screen:
        return envs.cells.screen, SCREEN_CELL
    if isinstance(envs.cells, ForegroundCells):
        return envs.cells.background.shape, CELL_PIXELS
    shape = int(cells["y"].max()) + 1, int(cells["x"].max()) + 1
    return shape, -(-max(shape) // 500)


def _draw_chain(panel: Any, cells: np.ndarray, goals: np.ndarray) -> None:
    stops = [("S", cell) for cell in cells[cells["start"]][:1]]
    stops += [
        (str(number), cell) for number, goal in enumerate(goals, 1) for cell in cells[cells["key"] == goal]
    ]
    labels: dict[tuple[int, int], list[str]] = {}
    previous = None
    for label, cell in stops:
        place = int(cell["x"]), int(cell["y"])
        labels.setdefault(place, []).append(label)
        if previous is not None:
            arrow = {"arrowstyle": "->", "color": RED, "lw": 1.6, "shrinkA": 8, "shrinkB": 8}
            panel.annotate("", place, previous, arrowprops=arrow)
        previous = place
    for place, names in labels.items():
        badge = {"boxstyle": "round,pad=0.25", "fc": RED if "S" in names else BLUE, "ec": "white"}
        panel.text(*place, ",".join(names), color="white", size=9, ha="center", va="center", bbox=badge)
    unseen = len(goals) - sum(label != "S" for label, _ in stops)
    panel.set_title(f"Goals: {len(goals)}" + (f" ({unseen} in other scenes)" if unseen else ""))
