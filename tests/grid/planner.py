"""A rough player that sees the whole grid, so that tests get to keys, doors, boxes and goals."""

from offtrail.envs.grid import codes as c

MOVES = [(1, 0), (0, 1), (-1, 0), (0, -1)]


def kind(tile):
    return tile & c.KIND_BITS


def around(x, y):
    return [(x + dx, y + dy) for dx, dy in MOVES]


def solvable(grid, state):
    """Whether the goal or target can be reached, taking every movable thing to be no obstacle."""
    tiles = grid.tolist()
    seen, todo, keys, waiting = set(), [(int(state[c.X]), int(state[c.Y]))], set(), []
    while todo:
        x, y = spot = todo.pop()
        tile = tiles[y][x]
        if spot in seen or kind(tile) in (c.WALL, c.LAVA):
            continue
        if tile & c.LOCKED and tile & c.COLOUR_BITS not in keys:
            waiting.append(spot)
            continue
        if kind(tile) == c.GOAL or tile & c.TARGET:
            return True
        if kind(tile) == c.KEY or tile >> c.INSIDE_SHIFT:
            inside = (tile >> c.INSIDE_SHIFT) - 1 << c.COLOUR_SHIFT
            keys.add(tile & c.COLOUR_BITS if kind(tile) == c.KEY else inside)
            todo, waiting = todo + waiting, []
        seen.add(spot)
        todo += around(x, y)
    return False


def _paths(tiles, start):
    """For each tile that the agent can come to face, the tile it comes from."""
    came_from, queue = {start: None}, [start]
    for here in queue:
        for x, y in around(*here):
            tile = tiles[y][x]
            if (x, y) not in came_from and kind(tile) != c.WALL:
                came_from[x, y] = here
                if tile == c.EMPTY or (kind(tile) == c.DOOR and not tile & c.LOCKED):
                    queue.append((x, y))
    del came_from[start]
    return came_from


def _wishes(tiles, spots, carried, reckless):
    """Pairs of an action and the spots to use it on, best first."""

    def where(test):
        return [(x, y) for x, y in spots if test(tiles[y][x])]

    def near(among, test):
        return [spot for spot in among if any(test(tiles[y][x]) for x, y in around(*spot))]

    if reckless:
        yield c.FORWARD, where(lambda tile: kind(tile) == c.LAVA)
        yield c.PICK_UP, where(lambda tile: kind(tile) == c.BOX and carried == c.EMPTY)
    yield c.FORWARD, where(lambda tile: kind(tile) == c.GOAL)
    locked = where(lambda tile: tile & c.LOCKED)
    if reckless and carried == c.EMPTY:
        yield c.TOGGLE, locked
    yield c.TOGGLE, [(x, y) for x, y in locked if carried == c.KEY | tiles[y][x] & c.COLOUR_BITS]
    if carried != c.EMPTY:
        empty = where(lambda tile: tile == c.EMPTY)
        yield c.DROP, sorted(set(empty) - set(near(empty, lambda tile: kind(tile) == c.DOOR))) or empty
    yield c.PICK_UP, where(lambda tile: tile & c.TARGET and kind(tile) != c.DOOR)
    yield c.TOGGLE, where(lambda tile: kind(tile) == c.BOX)
    yield c.PICK_UP, near(where(lambda tile: c.KEY <= kind(tile) <= c.BOX), lambda tile: tile & c.LOCKED)
    keys = {c.KEY | tiles[y][x] & c.COLOUR_BITS for x, y in locked}
    yield c.PICK_UP, where(lambda tile: tile in keys)
    yield c.PICK_UP, where(lambda tile: c.KEY <= kind(tile) <= c.BOX)


def plan(grid, state, random, reckless=False):
    """The actions up to the next useful deed. A reckless player also tries lava, boxes and locks."""
    tiles, here, heading = grid.tolist(), (int(state[c.X]), int(state[c.Y])), int(state[c.HEADING])
    came_from = _paths(tiles, here)
    wishes = _wishes(tiles, came_from, int(state[c.CARRIED]), reckless)
    deed, spots = next((wish for wish in wishes if wish[1]), (c.LEFT, []))
    if not spots:
        return [deed]
    path = [random.choice(spots)]
    while came_from[path[-1]] != here:
        path.append(came_from[path[-1]])
    actions = []
    for x, y in reversed(path):
        wanted = around(*here).index((x, y))
        actions += [[], [c.RIGHT], [c.LEFT, c.LEFT], [c.LEFT]][(wanted - heading) % 4]
        actions += [c.TOGGLE, c.FORWARD] if tiles[y][x] & c.CLOSED else [c.FORWARD]
        here, heading = (x, y), wanted
    return [*actions[:-1], deed]


def actions(envs, random, noise):
    """Endless actions for the first env: the plan, broken off for a random action with chance `noise`."""
    while True:
        saved = envs.state_dict()
        for action in plan(saved["grids"][0], saved["states"][0], random, random.random() < 2 * noise):
            if random.random() < noise:
                break
            yield action
        else:
            continue
        yield random.randrange(envs.single_action_space.n)
        while random.random() < 0.6:
            yield random.randrange(envs.single_action_space.n)
