"""Batching the `info` dicts of single envs, whatever they hold."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_NUMBERS = (bool, int, float, np.bool_, np.number)


def batch_infos(infos: Sequence[Any]) -> dict[str, Any]:
    """Gymnasium's form: for each key an array over the envs, and under `_key` the envs that gave it.

    Numbers, and arrays of one shape, are stacked. Dicts are batched in turn. Anything else, or a mixture,
    becomes an array of objects.
    """
    columns: defaultdict[Any, dict[int, Any]] = defaultdict(dict)
    for i, info in enumerate(infos):
        for key in info or ():
            columns[key][i] = info[key]
    batched: dict[str, Any] = {}
    for key, column in columns.items():
        given = np.zeros(len(infos), bool)
        given[slice(None) if len(column) == len(infos) else list(column)] = True
        batched[key] = objects(column, len(infos)) if key == "final_obs" else _batch(column, given)
        batched.setdefault(f"_{key}", given)
    return batched


def objects(column: Mapping[int, Any], count: int) -> np.ndarray:
    """An array of `count` objects: those of `column` at their indices, and None elsewhere."""
    array = np.empty(count, object)
    for i, value in column.items():
        array[i] = value
    return array


def copied(value: Any) -> Any:
    """A copy of the arrays and containers in `value`, which an env may write to again."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, dict):
        return {key: copied(child) for key, child in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(copied, value))
    return value.clone() if hasattr(value, "is_cuda") else value


def _batch(column: Mapping[int, Any], given: np.ndarray) -> Any:
    values = list(column.values())
    form = _form(frozenset(map(type, values)))
    if form is dict:
        return batch_infos([column.get(i) for i in range(len(given))])
    if form is object or (
        form is np.ndarray and len({(v.shape, v.dtype.kind in "biuf") for v in values}) > 1
    ):
        return objects(column, len(given))
    stacked = np.array(values)
    if len(values) == len(given):
        return stacked
    array = np.zeros((len(given), *stacked.shape[1:]), stacked.dtype)
    array[given] = stacked
    return array


@functools.lru_cache
def _form(types: frozenset[type]) -> Any:
    """What values of these types all are: dicts, arrays, numbers, or just objects."""
    return next(
        form for form in (dict, np.ndarray, _NUMBERS, object) if all(issubclass(t, form) for t in types)
    )
