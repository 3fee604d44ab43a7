import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

from offtrail.cells import AutomaticCells, Sample
from offtrail.core.observations import ObservationCodec

MOVES = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])
SIDE = 5


def picture(x, y, t, rng):
    frame = np.zeros((20, 20, 3), np.uint8)
    frame[3 * y : 3 * y + 3, 3 * x : 3 * x + 3, 0] = 200
    frame[18:] = rng.integers(256, size=(2, 20, 3))
    frame[:10, 19] = 3 * t
    return frame


def board(x, y, t, rng):
    tiles = np.zeros((SIDE + 1, SIDE), np.int8)
    tiles[y, x], tiles[-1] = 1, rng.integers(4, size=SIDE)
    return tiles


def free(size):
    return Box(-np.inf, np.inf, (size,), np.float64)


FORMS = {
    "units": (free(2), lambda x, y, t, rng: [5e6 + 1000 * x, 1e-6 * y]),
    "clock": (free(4), lambda x, y, t, rng: [x, y, t, np.sin(t / 5)]),
    "noise": (free(10), lambda x, y, t, rng: [x, y, *rng.normal(size=8)]),
    "one-hot": (MultiBinary(25), lambda x, y, t, rng: np.arange(25) == SIDE * y + x),
    "labels": (
        Dict(place=Discrete(97), tv=Discrete(5)),
        lambda x, y, t, rng: {"place": 41 * (SIDE * y + x) % 97, "tv": rng.integers(5)},
    ),
    "board": (Box(0, 3, (SIDE + 1, SIDE), np.int8), board),
    "picture": (Box(0, 255, (20, 20, 3), np.uint8), picture),
}


def walk(codec, observe, rng, steps=80):
    """A walk whose noise shares no seed with any other, as where draws depend on the actions."""
    actions, places = rng.integers(4, size=(steps, 1)), [rng.integers(SIDE, size=2)]
    for action in actions[:, 0]:
        places.append((places[-1] + MOVES[action]).clip(0, SIDE - 1))
    rows = np.stack([codec.pack(observe(*place, t, rng), ()) for t, place in enumerate(places)])
    return Sample(rows, actions), [tuple(place) for place in places]


@pytest.mark.parametrize("form", FORMS)
def test_a_cell_is_a_place_whatever_else_is_observed(form):
    (space, observe), rng = FORMS[form], np.random.default_rng(0)
    codec = ObservationCodec(space)
    fitted, cells = AutomaticCells(codec), AutomaticCells(codec)
    fitted.fit([walk(codec, observe, rng)[0] for _ in range(6)])
    cells.load_state_dict(fitted.state_dict())
    pairs = set()
    for _ in range(8):
        sample, places = walk(codec, observe, rng)
        pairs |= set(zip(places, cells.keys(sample.rows, {}).tolist(), strict=True))
    assert len(pairs) == len({key for _, key in pairs}) == SIDE**2


def test_many_quick_entries_do_not_hide_the_slow_ones():
    rng, codec = np.random.default_rng(0), ObservationCodec(free(32))

    def wander(steps):
        values = np.zeros((steps + 1, 32))
        for t in range(steps):
            values[t + 1] = values[t] * ([0.6] * 30 + [1, 1]) + rng.normal(size=32)
        return values

    cells = AutomaticCells(codec)
    cells.fit([Sample(codec.pack(wander(80), (81,)), rng.random((80, 1))) for _ in range(6)])
    values = wander(400)
    keys = cells.keys(codec.pack(values, (401,)), {})
    assert 20 < len(set(keys)) < 250
    assert max(np.ptp(values[keys == key, 30:], axis=0).max() for key in keys) < np.ptp(values[:, 30:]) / 5


def test_a_copy_of_one_coordinate_does_not_hide_the_other():
    rng, codec = np.random.default_rng(0), ObservationCodec(free(3))

    def wander():
        x, y = rng.normal([[0.5], [0]], 1, (2, 82)).cumsum(1)
        return Sample(codec.pack(np.stack([x[1:], x[:-1], y[1:]], 1), (81,)), rng.random((80, 1)))

    cells = AutomaticCells(codec)
    cells.fit([wander() for _ in range(6)])
    assert 2 in cells.bins.axes


def test_an_entry_that_first_changes_after_the_fit_counts():
    rng, codec = np.random.default_rng(0), ObservationCodec(free(3))
    cells = AutomaticCells(codec)
    cells.fit([walk(codec, lambda x, y, t, rng: [x, y, 0], rng)[0] for _ in range(6)])
    later = np.array([[1, 1, 0], [1, 1, 1], [1, 1, 2], [1, 1, 0.0101], [1, 1, 0.0102]])
    assert len(set(cells.keys(codec.pack(later, (5,)), {}))) == 4
