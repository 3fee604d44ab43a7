"""From a bonus's name or expression, and a table of options, to the reward."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch

from offtrail.core.errors import InputError, choose, unknown
from offtrail.core.imports import import_object
from offtrail.core.seeds import derive_seed
from offtrail.core.settings import build, class_settings
from offtrail.nets.init import seeded
from offtrail.rewards.arguments import defaults
from offtrail.rewards.base import BaseReward
from offtrail.rewards.expressions import Node, names, parse
from offtrail.rewards.fabric import Fabric, shared_scaling
from offtrail.rewards.isolation import choose_seed
from offtrail.rewards.methods.cfn import CFN
from offtrail.rewards.methods.count import Count
from offtrail.rewards.methods.deir import DEIR
from offtrail.rewards.methods.disagreement import Disagreement
from offtrail.rewards.methods.drnd import DRND
from offtrail.rewards.methods.e3b import E3B
from offtrail.rewards.methods.etd import ETD
from offtrail.rewards.methods.frontier import Frontier
from offtrail.rewards.methods.icm import ICM
from offtrail.rewards.methods.ngu import NGU
from offtrail.rewards.methods.noveld import NovelD
from offtrail.rewards.methods.pseudo_counts import PseudoCounts
from offtrail.rewards.methods.re3 import RE3
from offtrail.rewards.methods.ride import RIDE
from offtrail.rewards.methods.rnd import RND

_CLASSES = (
    Frontier, NovelD, Count, RND, ICM, Disagreement, PseudoCounts, NGU, RIDE, RE3, E3B, DEIR, ETD, CFN, DRND,
)  # fmt: skip
METHODS: dict[str, type[BaseReward]] = {cls.__name__.lower(): cls for cls in _CLASSES}
Settings = dict[type[BaseReward], dict[str, Any]]


def make(
    expression: str, envs: Any, *, seed: int | None = None, device: str | torch.device = "cpu", **options: Any
) -> BaseReward | None:
    """The reward for an expression such as "rnd", "e3b*rnd", "e3b+0.5*ride" or "module:Class".

    "none" gives None. An option goes to every term that takes it, and a table under a method's name,
    as in `e3b={"ridge": 1.0}`, to that method alone.
    """
    tree, settings = _resolve(expression, options)
    if tree is None:
        return None
    root = choose_seed(seed)
    count = len(names(tree))
    seeds = iter([root] if count == 1 else [derive_seed(root, "term", i) for i in range(count)])

    def create(node: Node) -> BaseReward:
        if not isinstance(node, str):
            return Fabric(*map(create, node.terms), weights=node.weights, mode=node.mode)
        cls, own_seed = find(node), next(seeds)
        placement = {"seed": own_seed, "device": device}
        if cls.__init__ is BaseReward.__init__:
            return cls(envs, **placement, **settings[cls])  # type: ignore[arg-type]
        takes = _keywords(cls)
        with seeded(own_seed):
            return cls(envs, **{k: v for k, v in placement.items() if k in takes}, **settings[cls]).to(device)  # type: ignore[arg-type]

    return create(tree)


def resolve_options(expression: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Every option of `expression`, checked and with the defaults filled in, as data for TOML.

    No network is built. Options on which the terms differ go in a table under each method's name.
    """
    _, settings = _resolve(expression, options)
    flat: dict[str, Any] = {}
    tables: dict[str, dict[str, Any]] = {}
    for cls, own in settings.items():
        takes = _keywords(cls)
        for name, value in own.items():
            if value is None and takes[name] is None:
                continue
            agreed = all(other[name] == value for other in settings.values() if name in other)
            table = flat if agreed else tables.setdefault(cls.__name__.lower(), {})
            table[name] = "none" if value is None else value
    return flat | tables


def _resolve(expression: str, options: Mapping[str, Any]) -> tuple[Node | None, Settings]:
    tree = parse(expression)
    if isinstance(tree, str) and tree.lower() == "none":
        known = {name for cls in METHODS.values() for name in defaults(cls)} | METHODS.keys()
        for name in options.keys() - known:  # others may stay, so that a sweep can include "none"
            raise unknown("reward option", name, sorted(known))
        return None, {}
    keywords = {cls: _keywords(cls) for cls in map(find, names(tree))}
    for takes in keywords.values():
        takes.pop("seed", None), takes.pop("device", None)
    labels = [cls.__name__.lower() for cls in keywords]
    valid = [*dict.fromkeys(name for takes in keywords.values() for name in takes)]
    tables = {k.lower(): v for k, v in options.items() if isinstance(v, Mapping) and k.lower() in labels}
    for name, value in options.items():
        if name not in valid and name.lower() not in tables:
            raise unknown(f"option for {expression}:", name, labels if isinstance(value, Mapping) else valid)
    settings = {}
    for (cls, takes), label in zip(keywords.items(), labels, strict=True):
        given = {name: value for name, value in options.items() if name in takes} | dict(
            tables.get(label, {})
        )
        settings[cls] = _settings(cls, takes, given)
    _check_products(tree, settings)
    return tree, settings


def _settings(cls: type[BaseReward], takes: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    for name in given.keys() - takes.keys():
        raise unknown(f"option for {cls.__name__.lower()}:", name, takes)
    plain = bool | int | float | str | list | None
    values = {name: default for name, default in takes.items() if isinstance(default, plain)} | given
    for name in takes.keys() - values.keys():
        if takes[name] is inspect.Parameter.empty:
            raise InputError(f"{cls.__name__} needs the option {name!r}.")
    shared = vars(build(class_settings(cls), {name: values[name] for name in values.keys() & defaults(cls)}))
    return {name: shared.get(name, value) for name, value in values.items()}


def _check_products(node: Node, settings: Settings) -> None:
    if not isinstance(node, str):
        if node.mode == "product":
            shared_scaling([settings[find(name)] for name in names(node)], {})
        for term in node.terms:
            _check_products(term, settings)


def _keywords(cls: type[BaseReward]) -> dict[str, Any]:
    """The keywords that `cls` takes, with their defaults, through any `__init__` of the user's."""
    takes: dict[str, Any] = {}
    for base in cls.__mro__[: cls.__mro__.index(BaseReward)]:
        if "__init__" in vars(base):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            named = [p for p in parameters[1:] if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
            takes = {p.name: p.default for p in named} | takes
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                return takes
    return {"seed": None, "device": "cpu"} | defaults(cls) | takes


def find(name: str) -> type[BaseReward]:
    if ":" not in name:
        if name.lower() == "none":
            raise InputError("'none' cannot be part of a mix. Leave that term out.")
        return METHODS[choose("bonus", name, [*METHODS, "none"])]
    found = import_object(name, "the bonus")
    if not (isinstance(found, type) and issubclass(found, BaseReward)):
        raise InputError(f"The bonus {name!r} is not a subclass of offtrail.rewards.BaseReward.")
    return found
