"""The archive's arrays, which visits they keep, and how an entry is drawn from them.

A cell has up to two entries: the shortest path to it, and the one with the highest return. The first kind
keeps exploring where a reward near the start would use up the episode; the second collects rewards.

Entries are drawn from a sum tree in logarithmic time. Weights only fall until an entry is replaced, so the
tree may hold stale ones: a draw is accepted with the ratio of the true weight to the stored one.
"""

from typing import NamedTuple

import numpy as np

from offtrail.kernels import hash_table
from offtrail.kernels.compiling import compiled, helper, kernel
from offtrail.kernels.splitmix import GOLDEN, uniform
from offtrail.replay.priorities import item_at, set_weight

SHORTEST, HIGHEST_RETURN = 0, 1
SECOND_KEY = 0x2545F4914F6CDD1D  # xor-ed with a cell's key, it is the key of that cell's second entry
REGION_BITS = 14  # regions whose keys collide share their counts
TOLERANCE = 1e-9  # returns that differ by less, relative to their size, are equal
STALE = 3  # after this many attempts in a row that found nothing, another visit may replace an entry
ALL_TRIED = 0.001  # the factor of an entry's weight once every action has been tried there
PER_RANK = 0.03  # ... and for each rank that the cells give it

ENTRY = np.dtype(
    [
        *[(name, "i8") for name in ("length", "node", "x", "y")],
        ("score", "f8"),
        ("tried", "u8"),  # a bit for each action that has been taken here, or is illegal
        ("useless", "u8"),  # ... and for each that stayed in the cell or ended the episode
        ("chosen", "f4"),
        ("region", "i4"),
        ("kind", "i1"),
        ("rank", "i1"),
        ("failures", "i1"),  # attempts in a row that found nothing
        ("varied", "?"),  # it replaced a stale entry, and is not the shortest visit on purpose
        ("open", "?"),  # an action is still untried
    ]
)
REGION = np.dtype([("visits", "f8", 2), ("score", "f8")])
TOTALS = np.dtype(
    [
        ("size", "i8"),
        ("cells", "i8"),
        ("found", "i8"),  # cells ever added
        ("shortens", "?"),  # whether a prize has been found, so that shorter paths are the aim
        ("varies", "?"),  # whether stale entries are replaced, to vary what their cells do not tell apart
    ]
)


class Store(NamedTuple):
    """An archive, as compiled code sees it. The last three have one item each."""

    slots: np.ndarray
    keys: np.ndarray
    entries: np.ndarray
    regions: np.ndarray
    tree: np.ndarray
    totals: np.ndarray
    random: np.ndarray
    step_cost: np.ndarray  # taken off a return for each step, where second entries are compared


def make_store(limit: int, seed: int) -> Store:
    slots = np.zeros(hash_table.slot_count(limit), np.int32)
    arrays = np.zeros(limit, np.int64), np.zeros(limit, ENTRY), np.zeros(2**REGION_BITS, REGION)
    singles = np.zeros(1, TOTALS), np.array([seed], np.uint64), np.zeros(1)
    return Store(slots, *arrays, np.zeros(len(slots)), *singles)


@helper
def weight(store: Store, index: int) -> float:
    """Prefers seldom drawn entries in seldom visited regions, with an untried action and a low rank."""
    entry = store.entries[index]
    region_visits = store.regions[entry["region"]]["visits"][entry["kind"]]
    value = PER_RANK ** entry["rank"] / ((1.0 + entry["chosen"]) ** 2 * (1 + region_visits))
    return value if entry["open"] or entry["kind"] == HIGHEST_RETURN else ALL_TRIED * value


@helper
def exceeds(score: float, other: float) -> bool:
    return score - other > TOLERANCE * max(abs(score), abs(other))


@kernel
def find(store: Store, key: int) -> int:
    return hash_table.find(store.slots, store.keys, key)


@helper
def region_index(region: int) -> int:
    return np.int64((np.uint64(region) * GOLDEN) >> np.uint64(64 - REGION_BITS))  # type: ignore[return-value]


@helper
def _offer_to(store: Store, kind: int, key: int, region: int, score: float, length: int, share: float) -> int:
    totals = store.totals[0]
    index = hash_table.add(store.slots, store.keys, key, totals["size"])
    entry, new = store.entries[index], index == totals["size"]
    net = score - store.step_cost[0] * (length - entry["length"]) * (kind == HIGHEST_RETURN)
    higher, lower = exceeds(net, entry["score"]), exceeds(entry["score"], net)
    varies = totals["varies"] and not totals["shortens"]
    shorter = length < entry["length"] and not (varies and entry["varied"])
    if kind == SHORTEST:
        better = shorter or (higher and length == entry["length"])
    else:
        better = higher or (shorter and not lower)
    stale = entry["failures"] >= STALE and entry["length"] > 0 and (kind == SHORTEST or not lower)
    stale = stale and varies and uniform(store.random) < share / 2
    store.regions[region]["visits"][kind] += share
    if not (new or better or stale):
        return -1
    if new:
        totals["size"] += 1
        totals["cells"] += kind == SHORTEST
        totals["found"] += kind == SHORTEST
        entry["kind"], entry["open"] = kind, True
    if kind == HIGHEST_RETURN and higher and exceeds(score, entry["score"]):
        entry["chosen"] = 0
        if exceeds(score, store.regions[region]["score"]):
            store.regions[region]["score"], store.regions[region]["visits"][kind] = score, 0
    entry["varied"] = stale and not better
    entry["score"], entry["length"], entry["region"] = score, length, region
    entry["failures"] = 0
    set_weight(store.tree, index, weight(store, index))
    return index


@helper
def offer(store: Store, key: int, region: int, score: float, length: int, share: float) -> tuple[int, int]:
    """Count a visit, and give the entry of each kind that now holds it, or -1. There must be room for two.

    `region` is a `region_index`, and `share` is how much of a visit one step is.
    """
    shortest = _offer_to(store, SHORTEST, key, region, score, length, share)
    if score > 0 or exceeds(score, store.entries[find(store, key)]["score"]):
        return shortest, _offer_to(store, HIGHEST_RETURN, key ^ SECOND_KEY, region, score, length, share)
    return shortest, -1


@kernel
def draw(store: Store) -> int:
    """An entry, with a probability in proportion to its weight."""
    tree = store.tree
    while True:
        index = item_at(tree, uniform(store.random) * tree[1])
        accepted = uniform(store.random) * tree[len(tree) // 2 + index] <= weight(store, index)
        store.entries[index]["chosen"] += accepted
        set_weight(tree, index, weight(store, index))
        if accepted:
            return index


@compiled
def offer_one(store: Store, key: int, region: int, score: float, length: int) -> tuple[int, int]:
    return offer(store, key, region_index(region), score, length, 1.0)


@compiled
def weights(store: Store) -> np.ndarray:
    return np.array([weight(store, index) for index in range(store.totals[0]["size"])])


@compiled
def set_weights(tree: np.ndarray, weights: np.ndarray) -> None:
    tree[:] = 0
    for index in range(len(weights)):
        set_weight(tree, index, weights[index])
