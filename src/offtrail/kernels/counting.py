"""Counting visits to keys in several tables at once.

Table i holds the entries `keys[i, :sizes[i]]` and their `counts`. A new key that finds `capacity` entries in
its table empties it first.
"""

import numpy as np
import torch

from offtrail.kernels.compiling import kernel
from offtrail.kernels.hash_table import add

Tables = tuple[torch.Tensor, torch.Tensor, torch.Tensor]  # keys and counts [table, room], sizes [table]


def plain_count(
    tables: Tables, visited: torch.Tensor, real: torch.Tensor, clears: torch.Tensor, capacity: int, room: int
) -> tuple[torch.Tensor, Tables]:
    """The visits so far to each of `visited` [table, n], in order, and the tables after them.

    Only the `real` ones count, and a table is emptied before those marked in `clears`. Sorting brings the
    visits to one key together, where a running sum counts them.
    """
    if visited.shape[1] > capacity:  # a table must fill at most once in a pass
        found = []
        for part, own, cleared in zip(*(x.split(capacity, 1) for x in (visited, real, clears)), strict=True):
            visits, tables = plain_count(tables, part, own, cleared, capacity, room)
            found.append(visits)
        return torch.cat(found, 1), tables
    keys, counts, _ = tables
    weights = torch.cat([counts * _used(tables), real.long()], 1)
    clears = torch.cat([torch.zeros_like(keys, dtype=torch.bool), clears], 1)
    ordered, order = torch.cat([keys, visited], 1).sort(dim=1, stable=True)

    def running(clears: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """In sorted order: the visits so far, where each group of one key opens, and the clears so far."""
        era = clears.cumsum(1).gather(1, order)
        opens = (ordered != ordered.roll(1, 1)) | (era != era.roll(1, 1))
        opens[:, 0] = True
        return _sums_from(opens, weights.gather(1, order)), opens, era

    def in_time(values: torch.Tensor) -> torch.Tensor:
        return torch.empty_like(values).scatter_(1, order, values)

    new = (in_time(running(clears)[0]) == weights) & (weights > 0)
    totals, opens, era = running(clears | (new & (_sums_from(clears, new.long()) == capacity + 1)))
    kept = opens.roll(-1, 1) & (era == era.amax(1, True)) & (totals > 0)
    entry = (kept.cumsum(1) - 1).where(kept, room).clamp_(max=room)
    keys, counts = (x.new_zeros(len(x), room + 1).scatter_(1, entry, x)[:, :room] for x in (ordered, totals))
    return in_time(totals)[:, -visited.shape[1] :], (keys, counts, kept.sum(1).clamp(max=room))


def plain_look_up(tables: Tables, wanted: torch.Tensor) -> torch.Tensor:
    """The count of each of `wanted` [n] in the first table, or 0."""
    used = _used(tables)[0]
    ordered, order = tables[0][0].where(used, 2**63 - 1).sort()
    place = torch.searchsorted(ordered, wanted).clamp_(max=len(ordered) - 1)
    return (tables[1][0] * used)[order[place]] * (ordered[place] == wanted)


def _used(tables: Tables) -> torch.Tensor:
    keys, _, sizes = tables
    return torch.arange(keys.shape[1], device=keys.device) < sizes[:, None]


def _sums_from(opens: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Running sums along rows, which start afresh wherever `opens` is true."""
    sums, group = values.cumsum(1), opens.cumsum(1)
    before = sums.new_zeros(len(sums), sums.shape[1] + 1).scatter_add_(1, group, (sums - values) * opens)
    return sums - before.gather(1, group)


@kernel
def count(
    done: int, slots: np.ndarray, keys: np.ndarray, counts: np.ndarray, sizes: np.ndarray, episodic: bool,
    envs: np.ndarray, starts: np.ndarray, states: np.ndarray, before: np.ndarray, after: np.ndarray,
    capacity: int, visits: np.ndarray,
) -> int:  # fmt: skip
    """Fill `visits` to `states[after]` from `done` on, and return where the tables ran out of room.

    If `episodic`, each env has a table, which `starts` empties and gives one visit to `states[before]`.
    """
    for i in range(done, len(envs)):
        table = envs[i] if episodic else 0
        own_slots, own_keys, size = slots[table], keys[table], sizes[table]
        if size + 2 > len(own_keys):
            return i
        if episodic and starts[i]:
            own_slots[:] = 0
            counts[table, add(own_slots, own_keys, states[before[i]], 0)], size = 1, 1
        entry = add(own_slots, own_keys, states[after[i]], size)
        if entry == size:
            if size >= capacity:
                own_slots[:] = 0
                entry = add(own_slots, own_keys, states[after[i]], 0)
            counts[table, entry], size = 0, entry + 1
        counts[table, entry] += 1
        sizes[table], visits[i] = size, counts[table, entry]
    return len(envs)
