"""Values come back equal and of their own types, and reading them runs no code that a file names."""

import array
import dataclasses
import datetime
import enum
import io
import pickle
import random
import sys
import types
import uuid
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from decimal import Decimal
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete

from offtrail.core import values
from offtrail.core.errors import InputError
from offtrail.core.spaces import describe
from offtrail.core.state import decode, encode
from offtrail.core.values import from_bytes, to_bytes
from offtrail.experiments.checkpoint import read_checkpoint, write_checkpoint

Item = enum.Enum("Item", "KEY SWORD")
Level = enum.IntEnum("Level", "LOW HIGH")
Doors = enum.Flag("Doors", "RED BLUE GREEN")
Place = namedtuple("Place", "x y")
HEADER = {"spaces": [describe(Discrete(2))] * 2, "readings": None}


@dataclasses.dataclass
class Player:
    at: Place
    items: set

    def __post_init__(self):
        self.weight = len(self.items)


@dataclasses.dataclass(frozen=True, slots=True)
class Tile:
    kind: Item


class Finalised(Player):
    def __del__(self):
        pass


PYTHON = [
    *(None, True, -(7**3000), float("inf"), 1 - 2j, "", "\ud800", b"", bytearray(), bytearray(b"ab")),
    *({1, (2, 3)}, frozenset({b""}), (), [(), [[]]], deque([1, 2], 2), deque(), range(1, 9, 2), slice(3)),
    *(Counter("aab"), OrderedDict(b=1, a=2), defaultdict(list, a=[1]), types.SimpleNamespace(a={1})),
    {(0, 1): 1, None: 2, b"": 3, Item.KEY: 4, frozenset(): 5, Tile(Item.SWORD): 6},
    {"numpy array": 1},
    *(
        Item.KEY,
        Level.HIGH,
        Doors.RED | Doors.GREEN,
        Doors(0),
        Place(1, {2}),
        Player(Place(0, 1), {Item.KEY}),
    ),
    *(Fraction(1, 3), Decimal("0.10"), uuid.UUID(int=5), Path("a/b"), array.array("h", [1, 2])),
    *(
        datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC),
        datetime.date(2020, 1, 2),
        datetime.timedelta(1, 2),
    ),
]
NUMPY = [
    *(np.float32(0.1), np.float64(1), np.uint8(3), np.bool_(True), np.str_(""), np.datetime64("2020-01-02")),
    *(np.zeros((0, 3)), np.array(5), np.arange(6).reshape(2, 3).T, np.arange(4, dtype=">i2")[::-1]),
    *(np.array(["a", "bc"]), np.array(["a"], "T"), np.array([1j]), np.array([[{1}, None]]), np.dtype("f2")),
    np.ones(2, np.dtype([("a", "u1"), ("b", "f8", (2,))], align=True)),
    np.array([(1, Item.KEY)], [("a", "i4"), ("b", "O")]),
    *(np.ma.array([1, 2], mask=[0, 1]), np.rec.array([(1, 2.0)], names="a,b")),
    *(torch.tensor(1.5), torch.ones(2, 3, dtype=torch.bfloat16).T, torch.zeros(0, 2, dtype=torch.bool)),
]


@pytest.mark.parametrize("value", PYTHON + NUMPY, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_equal_and_of_its_type(value, monkeypatch):
    data = to_bytes({"held": [value]})
    monkeypatch.setattr(values, "_classes", {})  # as in another process
    (loaded,) = from_bytes(data)["held"]
    assert type(loaded) is type(value)
    assert loaded == value if type(value) is int else repr(loaded) == repr(value)
    assert getattr(loaded, "dtype", None) == getattr(value, "dtype", None)
    assert getattr(loaded, "weight", None) == getattr(value, "weight", None)
    assert not isinstance(loaded, np.ndarray) or loaded.flags.writeable


@pytest.mark.parametrize(
    ("generator", "draw"),
    [
        (np.random.default_rng(1), lambda rng: (rng.random(), rng.spawn(1)[0].random())),
        (np.random.Generator(np.random.Philox(1)), lambda rng: rng.integers(99, size=5, dtype="u4").tolist()),
        (np.random.RandomState(1), lambda rng: rng.normal()),
        (random.Random(1), lambda rng: rng.gauss()),
        (torch.Generator().manual_seed(1), lambda rng: torch.rand((), generator=rng)),
    ],
)
def test_a_generator_goes_on_with_the_same_draws(generator, draw):
    draw(generator)
    loaded = from_bytes(to_bytes(generator))
    assert [draw(loaded) for _ in range(3)] == [draw(generator) for _ in range(3)]


def test_what_was_shared_stays_shared():
    player = Player(Place(0, 0), set())
    loaded = from_bytes(to_bytes({"player": player, "all": [player, Player(Place(0, 0), set())]}))
    assert [each is loaded["player"] for each in loaded["all"]] == [True, False]


def test_a_class_defined_in_a_function_is_found(monkeypatch):
    class Mode(enum.Enum):
        ON = 1

    data = to_bytes(Mode.ON)
    monkeypatch.setattr(values, "_classes", {})
    assert from_bytes(data) is Mode.ON


def test_a_defaultdict_keeps_its_factory():
    def table(default):
        return defaultdict(lambda: default)

    tables = [table(1), table(2), defaultdict(partial(list, "a"))]
    assert [table["new"] for table in from_bytes(to_bytes(tables))] == [1, 2, ["a"]]


def test_what_cannot_be_saved_is_refused_by_name():
    circle = []
    circle.append(circle)
    for value, cause in [(object(), "a object"), (len, "builtin_function"), (circle, "itself")]:
        with pytest.raises(InputError, match=cause):
            to_bytes({"held": value})


@pytest.mark.parametrize(
    "tree",
    [
        Path("a"),
        ("enum", "this:Zen(A)", "A"),
        ("dataclass", "tempfile:TemporaryDirectory()"),
        ("dataclass", f"{__name__}:Finalised(at, items)"),
        ("dataclass", f"{__name__}:Item(KEY, SWORD)"),
        ("defaultdict", repr(print)),
    ],
)
def test_a_file_cannot_name_code(tree):
    with pytest.raises(InputError):
        from_bytes(pickle.dumps(tree))
    assert "this" not in sys.modules


def test_pytorch_opens_an_encoded_state_whatever_its_leaves():
    state = {"a": b"", "b": [2**4000, {1}], "c": {b"": 1}, "d": np.array(["x"]), "e": np.ones(1, ">f4")}
    torch.save(encode(state), file := io.BytesIO())
    loaded = decode(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert loaded == state


def test_a_checkpoint_holds_many_small_values_in_one_record(tmp_path):
    items = [({"at": np.full(2, i)}, b"") for i in range(5000)]
    write_checkpoint(path := tmp_path / "checkpoint.pt", HEADER | {"items": items, "map": bytes(10**5)})
    assert len(str(torch.load(path, weights_only=True))) < 1000
    loaded = read_checkpoint(path)
    np.testing.assert_equal(loaded["items"], items)
    assert loaded["map"] == bytes(10**5)


def test_a_checkpoint_of_format_2_with_empty_bytes_opens(tmp_path):
    stored = torch.load(Path(__file__).parents[1] / "stored/format-2/dqn/checkpoint.pt", weights_only=True)
    torch.save(stored | {"unread": b""}, tmp_path / "checkpoint.pt")
    assert read_checkpoint(tmp_path / "checkpoint.pt")["unread"] == b""
