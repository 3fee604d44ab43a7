"""The archive's arrays, which visits they keep, and how an entry is drawn from them.

A cell has up to two entries: the shortest path to it, and the one with the highest return. The first kind
keeps exploring where a reward near the start would use up the episode; the second collects rewards.

Entries are drawn from a sum tree in logarithmic time. Weights only fall until an entry is replaced, so the
tree may hold stale ones: a draw is accepted with the ratio of the true weight to the stored one.
"""

from typing import NamedTuple

import numpy as np

from offtrail.kernels import hash_table
from offtrail.kernels.compiling import compiled, helper
from offtrail.kernels.splitmix import GOLDEN, uniform

SHORTEST, RICHEST = 0, 1
RICHEST_KEY = 0x2545F4914F6CDD1D  # xor-ed with a cell's key, it is the key of that cell's second entry
REGION_BITS = 14  # regions whose keys collide share their counts
TOLERANCE = 1e-9  # returns that differ by less, relative to their size, are equal
STALE = 3  # after this many runs in a row that found nothing, another visit may replace an entry
VARY = 0.5  # ... with this chance for each crossing of its cell
ALL_TRIED = 0.001  # the factor of an entry's weight once every action has been tried there
SHORTENED = 0.7  # under a time limit, the factor of an entry's visits for each step saved
MILESTONE = 0.03  # the factor of an entry's weight for each milestone that it has not passed
MOST_RICHEST = 0.7  # the largest share of draws for that kind

ENTRY = np.dtype(
    [
        *[(name, "i8") for name in ("length", "node", "x", "y")],
        ("score", "f8"),
        ("tried", "u8"),  # a bit for each action that has been taken here, or is illegal
        ("useless", "u8"),  # ... and for each that stayed in the cell or ended the episode
        ("visits", "f4"),
        ("chosen", "f4"),
        ("region", "i4"),
        ("kind", "i1"),
        ("missing", "i1"),  # milestones, as the cells count them
        ("failures", "i1"),  # runs in a row that found nothing
        ("varied", "?"),  # it replaced a stale entry, and is not the shortest visit on purpose
        ("open", "?"),  # an action is still untried
    ]
)
REGION = np.dtype([("visits", "f8", 2), ("score", "f8"), ("tried", "u8"), ("useful", "u8")])
TOTALS = np.dtype(
    [
        ("size", "i8"),
        ("cells", "i8"),
        ("found", "i8"),  # cells ever added
        ("time_limit", "i8"),  # 0 until it is known
        ("score", "f8"),  # the highest return
        ("shortens", "?"),  # whether a prize has been found, so that shorter paths are the aim
        ("varies", "?"),  # whether stale entries are replaced, to vary what their cells do not tell apart
    ]
)


class Store(NamedTuple):
    """An archive, as compiled code sees it. `totals` and `random` have one item each."""

    slots: np.ndarray
    keys: np.ndarray
    entries: np.ndarray
    regions: np.ndarray
    trees: np.ndarray  # [kind, node]: node i is the sum of 2i and 2i + 1, and the second half are the entries
    totals: np.ndarray
    random: np.ndarray


def make_store(limit: int, seed: int) -> Store:
    slots = np.zeros(hash_table.slot_count(limit), np.int32)
    arrays = np.zeros(limit, np.int64), np.zeros(limit, ENTRY), np.zeros(2**REGION_BITS, REGION)
    return Store(slots, *arrays, np.zeros((2, len(slots))), np.zeros(1, TOTALS), np.array([seed], np.uint64))


@helper
def weight(store: Store, index: int) -> float:
    """Prefers entries that are seldom chosen or visited, in a seldom visited region, with time left.

    Of the shortest entries, those with an untried action come first. Of the richest, it prefers those
    whose return is the best of their region, and near the best of all.
    """
    entry, totals = store.entries[index], store.totals[0]
    region = store.regions[entry["region"]]
    value = 1 / ((1.0 + 2 * entry["chosen"] + entry["visits"]) ** 2 * (1 + region["visits"][entry["kind"]]))
    if entry["missing"]:
        value *= MILESTONE ** entry["missing"]
    if totals["time_limit"] > 0:
        value *= max(1 - entry["length"] / totals["time_limit"], 0.01) ** 2
    if entry["kind"] == SHORTEST:
        return value if entry["open"] else ALL_TRIED * value
    share = max(entry["score"] / totals["score"], 0.1) if totals["score"] > 0 else 0.1
    return value * share**2 * (0.1 if exceeds(region["score"], entry["score"]) else 1.0)


@helper
def exceeds(score: float, other: float) -> bool:
    return score - other > TOLERANCE * max(abs(score), abs(other))


@helper
def refresh(store: Store, index: int) -> None:
    """Put an entry's true weight into its tree."""
    tree = store.trees[store.entries[index]["kind"]]
    node = len(tree) // 2 + index
    tree[node] = weight(store, index)
    while node > 1:
        node //= 2
        tree[node] = tree[2 * node] + tree[2 * node + 1]


@helper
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
    richer, poorer = exceeds(score, entry["score"]), exceeds(entry["score"], score)
    varies = totals["varies"] and not totals["shortens"]
    varies = varies and not 0 < totals["time_limit"] < 2 * max(length, entry["length"])
    shorter = length < entry["length"] and not (varies and entry["varied"])
    if kind == SHORTEST:
        better = shorter or (richer and length == entry["length"])
    else:
        better = richer or (shorter and not poorer)
    stale = entry["failures"] >= STALE and entry["length"] > 0 and (kind == SHORTEST or not poorer)
    stale = stale and varies and uniform(store.random) < share * VARY
    entry["visits"] += share
    store.regions[region]["visits"][kind] += share
    if not (new or better or stale):
        return -1
    if new:
        totals["size"] += 1
        totals["cells"] += kind == SHORTEST
        totals["found"] += kind == SHORTEST
        entry["kind"], entry["open"] = kind, True
    elif shorter and (totals["time_limit"] > 0 or totals["shortens"]):
        entry["chosen"] = 0
        entry["visits"] *= SHORTENED ** (entry["length"] - length)
    if kind == RICHEST and richer:
        entry["visits"], entry["chosen"] = share, 0
        totals["score"] = max(totals["score"], score)
        if exceeds(score, store.regions[region]["score"]):
            store.regions[region]["score"], store.regions[region]["visits"][kind] = score, 0
    entry["varied"] = stale and not better
    entry["score"], entry["length"], entry["region"] = score, length, region
    entry["failures"] = 0
    refresh(store, index)
    return index


@helper
def offer(store: Store, key: int, region: int, score: float, length: int, share: float) -> tuple[int, int]:
    """Count a visit, and give the entry of each kind that now holds it, or -1. There must be room for two.

    `region` is a `region_index`, and `share` is how much of a visit one step is.
    """
    shortest = _offer_to(store, SHORTEST, key, region, score, length, share)
    if score > 0 or exceeds(score, store.entries[find(store, key)]["score"]):
        return shortest, _offer_to(store, RICHEST, key ^ RICHEST_KEY, region, score, length, share)
    return shortest, -1


@helper
def draw(store: Store) -> int:
    """An entry, with a probability in proportion to its weight among its kind."""
    while True:
        richest = store.trees[RICHEST, 1] / (store.trees[SHORTEST, 1] + store.trees[RICHEST, 1])
        tree = store.trees[RICHEST if uniform(store.random) < min(richest, MOST_RICHEST) else SHORTEST]
        node, rest = 1, uniform(store.random) * tree[1]
        while node < len(tree) // 2:
            node *= 2
            if rest >= tree[node] and tree[node + 1] > 0:
                node, rest = node + 1, rest - tree[node]
        index = node - len(tree) // 2
        accepted = uniform(store.random) * tree[node] <= weight(store, index)
        store.entries[index]["chosen"] += accepted
        refresh(store, index)
        if accepted:
            return index


@compiled
def offer_one(store: Store, key: int, region: int, score: float, length: int) -> tuple[int, int]:
    return offer(store, key, region_index(region), score, length, 1.0)


@compiled
def draw_one(store: Store) -> int:
    return draw(store)


@compiled
def reweigh(store: Store) -> np.ndarray:
    """Rebuild the trees from the true weights, and return those."""
    store.trees[:] = 0
    weights = np.empty(store.totals[0]["size"])
    for index in range(len(weights)):
        refresh(store, index)
        weights[index] = weight(store, index)
    return weights


@compiled
def find_one(store: Store, key: int) -> int:
    return find(store, key)
