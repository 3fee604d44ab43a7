"""Reading users' arrays: conversion, and checks that say where a batch is wrong."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from offtrail.core.errors import InputError


def as_array(value: Any, name: str) -> np.ndarray:
    """A numeric array that shares the memory of `value` where it can. Do not write to it."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    if hasattr(value, "detach"):  # a tensor; torch is not imported for this
        value = value.detach()
        if value.is_cuda:  # pinned memory is several times faster to fill
            value = value.new_empty(value.shape, device="cpu", pin_memory=True).copy_(value)
        value = value.cpu()
        value = (value.float() if "bfloat" in str(value.dtype) else value).numpy()
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array: {error}") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, but is {type(value).__name__} of {array.dtype}.")
    return array


def map_leaves(function: Callable[..., Any], *trees: Any) -> Any:
    """`function` of the matching leaves of nested dicts and tuples, nested alike. None stays None."""
    if isinstance(first := trees[0], Mapping):
        return {key: map_leaves(function, *(tree[key] for tree in trees)) for key in first}
    if isinstance(first, tuple):
        return tuple(map_leaves(function, *children) for children in zip(*trees, strict=True))
    return None if first is None else function(*trees)


def leaves_of(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(leaves.append, tree)
    return leaves


def own_info(info: Mapping[str, Any], env: int) -> dict[str, Any]:
    """One env's part of a vector env's info, without the keys that say which envs gave an entry."""
    return {
        key: values[env] if isinstance(values, np.ndarray) else own_info(values, env)
        for key, values in info.items()
        if (values.ndim if isinstance(values, np.ndarray) else isinstance(values, Mapping))
        and not (str(key).startswith("_") and key[1:] in info)
        and (f"_{key}" not in info or info[f"_{key}"][env])
    }


def on_host(state: Any) -> Any:
    """A state with its tensors on the CPU, wherever `torch.load` or its caller has put them."""
    if isinstance(state, Mapping):
        return {key: on_host(child) for key, child in state.items()}
    if type(state) in (list, tuple):
        return type(state)(map(on_host, state))
    return state.cpu() if hasattr(state, "is_cuda") else state


def check_shape(array: np.ndarray, expected: tuple[int, ...], name: str) -> None:
    if array.shape != expected:
        raise InputError(f"{name} should have the shape {expected}, but has {array.shape}.")


def check_all(good: np.ndarray, lead: tuple[int, ...], name: str, fault: str) -> None:
    """Raise unless all of `good` holds, naming the first bad place in the leading [step, env] or [env]."""
    if np.count_nonzero(good) == good.size:  # quicker than `all` on a few entries
        return
    index = np.argwhere(~good)[0][: len(lead)]
    place = ", ".join(f"{axis} {i}" for axis, i in zip(("step", "env")[2 - len(lead) :], index, strict=False))
    raise InputError(f"{name} holds {fault}" + (f" at {place}." if place else "."))


def finite_floats(array: np.ndarray, lead: tuple[int, ...], name: str, dtype: Any = np.float32) -> np.ndarray:
    """A copy as floats, checked for NaN and infinity. -0.0 becomes 0.0, so that equal means equal bytes."""
    if array.dtype != dtype:
        with np.errstate(over="ignore"):
            array = array.astype(dtype)
    floats = np.asarray(array + dtype(0))
    check_all(np.isfinite(floats), lead, name, "a NaN or infinite value")
    return floats


def categories(array: np.ndarray, start: Any, sizes: Any, lead: tuple[int, ...], name: str) -> np.ndarray:
    """Whole numbers in [start, start + sizes), checked, and counted from 0."""
    shifted = (array.astype(np.int64) if array.dtype == np.uint64 else array) - np.asarray(start, np.int64)
    good = (shifted >= 0) & (shifted < sizes)
    if array.dtype.kind == "f":
        good &= shifted == np.floor(shifted)
    check_all(np.asarray(good), lead, name, "a NaN or a value outside its space")
    return np.asarray(shifted, np.int64)
