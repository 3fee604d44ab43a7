"""Making room in a full table of cells."""

from itertools import pairwise

import numpy as np

from offtrail.kernels.hash_table import make_slots
from offtrail.poter import field
from offtrail.poter.tracking import CurriculumState

KEPT, BEST = 0.75, 0.05


def evict(state: CurriculumState, chain: list[np.ndarray]) -> None:
    """Keep three quarters of the cells, and renumber them.

    First come the goals, then the shortest paths along `chain` (the starts, then each goal), the cells of the
    highest potential in this round, and the most recently seen.
    """
    count = int(state.status["cells"][0])
    cells, successors = state.cells[:count], state.successors[:count]
    rank = np.zeros(count, int)
    potential = field.potential(cells["visits"], field.distances(successors, chain[-1]), cells["to_death"], 0)
    best = np.argsort(-potential)[: max(1, int(BEST * count))]
    rank[best[potential[best] > 0]] = 1
    for sources, (cell,) in pairwise(chain):
        parents = field.shortest_paths(successors, sources)[1]
        rank[cell] = 3
        while (cell := parents[cell]) >= 0:
            rank[cell] = max(rank[cell], 2)
    kept = np.sort(np.lexsort((cells["seen"], rank))[-int(KEPT * count) :])

    renumber = np.full(count + 1, -1, np.int32)  # the last entry sends -1 to -1
    renumber[kept] = np.arange(len(kept))
    successors[: len(kept)] = -np.sort(-renumber[successors[kept]], axis=1)  # free slots go last
    for array in (cells, state.visitors):
        array[: len(kept)] = array[kept]
        array[len(kept) : count] = 0
    state.recent_cells[:] = renumber[state.recent_cells]
    state.episodes["cell"] = renumber[state.episodes["cell"]]
    state.status["cells"] = len(kept)
    state.slots[:] = make_slots(state.cells["key"].copy(), len(kept))
