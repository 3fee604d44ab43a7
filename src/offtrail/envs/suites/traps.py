"""The traps: small tasks that each show one way in which exploration goes wrong."""

import re
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from offtrail.envs.suites.gymnasium import GymnasiumTask

_PACKAGE = "offtrail.envs.traps"
_DEEP_SEA = re.compile(r"TrapDeepSea([1-9]\d{0,8})-v0")
_KINDS: dict[str, tuple[str, dict[str, Any]]] = {
    "DeepSea": ("chains:DeepSea", {}),
    **{f"DeepSea{size}": ("chains:DeepSea", {"size": size}) for size in (10, 20, 30, 50, 100)},
    "Snake": ("snake:Snake", {}),
    "SnakeUnits": ("snake:Snake", {"units": (1000, 0.001)}),
    "SnakeInertia": ("snake:Snake", {"inertia": 0.8, "time_limit": 300}),
    "SnakeWindy": ("snake:Snake", {"wind": 0.3}),
    "Rooms": ("rooms:Rooms", {}),
    "RoomsClock": ("rooms:Rooms", {"clock": True}),
    "RoomsNoise": ("rooms:Rooms", {"noise": 8}),
    "RoomsLure": ("rooms:Rooms", {"lure": 0.1}),
    "RoomsCost": ("rooms:Rooms", {"cost": 0.001, "timeout_terminates": True}),
    "RoomsLureCost": ("rooms:Rooms", {"lure": 0.1, "cost": 0.002}),
    "RoomsSlippery": ("rooms:Rooms", {"slip": 0.2}),
    "RoomsShuffled": ("rooms:Rooms", {"shuffled": True}),
    "KeyDoor": ("rooms:KeyDoor", {}),
    "Bridge": ("rooms:Bridge", {}),
    "Lock": ("chains:Lock", {}),
}
TRAPS = {f"Trap{name}-v0": kind for name, kind in _KINDS.items()}


def register(id: str) -> None:
    """Register a trap with Gymnasium, unless its id is taken."""
    if id not in gym.registry:
        sized = _DEEP_SEA.fullmatch(id)
        entry, options = ("chains:DeepSea", {"size": int(sized[1])}) if sized else TRAPS[id]
        gym.register(id, f"{_PACKAGE}.{entry}", kwargs=options, order_enforce=False, disable_env_checker=True)


class TrapTask(GymnasiumTask):
    """Success is reaching the prize. An env that the user registered under a trap's id takes its place."""

    ids = (*TRAPS, "TrapDeepSea<N>-v0 of any size")  # type: ignore[assignment]

    def __init__(self, id: str, options: Mapping[str, Any]) -> None:
        register(id)
        super().__init__(id, options)

    @classmethod
    def claims(cls, id: str) -> bool:
        return id in TRAPS or _DEEP_SEA.fullmatch(id) is not None
