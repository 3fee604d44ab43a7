"""What each env does once it has returned to a cell: which actions it takes, and when it gives up.

Numba's cache notices an edit only in the file of the cached function. After editing `selection.py`, delete
this package's `__pycache__`.
"""

import numpy as np

from offtrail.cells.base import NOWHERE
from offtrail.kernels.compiling import compiled, helper
from offtrail.kernels.splitmix import uniform
from offtrail.search.paths import ROOT
from offtrail.search.selection import (
    SECOND_KEY,
    SHORTEST,
    STALE,
    Store,
    draw,
    exceeds,
    find,
    offer,
    region_index,
)

MOST_TRACKED_ACTIONS = 64
LONGEST_HOLD = 30  # in cells crossed
RETRY = 0.1  # the chance of ignoring what is known of the actions, which may be wrong in a random env
ONE, NONE = np.uint64(1), np.uint64(0)

EXPLORER = np.dtype(
    [
        ("node", "i8"),
        ("length", "i8"),
        ("score", "f8"),
        ("key", "i8"),  # of the cell that it is in
        ("region", "i8"),
        ("origin", "i8"),  # the key of the entry from which the attempt started
        ("age", "i8"),  # steps since then
        ("idle", "i8"),  # steps since the attempt last found something
        ("hold", "i8"),  # how often it will still repeat its action
        ("script", "i8"),  # given actions still to take; they are stored last first
        ("target", "i8"),  # the cell to which they should lead
        ("running", "?"),
        ("guided", "?"),  # by the policy
    ]
)
RULES = np.dtype(
    [
        ("steps_per_cell", "f8"),
        ("patience", "f8"),
        ("guided", "f8"),  # the share of attempts that follow the policy
        ("tracked", "i8"),  # the number of discrete actions, if each has a bit; else 0
        ("discrete", "?"),
        ("shortcuts", "f8"),  # the running share of shortcuts that arrived
        ("best", "f8"),  # the return that an unfinished path must exceed to be of note
    ]
)


@compiled
def begin(
    store: Store, explorers: np.ndarray, rules: np.ndarray, which: np.ndarray, index: int
) -> np.ndarray:
    """Start the listed explorers at entry `index`, or if it is -1 at drawn ones. Gives the entries."""
    indices = np.empty(len(which), np.int64)
    for j, i in enumerate(which):
        indices[j] = index if index >= 0 else draw(store)
        explorer, entry, origin = explorers[i], store.entries[indices[j]], store.keys[indices[j]]
        explorer["origin"], explorer["key"] = (
            origin,
            origin ^ (0 if entry["kind"] == SHORTEST else SECOND_KEY),
        )
        explorer["node"], explorer["length"], explorer["score"] = (
            entry["node"],
            entry["length"],
            entry["score"],
        )
        explorer["region"], explorer["target"], explorer["running"] = entry["region"], NOWHERE, True
        explorer["age"] = explorer["idle"] = explorer["hold"] = explorer["script"] = 0
        explorer["guided"] = uniform(store.random) < rules[0]["guided"]
    return indices


@compiled
def shortcut(
    store: Store, nodes: np.ndarray, node: int, length: int, score: float, chance: float
) -> tuple[int, np.ndarray]:
    """A shorter way to `node`, to be tried: an entry, and the nodes whose actions follow it, last first.

    Wherever the path crosses a cell to which a shorter one is known, it switches to that with `chance`.
    This cuts out loops, and passes improvements on. The entry is -1 if it never switched.
    """
    steps, count, start, needed = np.empty(length, np.int64), 0, -1, 0
    while node != ROOT:
        index = find(store, nodes[node]["key"])
        if index >= 0 and exceeds(score, store.entries[index]["score"]):
            index = find(store, nodes[node]["key"] ^ SECOND_KEY)
        entry = store.entries[max(index, 0)]
        better = index >= 0 and entry["length"] < length and not exceeds(score, entry["score"])
        if better and uniform(store.random) < chance:
            start, needed, node, length, score = index, count, entry["node"], entry["length"], entry["score"]
            continue
        steps[count], count = node, count + 1
        node, length, score = nodes[node]["parent"], length - 1, score - nodes[node]["reward"]
    return start, steps[:needed]


@helper
def _random_bit(random: np.ndarray, bits: np.uint64, count: int) -> int:
    total = 0
    for bit in range(count):
        total += (bits >> np.uint64(bit)) & ONE != NONE
    rest = int(uniform(random) * total)
    for bit in range(count):
        rest -= (bits >> np.uint64(bit)) & ONE != NONE
        if rest < 0:
            return bit
    return 0


@helper
def _random_action(
    random: np.ndarray, bounds: np.ndarray, discrete: bool, mask: np.ndarray, action: np.ndarray
) -> None:
    """A uniform legal action. Half of the continuous ones are pushed outwards, often to their bounds."""
    stretch, first = 1.0 if uniform(random) < 0.5 else 3.0, 0
    for j in range(len(action)):
        low, high = bounds[0, j], bounds[1, j]
        if not discrete:
            share = 0.5 + stretch * (uniform(random) - 0.5)
            action[j] = low + (high - low) * min(max(share, 0.0), 1.0)
        elif not len(mask):
            action[j] = int(uniform(random) * high)
        else:
            legal = 0
            for choice in range(int(high)):
                legal += mask[first + choice]
                if mask[first + choice] and uniform(random) * legal < 1:
                    action[j] = choice
            first += int(high)


@helper
def _allowed(bounds: np.ndarray, mask: np.ndarray, action: np.ndarray) -> bool:
    first = 0
    for j in range(len(action) if len(mask) else 0):
        if not mask[first + int(action[j])]:
            return False
        first += int(bounds[1, j])
    return True


@helper
def _promising(store: Store, explorer: np.void, count: int, mask: np.ndarray) -> np.uint64:
    """The bits of the untried actions in the explorer's cell, or else of those not known to be useless."""
    legal = NONE
    for choice in range(count):
        if not len(mask) or mask[choice]:
            legal |= ONE << np.uint64(choice)
    index = find(store, explorer["key"])
    if index < 0:
        return legal
    entry = store.entries[index]
    entry["tried"] |= ~legal
    useless = NONE if uniform(store.random) < RETRY else entry["useless"]
    return legal & ~entry["tried"] or legal & ~useless or legal


@compiled
def act(
    store: Store,
    explorers: np.ndarray,
    all_rules: np.ndarray,
    which: np.ndarray,
    bounds: np.ndarray,
    masks: np.ndarray,
    scripts: np.ndarray,
    actions: np.ndarray,
) -> None:
    """Write the next actions of the listed explorers into `actions` [env, width], which holds their last.

    A script comes first. Otherwise a new action, untried if possible, is held for a heavy-tailed number of
    steps. `bounds` [2, width] are each entry's, and `masks` [env, features] has no columns if all is legal.
    """
    rules = all_rules[0]
    per_cell, exact = rules["steps_per_cell"], rules["steps_per_cell"] == 1
    for i in which:
        explorer, action, mask = explorers[i], actions[i], masks[i]
        if explorer["script"]:
            action[:] = scripts[i, explorer["script"] - 1]
            if _allowed(bounds, mask, action):
                continue
            explorer["script"] = 0
        holds = explorer["hold"] > 0 and _allowed(bounds, mask, action)
        choices = _promising(store, explorer, rules["tracked"], mask) if rules["tracked"] else NONE
        if holds and not (exact and choices and not (choices >> np.uint64(action[0])) & ONE):
            explorer["hold"] -= 1
            continue
        if choices:
            action[0] = _random_bit(store.random, choices, rules["tracked"])
        else:
            _random_action(store.random, bounds, rules["discrete"], mask, action)
        cells = min(1 / (1 - uniform(store.random)), LONGEST_HOLD)  # a Pareto law, as in εz-greedy
        explorer["hold"] = int(per_cell * cells * (0.5 + uniform(store.random))) - 1


@helper
def _note_action(store: Store, explorer: np.void, action: float, useless: bool) -> None:
    index = find(store, explorer["key"])
    if index >= 0:
        entry, bit = store.entries[index], ONE << np.uint64(action)
        entry["tried"] |= bit
        entry["useless"] = entry["useless"] | bit if useless else entry["useless"] & ~bit
        entry["open"] = ~entry["tried"] != NONE


@compiled
def record(
    store: Store,
    explorers: np.ndarray,
    all_rules: np.ndarray,
    which: np.ndarray,
    actions: np.ndarray,
    outcome: tuple[np.ndarray, ...],
    nodes: np.ndarray,
    node_actions: np.ndarray,
    size: int,
) -> tuple[np.ndarray, np.ndarray, int]:
    """Take in one step of the listed explorers: extend their paths, offer their visits, and end attempts.

    `outcome` has their keys, regions, rewards, whether each episode ended and whether a life was lost.

    Returns:
        Rows (entry, position in `which`) for the visits that were kept; the positions of the explorers
        whose path may be the best; and how many attempts ended.
    """
    keys, regions, rewards, ends, deaths = outcome
    rules, per_cell = all_rules[0], all_rules[0]["steps_per_cell"]
    kept, notable = np.empty((2 * len(which), 2), np.int64), np.empty(len(which), np.int64)
    kept_count = notable_count = finished = 0
    for j, i in enumerate(which):
        explorer, over, node = explorers[i], ends[j] or deaths[j], size + j
        key = NOWHERE if over else keys[j]
        if rules["tracked"]:
            stayed = key == explorer["key"] and not rewards[j]
            _note_action(store, explorer, actions[i, 0], per_cell == 1 and (stayed or deaths[j]))
        nodes[node]["parent"], nodes[node]["key"], nodes[node]["reward"] = explorer["node"], key, rewards[j]
        node_actions[node] = actions[i]
        explorer["node"], explorer["key"], explorer["region"] = node, key, region_index(regions[j])
        explorer["score"] += rewards[j]
        explorer["length"] += 1
        explorer["age"] += 1
        explorer["idle"] = 0 if rewards[j] > 0 and explorer["score"] > rules["best"] else explorer["idle"] + 1
        if ends[j] or (rewards[j] > 0 and explorer["score"] >= rules["best"]):
            notable[notable_count], notable_count = j, notable_count + 1
        if key != NOWHERE:
            share = 1 / per_cell
            for index in offer(store, key, explorer["region"], explorer["score"], explorer["length"], share):
                if index >= 0:
                    store.entries[index]["node"] = node
                    kept[kept_count, 0], kept[kept_count, 1], kept_count = index, j, kept_count + 1
                    if not store.entries[index]["chosen"]:  # no attempt has started there yet
                        explorer["idle"] = 0
        if explorer["script"]:
            explorer["script"] -= 1
            explorer["idle"] = 0
            if explorer["target"] != NOWHERE and (over or not explorer["script"]):
                rules["shortcuts"] += 0.1 * ((key == explorer["target"]) - rules["shortcuts"])
        if over or explorer["idle"] >= rules["patience"]:
            explorer["running"], origin = False, find(store, explorer["origin"])
            if origin >= 0:
                entry, failed = store.entries[origin], explorer["idle"] + 1 >= explorer["age"]
                entry["failures"] = min(entry["failures"] + 1, STALE) if failed else 0
            finished += 1
    return kept[:kept_count], notable[:notable_count], finished
