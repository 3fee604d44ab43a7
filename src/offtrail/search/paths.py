"""The actions that lead to each cell, kept as a tree whose branches share their beginnings."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from offtrail.cells.base import NOWHERE
from offtrail.core.state import Stateful, fill, snapshot
from offtrail.kernels.compiling import compiled

ROOT = 0
NODE = np.dtype([("parent", "i8"), ("key", "i8"), ("reward", "f8"), ("reseed", "i8")])


@dataclass(frozen=True, eq=False)
class Path:
    """An episode, or its beginning, that `reset(seed=seed)` and the actions repeat.

    Attributes:
        actions: Packed actions [steps, width].
        rewards: The reward of each step.
        success: Whether it solved the task; None if the task does not define that, or has not decided it yet.
        ended: Whether the episode terminated or was truncated at its last step.
        reseeds: If it needs any, the seed that the env's generators get before each step, or 0 for none.
    """

    seed: int
    actions: np.ndarray
    rewards: np.ndarray
    success: bool | None = None
    ended: bool = False
    reseeds: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.actions)

    @cached_property
    def score(self) -> float:
        """The sum of its rewards, added in order."""
        return float(self.rewards.cumsum()[-1]) if len(self) else 0.0

    def beginning(self, steps: int) -> "Path":
        reseeds = None if self.reseeds is None else self.reseeds[:steps]
        return Path(self.seed, self.actions[:steps], self.rewards[:steps], reseeds=reseeds)

    def to_state(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


class PathTree(Stateful):
    """Each node is one step: its parent, its action, its reward and the cell that it reached.

    Actions are float32, which holds discrete ones exactly. A parent always comes before its children.
    """

    def __init__(self, width: int) -> None:
        self._hold(np.zeros(1, NODE), np.zeros((1, width), np.float32))

    def add(self, path: Path) -> int:
        """Make a path the tree's only branch, and return its last node."""
        nodes = np.zeros(1 + len(path), NODE)
        steps = nodes[1:]
        steps["parent"], steps["key"], steps["reward"] = np.arange(len(path)), NOWHERE, path.rewards
        steps["reseed"] = 0 if path.reseeds is None else path.reseeds
        self._hold(nodes, np.concatenate([self.actions[:1], path.actions]))
        return len(path)

    def path(self, node: int) -> tuple[np.ndarray, np.ndarray]:
        """The actions and rewards from the reset to `node`."""
        lineage = _lineage(self.nodes, node)
        return self.actions[lineage], self.nodes["reward"][lineage]

    def reseeds(self, node: int) -> np.ndarray | None:
        reseeds = self.nodes["reseed"][_lineage(self.nodes, node)]
        return reseeds if reseeds.any() else None

    def keys(self, node: int) -> np.ndarray:
        """The cell after each step from the reset to `node`."""
        return self.nodes["key"][_lineage(self.nodes, node)]

    def compact(self, *references: np.ndarray) -> None:
        """Drop the nodes that lead to none in `references`, renumber those in place, and leave room."""
        kept = _ancestors(self.nodes[: self.size], np.concatenate(references))
        numbers = kept.cumsum() - 1
        nodes, actions = self.nodes[: self.size][kept], self.actions[: self.size][kept]
        nodes["parent"] = numbers[nodes["parent"]]
        for reference in references:
            reference[:] = numbers[reference]
        self._hold(nodes, actions)

    def state_dict(self) -> dict[str, Any]:
        return {"nodes": snapshot(self.nodes[: self.size]), "actions": self.actions[: self.size].copy()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._hold(state["nodes"], state["actions"])

    def _hold(self, nodes: Any, actions: np.ndarray) -> None:
        self.size = len(actions)
        capacity = 2 * self.size + 2**14
        self.nodes = np.zeros(capacity, NODE)
        self.actions = np.zeros((capacity, actions.shape[1]), np.float32)
        fill(self.nodes, nodes)
        fill(self.actions, actions)


@compiled
def _lineage(nodes: np.ndarray, last: int) -> np.ndarray:
    length, node = 0, last
    while node != ROOT:
        length, node = length + 1, nodes[node]["parent"]
    lineage, node = np.empty(length, np.int64), last
    for i in range(length - 1, -1, -1):
        lineage[i], node = node, nodes[node]["parent"]
    return lineage


@compiled
def _ancestors(nodes: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    kept = np.zeros(len(nodes), np.bool_)
    kept[ROOT] = True
    for node in leaves:
        while not kept[node]:
            kept[node], node = True, nodes[node]["parent"]
    return kept
