"""Format 2 of searches, and of training with them."""

from typing import Any

import numpy as np

from offtrail.core.state import FRESH

State = dict[str, Any]


def from_format_2(checkpoint: State) -> None:
    """Paths were followed by a backward curriculum and cloned, and a trigger decided when to search."""
    _drop_nuisances(checkpoint)
    if "loop" not in checkpoint:
        _add_reseeds(checkpoint.get("search"))
        return
    loop = checkpoint["loop"]
    strategies = loop["strategies"]
    if (finder := strategies.get("search")) is None:
        return
    strategies.pop("cloning", None)  # its store held copies of recent episodes
    _add_reseeds(finder["search"])
    kept = {key: finder[key] for key in ("credit", "refusal", "seeds", "search")}
    fresh = dict.fromkeys(
        ["guide", "due_at", "offered", "found_at", "began", "lucky", "facts", "crash"], FRESH
    )
    strategies["search"] = kept | fresh | {"pending": strategies.pop("backward")["paths"]}


def _drop_nuisances(state: Any) -> None:
    """Cells listed their clocks and noise for the sake of cloning."""
    if isinstance(state, dict):
        if "region_widths" in state:
            state.pop("nuisances", None)
        for child in state.values():
            _drop_nuisances(child)


def _add_reseeds(search: State | None) -> None:
    if search and search["episode"]:
        nodes = search["episode"]["tree"]["nodes"]
        nodes["reseed"] = np.zeros_like(nodes["parent"])


def upgrade_config(table: State) -> State:
    """A run's config without the settings that no longer exist."""
    if isinstance(table.get("search"), dict):
        table["search"].pop("clone_updates", None)
    return table
