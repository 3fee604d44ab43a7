"""Every compiled task: its generator, its size and its time limit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from offtrail.envs.grid.codes import LAVA_TILE, WALL_TILE
from offtrail.envs.grid.layouts import goals, multiroom, rooms


@dataclass(frozen=True)
class Task:
    generate: Callable[..., None]
    arguments: tuple[int, ...]
    shape: tuple[int, int]  # height, width
    limit: int
    see_through: bool = False
    fixed_layout: bool = False
    obstacles: int = 0
    noisy_tv: bool = False


# What `minigrid` does not register: (rooms, largest room), (room size, rows), and the task behind each TV.
EXTRA_MULTI_ROOMS = {f"MiniGrid-MultiRoom-N{n}-S{s}-v0": (n, s) for n, s in [(7, 8), (10, 10), (12, 10)]}
EXTRA_KEY_CORRIDORS = {f"MiniGrid-KeyCorridorS{s}R{r}-v0": (s, r) for s, r in [(8, 5), (9, 6), (10, 7)]}
NOISY_TVS = {f"MiniGrid-NoisyTV-{name}-v0": f"MiniGrid-{name}-v0" for name in ["DoorKey-8x8", "MultiRoom-N6"]}


def _goal_tasks() -> Iterator[tuple[str, Task]]:
    for size, obstacles in [(5, 2), (6, 3), (8, 4), (16, 8)]:
        shape, area = (size, size), size * size
        yield f"DoorKey-{size}x{size}-v0", Task(goals.door_key, (), shape, 10 * area)
        for random_start in [False, True] if size <= 6 else [False]:
            name = f"{'Random-' * random_start}{size}x{size}-v0"
            room = Task(goals.empty, (random_start,), shape, 4 * area, see_through=True)
            yield f"Empty-{name}", replace(room, fixed_layout=not random_start)
            yield f"Dynamic-Obstacles-{name}", replace(room, obstacles=obstacles)
    for size in [5, 6, 7]:
        yield f"LavaGapS{size}-v0", Task(goals.lava_gap, (), (size, size), 4 * size**2)
    for size, count in [(9, 1), (9, 2), (9, 3), (11, 5)]:
        for kind, tile in [("Lava", LAVA_TILE), ("Simple", WALL_TILE)]:
            task = Task(goals.crossing, (count, tile), (size, size), 4 * size**2)
            yield f"{kind}CrossingS{size}N{count}-v0", task
    for number, row in [(1, 2), (2, 5)]:
        task = Task(goals.dist_shift, (row,), (7, 9), 252, see_through=True, fixed_layout=True)
        yield f"DistShift{number}-v0", task
    yield "FourRooms-v0", Task(goals.four_rooms, (), (19, 19), 100)
    yield "LockedRoom-v0", Task(goals.locked_room, (), (19, 19), 190)


def _room_tasks() -> Iterator[tuple[str, Task]]:
    # minigrid's N4-S5-v0 does have six rooms.
    chains = {"N2-S4-v0": (2, 4), "N4-S5-v0": (6, 5), "N4-S5-v1": (4, 5), "N6-v0": (6, 10)}
    chains |= {f"N{n}-S{s}-v0": (n, s) for n, s in EXTRA_MULTI_ROOMS.values()}
    for name, (count, largest) in chains.items():
        yield f"MultiRoom-{name}", Task(multiroom.multi_room, (count, largest), (25, 25), 20 * count)
    for size, rows in [(3, 1), (3, 2), (3, 3), (4, 3), (5, 3), (6, 3), *EXTRA_KEY_CORRIDORS.values()]:
        shape = ((size - 1) * rows + 1, (size - 1) * 3 + 1)
        yield f"KeyCorridorS{size}R{rows}-v0", Task(rooms.key_corridor, (size, rows), shape, 30 * size**2)
    yield "Unlock-v0", Task(rooms.unlock, (False, False), (6, 11), 288)
    yield "UnlockPickup-v0", Task(rooms.unlock, (True, False), (6, 11), 288)
    yield "BlockedUnlockPickup-v0", Task(rooms.unlock, (True, True), (6, 11), 576)
    for name in ["1Dl", "1Dlh", "1Dlhb"]:
        task = Task(rooms.obstructed_pair, ("h" in name, "b" in name), (6, 11), 288)
        yield f"ObstructedMaze-{name}-v0", task
    for name, boxed, blocked, quarters, start, limit in [
        ("2Dl-v0", False, False, 1, 2, 576),
        ("2Dlh-v0", True, False, 1, 2, 576),
        ("2Dlhb-v0", True, True, 1, 2, 576),
        ("2Dlhb-v1", True, True, 1, 2, 576),
        ("1Q-v0", True, True, 1, 1, 720),
        ("1Q-v1", True, True, 1, 1, 720),
        ("2Q-v0", True, True, 2, 2, 1584),
        ("2Q-v1", True, True, 2, 2, 1584),
        ("2Q-v2", True, True, 2, 1, 1584),
        ("Full-v0", True, True, 4, 1, 3600),
        ("Full-v1", True, True, 4, 1, 3600),
    ]:
        arguments = (boxed, blocked, quarters, start, not name.endswith("v0"))
        yield f"ObstructedMaze-{name}", Task(rooms.obstructed_maze, arguments, (16, 16), limit)


TASKS = {f"MiniGrid-{name}": task for name, task in [*_goal_tasks(), *_room_tasks()]}
TASKS |= {name: replace(TASKS[plain], noisy_tv=True) for name, plain in NOISY_TVS.items()}
GRID_IDS = tuple(sorted(TASKS))
