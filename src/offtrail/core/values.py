"""Ordinary Python values as bytes, and back again: equal, of the same types, and sharing what they shared.

This is how an env's state is kept. The bytes are a pickle of built-in data alone, which is read with every
global refused. Nothing is imported for it, and no constructor of a class that it names is run: an Enum, a
named tuple or a dataclass must be defined already, and is filled with its data.
"""

import array
import dataclasses
import datetime
import enum
import io
import pickle
import random
import re
import sys
import types
import uuid
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from operator import attrgetter
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, Any

import numpy as np

from offtrail.core.errors import InputError

_ATOMS = frozenset({type(None), bool, int, float, str, bytes})
_BITS = {name: getattr(np.random, name) for name in ["PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64"]}
_PLAIN_FACTORIES = (bool, int, float, str, list, tuple, set, dict, deque, Counter, OrderedDict)

# The classes and `defaultdict` factories that this process has saved, by name.
_classes: dict[Any, type] = {}
_factories: dict[str, Any] = {repr(factory): factory for factory in (None, *_PLAIN_FACTORIES)}


Split = Callable[[Any], Iterable[Any]]
Join = Callable[[list[Any]], Any]
Special = Callable[[Any], tuple[Any, ...] | None]


def to_bytes(value: Any, name: str = "The state", special: Special | None = None) -> bytes:
    """A copy of `value` that `from_bytes` reads. An object with a `state_dict` is taken as that.

    `special` is asked first about each part, and may give a tag and parts. `from_bytes` then needs `joins`.
    """
    return pickle.dumps(_tree(value, name, special), 5)


def from_bytes(data: bytes, joins: dict[str, Join] | None = None) -> Any:
    """A new copy of the value. Raises `InputError` if it needs a class that this process has not defined."""
    return read(io.BytesIO(data), joins)


def write(value: Any, file: IO[bytes]) -> None:
    """`to_bytes` into a file. The `bytes` in `value` are not copied on the way."""
    pickle.dump(_tree(value, "The state"), file, 5)


def read(file: IO[bytes], joins: dict[str, Join] | None = None) -> Any:
    tree = _DataUnpickler(file).load()
    return tree if type(tree) in _ATOMS else _build(tree, {}, joins or {})


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise InputError(f"A saved state names {module}.{name}, but may hold only data.")


def _tree(value: Any, name: str, special: Special | None = None) -> Any:
    try:
        return value if type(value) in _ATOMS else _node(value, {}, special)
    except RecursionError:
        raise InputError(f"{name} holds itself, or is nested too deeply to be saved.") from None
    except TypeError as error:
        raise InputError(
            f"{name} holds {error}, which cannot be saved. Keep state in numbers, text, arrays, tensors, "
            "Python's containers, Enums, dataclasses and random generators."
        ) from None


def _node(value: Any, seen: dict[int, Any], special: Special | None) -> tuple[Any, ...]:
    """The value's tag, then its parts. One value gives one node, and pickle keeps that sharing."""
    if (known := seen.get(id(value))) is None:
        parts: Iterable[Any]
        if special and (given := special(value)):
            tag, parts = given[0], given[1:]
        else:
            tag, split = _form(type(value))  # type: ignore[arg-type]
            parts = split(value)
        node = (tag, *[part if type(part) in _ATOMS else _node(part, seen, special) for part in parts])
        known = seen[id(value)] = node, value  # while the value lives, no other has its id
    return known[0]


def _build(node: Any, built: dict[int, Any], joins: dict[str, Join]) -> Any:
    if id(node) not in built:
        parts = [part if type(part) in _ATOMS else _build(part, built, joins) for part in node[1:]]
        built[id(node)] = (_JOINS.get(node[0]) or joins[node[0]])(parts)
    return built[id(node)]


def _flat(mapping: Any) -> list[Any]:
    return [part for item in mapping.items() for part in item]


def _paired(parts: list[Any]) -> dict[Any, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


# NumPy and PyTorch


def _split_dtype(dtype: Any) -> Any:
    if dtype.names is not None:
        formats, offsets = ([dtype.fields[name][i] for name in dtype.names] for i in (0, 1))
        layout = {"offsets": offsets, "itemsize": dtype.itemsize, "aligned": dtype.isalignedstruct}
        return {"names": dtype.names, "formats": formats, **layout}
    return dtype.subdtype or ("T" if dtype.kind == "T" else dtype.str)


def _split_array(value: Any) -> tuple[Any, ...]:
    dtype = value.dtype
    if not dtype.hasobject:
        return _split_dtype(dtype), value.tobytes(), *value.shape
    items = [value[name] for name in dtype.names] if dtype.names else list(value.flat)
    return _split_dtype(dtype), items, *value.shape


def _join_array(parts: list[Any]) -> np.ndarray:
    dtype, data, shape = np.dtype(parts[0]), parts[1], parts[2:]
    if not dtype.hasobject:
        return np.ndarray(shape, dtype, data).copy()
    if not dtype.names:
        return np.fromiter(data, object, len(data)).astype(dtype).reshape(shape)
    records = np.empty(shape, dtype)
    for name, field in zip(dtype.names, data, strict=True):
        records[name] = field
    return records


def _split_tensor(tensor: Any) -> tuple[Any, ...]:
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided:
        raise TypeError("a sparse tensor")
    data = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().reshape(-1))
    return str(tensor.dtype), str(tensor.device), data.view(torch.uint8).numpy(), *tensor.shape


def _join_tensor(parts: list[Any]) -> Any:
    import torch

    dtype, device, data, *shape = parts
    tensor = torch.empty(shape, dtype=vars(torch)[dtype.removeprefix("torch.")])
    tensor.view(-1).view(torch.uint8).copy_(torch.from_numpy(data))
    return tensor.to(device)


# Random generators


def _join_bits(parts: list[Any]) -> Any:
    state, seeds = parts  # the second decides what `spawn` gives
    bits = _BITS[state["bit_generator"]](seeds or 0)
    bits.state = state
    return bits


def _join_random_state(parts: list[Any]) -> np.random.RandomState:
    generator = np.random.RandomState(_BITS[parts[0]["bit_generator"]](0))
    generator.set_state(parts[0])
    return generator


def _split_random(generator: random.Random) -> tuple[Any, ...]:
    version, words, gauss = generator.getstate()
    return version, array.array("I", words), gauss


def _join_random(parts: list[Any]) -> random.Random:
    generator = random.Random(0)
    generator.setstate((parts[0], tuple(parts[1]), parts[2]))
    return generator


def _join_torch_generator(parts: list[Any]) -> Any:
    import torch

    return torch.Generator(parts[0]).set_state(parts[1])


# The user's own types


def _kind(cls: type) -> str | None:
    if issubclass(cls, enum.Enum):
        return "enum"
    if any("__del__" in vars(base) for base in cls.__mro__):
        return None
    if issubclass(cls, tuple):
        return "named tuple" if hasattr(cls, "_fields") else None
    return "dataclass" if dataclasses.is_dataclass(cls) and not issubclass(cls, dict | list | set) else None


@lru_cache(1024)
def _class_name(cls: Any) -> str:
    """With the fields, as two classes may share a name, and one may have changed since it was saved."""
    fields = next(
        getattr(cls, key) for key in ("__members__", "_fields", "__dataclass_fields__") if hasattr(cls, key)
    )
    return f"{cls.__module__}:{cls.__qualname__}({', '.join(fields)})"


def _noted(value: Any) -> str:
    name = _class_name(type(value))  # type: ignore[arg-type]
    _classes[name] = type(value)
    return name


def _find_class(name: str, kind: str) -> Any:
    """Only the fields tell apart the classes of one name."""
    if name not in _classes:
        for cls in defined_as(name.partition("(")[0]):
            if isinstance(cls, type) and _kind(cls) and _class_name(cls).endswith(name[name.find("(") :]):
                _classes[name] = cls
                break
    if name not in _classes or _kind(_classes[name]) != kind:
        raise InputError(f"The state holds the {kind} {name}, which this program has not defined.")
    return _classes[name]


def defined_as(name: str) -> Iterator[Any]:
    """What this process has defined as `module:qualname`: in the module, in a function, or by cloudpickle."""
    module, _, path = name.partition(":")
    public: Any = sys.modules.get(module)
    for part in path.split("."):
        public = getattr(public, "__dict__", {}).get(part)
    if public is not None:
        yield getattr(public, "__func__", public)
    classes: dict[int, type] = {}
    waiting: list[type] = [object]
    while waiting:
        if id(parent := waiting.pop()) not in classes:
            classes[id(parent)] = parent
            waiting += type.__subclasses__(parent)
    for wanted in (path, path.rpartition(".")[2]):  # cloudpickle drops the outer part of a name
        yield from (
            cls for cls in classes.values() if cls.__qualname__ == wanted and cls.__module__ == module
        )


def _join_enum(parts: list[Any]) -> Any:
    cls = _find_class(parts[0], "enum")
    if issubclass(cls, enum.Flag):
        return cls._value2member_map_.get(parts[1]) or vars(enum.Flag)["_missing_"].__func__(cls, parts[1])
    return cls.__members__[parts[1]]


@lru_cache(1024)
def slots_of(cls: type) -> dict[str, Any]:
    if cls is types.CellType:
        return {"cell_contents": vars(cls)["cell_contents"]}
    members = (item for base in cls.__mro__ if hasattr(base, "__slots__") for item in vars(base).items())
    return {name: slot for name, slot in members if isinstance(slot, types.MemberDescriptorType)}


def attributes_of(value: Any) -> dict[str, Any]:
    """What an object holds in its `__dict__` and slots, or a closure's cell. None of its code is run."""
    found = dict(getattr(value, "__dict__", ()))
    for name, slot in slots_of(type(value)).items():  # type: ignore[arg-type]
        with suppress(AttributeError, ValueError):  # an empty slot or cell
            found[name] = slot.__get__(value)
    return found


def set_attributes(value: Any, attributes: dict[str, Any], absent: Iterable[str] = ()) -> Any:
    """Write them past any `__setattr__`, delete the `absent` ones, and return the object."""
    slots, own = slots_of(type(value)), getattr(value, "__dict__", {})  # type: ignore[arg-type]
    for name in absent:
        slots[name].__delete__(value) if name in slots else own.pop(name)
    for name, held in attributes.items():
        slots[name].__set__(value, held) if name in slots else own.__setitem__(name, held)
    return value


def _split_defaultdict(value: Any) -> list[Any]:
    factory = value.default_factory
    name = re.sub(r" at 0x\w+", "", repr(factory))
    if isinstance(factory, types.FunctionType):
        code, cells = factory.__code__, [cell.cell_contents for cell in factory.__closure__ or ()]
        constants = [each for each in (*code.co_consts, *cells) if type(each) in _ATOMS]
        name += f" of {factory.__module__} with {[*code.co_names, *constants]}"
    _factories[name] = factory
    return [name, *_flat(value)]


def _join_defaultdict(parts: list[Any]) -> Any:
    """A factory is code, so a file gets only those that this process has itself seen in a `defaultdict`."""
    if parts[0] not in _factories:
        raise InputError(
            f"The state holds a defaultdict of {parts[0]}, which the env's present one does not."
        )
    return defaultdict(_factories[parts[0]], _paired(parts[1:]))


def _by_arguments(cls: type, *names: str) -> tuple[str, Split, Join]:
    return cls.__name__, attrgetter(*names), lambda parts: cls(*parts)


def _by_text(cls: type, parse: Callable[[str], Any] | None = None) -> tuple[str, Split, Join]:
    return cls.__name__, lambda value: [str(value)], lambda parts: (parse or cls)(parts[0])


# For each exact type: its tag, which is part of the stored format, and how to split it and join it again.
_FORMS: dict[Any, tuple[str, Split, Join]] = {
    **{cls: (cls.__name__, iter, cls) for cls in (list, tuple, set, frozenset)},
    dict: ("dict", _flat, _paired),
    OrderedDict: ("OrderedDict", _flat, lambda parts: OrderedDict(_paired(parts))),
    Counter: ("Counter", _flat, lambda parts: Counter(_paired(parts))),
    defaultdict: ("defaultdict", _split_defaultdict, _join_defaultdict),
    ChainMap: ("ChainMap", attrgetter("maps"), lambda parts: ChainMap(*parts)),
    types.MappingProxyType: ("proxy", _flat, lambda parts: types.MappingProxyType(_paired(parts))),
    types.SimpleNamespace: ("namespace", lambda v: [vars(v)], lambda p: types.SimpleNamespace(**p[0])),
    deque: ("deque", lambda value: [value.maxlen, *value], lambda parts: deque(parts[1:], parts[0])),
    bytearray: ("bytearray", lambda value: [bytes(value)], lambda parts: bytearray(memoryview(parts[0]))),
    array.array: ("array", lambda value: [value.typecode, value.tobytes()], lambda p: array.array(*p)),
    complex: _by_arguments(complex, "real", "imag"),
    Fraction: _by_arguments(Fraction, "numerator", "denominator"),
    datetime.timedelta: _by_arguments(datetime.timedelta, "days", "seconds", "microseconds"),
    **{cls: _by_arguments(cls, "start", "stop", "step") for cls in (range, slice)},
    **{cls: _by_text(cls, cls.fromisoformat) for cls in (datetime.date, datetime.time, datetime.datetime)},
    **{cls: _by_text(cls) for cls in (Decimal, uuid.UUID, PurePosixPath, PureWindowsPath)},
    type(Path()): _by_text(Path),
    np.ndarray: ("ndarray", _split_array, _join_array),
    np.recarray: ("recarray", lambda value: [np.asarray(value)], lambda parts: parts[0].view(np.recarray)),
    np.ma.MaskedArray: (
        "MaskedArray",
        attrgetter("data", "mask", "fill_value"),
        lambda parts: np.ma.MaskedArray(parts[0], parts[1], fill_value=parts[2]),
    ),
    random.Random: ("Random", _split_random, _join_random),
    np.random.RandomState: ("RandomState", lambda value: [value.get_state(legacy=False)], _join_random_state),
    np.random.Generator: ("Generator", lambda v: [v.bit_generator], lambda p: np.random.Generator(p[0])),
    np.random.SeedSequence: ("seeds", lambda v: [v.state], lambda p: np.random.SeedSequence(**p[0])),
    **dict.fromkeys(_BITS.values(), ("bits", attrgetter("state", "seed_seq"), _join_bits)),
}
# The same by tag, for families of types.
_FAMILIES: dict[str, tuple[Split, Join]] = {
    "state": (lambda value: [value.state_dict()], lambda parts: parts[0]),
    "scalar": (lambda value: _split_array(np.asarray(value)), lambda parts: _join_array(parts)[()]),
    "dtype": (lambda value: [_split_dtype(value)], lambda parts: np.dtype(parts[0])),
    "Tensor": (_split_tensor, _join_tensor),
    "torch generator": (lambda value: [str(value.device), value.get_state()], _join_torch_generator),
    "enum": (lambda v: [_noted(v), v._value_ if isinstance(v, enum.Flag) else v._name_], _join_enum),
    "named tuple": (
        lambda value: [_noted(value), *value],
        lambda parts: tuple.__new__(_find_class(parts[0], "named tuple"), parts[1:]),
    ),
    "dataclass": (
        lambda value: [_noted(value), attributes_of(value)],
        lambda parts: set_attributes(object.__new__(_find_class(parts[0], "dataclass")), parts[1]),
    ),
}
_JOINS = {tag: join for tag, _, join in _FORMS.values()} | {tag: join for tag, (_, join) in _FAMILIES.items()}


@lru_cache(1024)
def _form(cls: type) -> tuple[str, Split]:
    if cls in _FORMS:
        return _FORMS[cls][:2]
    bases: dict[type, str] = {np.generic: "scalar", np.dtype: "dtype"}
    if torch := sys.modules.get("torch"):  # if it is not loaded, nothing is of its types
        bases |= {torch.Tensor: "Tensor", torch.Generator: "torch generator"}
    tag = _kind(cls) or next((tag for base, tag in bases.items() if issubclass(cls, base)), None)
    if tag is None and not hasattr(cls, "state_dict"):
        raise TypeError(f"a {cls.__name__}")
    return tag or "state", _FAMILIES[tag or "state"][0]
