import numpy as np
import pytest

from offtrail import InputError
from offtrail.search import Archive, selection


def test_it_keeps_the_shortest_and_the_best_paid_visit_to_each_cell():
    rng, archive, visits = np.random.default_rng(0), Archive(1000), {}
    for item in range(3000):
        cell, score, length = (int(rng.integers(40)), 7), int(rng.integers(1, 20)), int(rng.integers(1, 50))
        archive.add(cell, score, length, item)
        visits.setdefault(cell, []).append((length, -score, item))
    expected = [min(own)[2] for own in visits.values()]
    expected += [min(own, key=lambda visit: (visit[1], visit[0]))[2] for own in visits.values()]
    assert sorted(archive.items[: len(archive)]) == sorted(expected)
    assert archive.cells == 40


def test_draws_follow_the_true_weights_though_the_stored_ones_are_stale():
    archive = Archive(16)
    for cell in range(4):
        archive.add(cell, 0, 1, cell)
    counts = np.zeros(4)
    for _ in range(4000):
        archive.entries["chosen"] = [1, 2, 4, 7]
        selection.set_weights(archive.store.tree, selection.weights(archive.store) * [1, 2, 3, 4])
        counts[archive.choose().item] += 1
    weights = 1 / np.array([2, 3, 5, 8]) ** 2
    assert counts / 4000 == pytest.approx(weights / weights.sum(), abs=0.025)


def test_it_stays_within_its_limit_and_keeps_the_start():
    archive = Archive(50)
    for cell in range(1000):
        assert archive.add(f"room {cell}", 0, cell, cell)
        assert len(archive) <= 50
    assert (archive.items[0], archive.found) == (0, 1000)
    assert not archive.add("room 999", 0, 2000)
    assert all(entry.item == entry.length for entry in (archive.choose() for _ in range(100)))


def test_a_loaded_archive_chooses_as_the_saved_one():
    archive, loaded = Archive(64, 1), Archive(64, 2)
    for step in range(500):
        archive.add(step % 90, step % 7, step, [step])
    loaded.load_state_dict(archive.state_dict())
    assert [archive.choose() for _ in range(50)] == [loaded.choose() for _ in range(50)]


def test_mistakes_are_named():
    with pytest.raises(InputError, match="empty"):
        Archive().choose()
    with pytest.raises(InputError, match="A cell must be"):
        Archive().add(None, 0, 0)
    with pytest.raises(InputError, match="finite"):
        Archive().add(1, float("nan"), 0)
