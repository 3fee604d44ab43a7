"""A reward's settings: class attributes made by `setting`, read, checked and shown in its signature."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from offtrail.core.errors import InputError, choose
from offtrail.core.settings import build
from offtrail.nets.inputs import ENCODER_MODELS

SCALING = ("beta", "kappa", "gamma", "rwd_norm_type")


def declared(cls: type) -> dict[str, tuple[Any, Any]]:
    """Each setting's type and field. A subclass changes a default by assigning a plain value."""
    found: dict[str, tuple[Any, Any]] = {}
    for base in reversed(cls.__mro__):
        for name, value in vars(base).items():
            if isinstance(value, dataclasses.Field):
                hint = inspect.get_annotations(base, eval_str=True).get(name, type(value.default))
                found[name] = hint, dataclasses.field(default=value.default, metadata=value.metadata)
            elif name in found:
                value = getattr(base, name)
                found[name] = (
                    found[name][0],
                    dataclasses.field(default=value, metadata=found[name][1].metadata),
                )
    return found


@functools.cache
def _settings_class(cls: type) -> type:
    return dataclasses.make_dataclass("Settings", [(name, *rest) for name, rest in declared(cls).items()])


def checked(cls: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting of `cls`: the given ones with their types and ranges checked, and the defaults."""
    given = {
        name: value.item() if isinstance(value, np.generic) else value for name, value in options.items()
    }
    model = given.get("encoder_model")
    settings = dict(
        vars(build(_settings_class(cls), given | ({"encoder_model": "auto"} if callable(model) else {})))
    )
    if callable(model):
        settings["encoder_model"] = model
    elif isinstance(settings.get("encoder_model"), str):
        settings["encoder_model"] = choose("encoder_model", settings["encoder_model"], ENCODER_MODELS)
    for name in ("kappa", "gamma"):
        if settings[name] == 1:
            raise InputError(f"{name} must be below 1, but is 1.")
    return settings


def signature(cls: type, positional: tuple[str, ...]) -> inspect.Signature:
    """The call that builds `cls`, for `help` and for arguments given by position."""
    parameter = inspect.Parameter
    defaults = {"device": "cpu", "seed": None} | {
        name: field.default for name, (_, field) in declared(cls).items()
    }
    first = ["device", *SCALING, "obs_norm_type", *positional]
    return inspect.Signature(
        [parameter("envs", parameter.POSITIONAL_OR_KEYWORD)]
        + [parameter(name, parameter.POSITIONAL_OR_KEYWORD, default=defaults.pop(name)) for name in first]
        + [parameter(name, parameter.KEYWORD_ONLY, default=default) for name, default in defaults.items()]
    )


def by_name(
    cls: type, positional: tuple[str, ...], args: tuple[Any, ...], options: dict[str, Any]
) -> dict[str, Any]:
    """`options` together with the arguments that followed `envs` by position."""
    names = ["device", *SCALING, "obs_norm_type", *positional]
    if len(args) > len(names) or options.keys() & names[: len(args)]:
        raise TypeError(f"Too many or repeated arguments for {cls.__name__}{signature(cls, positional)}.")
    return dict(zip(names, args, strict=False)) | options
