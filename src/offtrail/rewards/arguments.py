"""A reward's constructor takes RLeXplore's arguments in RLeXplore's order, and shows them to `help`."""

import inspect
from typing import Any

from offtrail.core.settings import class_settings

SCALING = ("beta", "kappa", "gamma", "rwd_norm_type")


def defaults(cls: type) -> dict[str, Any]:
    """The settings that `cls` declares, with their defaults."""
    return vars(class_settings(cls)())


def by_name(cls: Any, args: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    """`options` together with the arguments that followed `envs` by position."""
    names = _in_order(cls)
    if len(args) > len(names) or options.keys() & names[: len(args)]:
        raise TypeError(f"Too many or repeated arguments for {cls.__name__}{_signature(cls)}.")
    return dict(zip(names, args, strict=False)) | options


class Signature:
    """The `__signature__` of every reward class that has no `__init__` of its own."""

    def __get__(self, instance: Any, cls: type) -> inspect.Signature | None:
        writer = next(base for base in cls.__mro__ if "__init__" in vars(base))
        return _signature(cls) if instance is None and vars(writer).get("__signature__") is self else None


def _in_order(cls: Any) -> list[str]:
    return ["device", *SCALING, "obs_norm_type", *cls.positional]


def _signature(cls: type) -> inspect.Signature:
    parameter, values = inspect.Parameter, {"device": "cpu", "seed": None} | defaults(cls)
    return inspect.Signature(
        [parameter("envs", parameter.POSITIONAL_OR_KEYWORD)]
        + [
            parameter(name, parameter.POSITIONAL_OR_KEYWORD, default=values.pop(name))
            for name in _in_order(cls)
        ]
        + [parameter(name, parameter.KEYWORD_ONLY, default=default) for name, default in values.items()]
    )
