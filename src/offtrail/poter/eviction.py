"""Making room in a full table of cells."""

from itertools import pairwise

import numpy as np

from offtrail.poter import field
from offtrail.poter.index import make_slots
from offtrail.poter.ledger import Ledger

KEPT, BEST = 0.75, 0.05


def evict(ledger: Ledger, chain: list[np.ndarray]) -> None:
    """Keep three quarters of the cells, and renumber them.

    First come the goals, then the shortest paths along `chain` (the starts, then each goal), the cells of the
    highest potential in this round, and the most recently seen.
    """
    count = int(ledger.run["cells"][0])
    cells, successors = ledger.cells[:count], ledger.successors[:count]
    rank = np.zeros(count, int)
    pull = field.potential(cells["visits"], field.distances(successors, chain[-1]), cells["to_death"], 0)
    best = np.argsort(-pull)[: max(1, int(BEST * count))]
    rank[best[pull[best] > 0]] = 1
    for sources, (cell,) in pairwise(chain):
        parents = field.shortest_paths(successors, sources)[1]
        rank[cell] = 3
        while (cell := parents[cell]) >= 0:
            rank[cell] = max(rank[cell], 2)
    kept = np.sort(np.lexsort((cells["seen"], rank))[-int(KEPT * count) :])

    renumber = np.full(count + 1, -1, np.int32)  # the last entry sends -1 to -1
    renumber[kept] = np.arange(len(kept))
    successors[: len(kept)] = -np.sort(-renumber[successors[kept]], axis=1)  # free slots go last
    for array in (cells, ledger.visitors):
        array[: len(kept)] = array[kept]
        array[len(kept) : count] = 0
    ledger.trails[:] = renumber[ledger.trails]
    ledger.walkers["cell"] = renumber[ledger.walkers["cell"]]
    ledger.run["cells"] = len(kept)
    ledger.slots[:] = make_slots(ledger.cells, len(kept))
