"""Between a world's arrays and the objects of a `minigrid` env, for fixed layouts and for pictures."""

from typing import Any

import numpy as np

from offtrail.envs.grid import codes as c


def _tile(thing: Any, target: Any) -> int:
    if thing is None:
        return c.EMPTY
    kind, colour, door_state = thing.encode()
    inside = 1 + thing.contains.encode()[1] if thing.contains else 0
    tile = kind | colour << c.COLOUR_SHIFT | door_state << c.DOOR_SHIFT | inside << c.INSIDE_SHIFT
    return tile | c.TARGET if thing is target else tile


def read_layout(world: Any) -> tuple[np.ndarray, np.ndarray]:
    """The grid and state row of an unwrapped `minigrid` env that has just been reset."""
    target = getattr(world, "obj", None) or getattr(world, "door", None)
    grid = np.array([_tile(thing, target) for thing in world.grid.grid], np.int16)
    obstacles = [number for ball in getattr(world, "obstacles", []) for number in ball.cur_pos]
    state = np.array([0] * c.OBSTACLES + obstacles, np.int64)
    state[[c.X, c.Y, c.HEADING]] = *world.agent_pos, world.agent_dir
    return grid.reshape(world.height, world.width), state


def picture(world: Any, grid: np.ndarray, state: np.ndarray) -> np.ndarray:
    """Have an unwrapped `minigrid` env of the same task draw this world."""
    planes = (
        grid & c.KIND_BITS,
        (grid & c.COLOUR_BITS) >> c.COLOUR_SHIFT,
        (grid & c.DOOR_BITS) >> c.DOOR_SHIFT,
    )
    world.grid, _ = world.grid.decode(np.transpose(planes))
    world.agent_pos, world.agent_dir = (int(state[c.X]), int(state[c.Y])), int(state[c.HEADING])
    return world.get_frame()
