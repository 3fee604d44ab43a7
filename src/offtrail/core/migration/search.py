"""Format 2 of searches, of training with them, and of the states of users' envs."""

from typing import Any

import numpy as np

from offtrail.core.state import FRESH
from offtrail.core.values import to_bytes

State = dict[str, Any]


def from_format_2(checkpoint: State) -> None:
    """Paths were followed by a backward curriculum and cloned, and a trigger decided when to search."""
    _drop_nuisances(checkpoint)
    if "loop" not in checkpoint:
        _upgrade_search(checkpoint.get("search"))
        return
    loop = checkpoint["loop"]
    _pack_envs(loop["collector"])
    strategies = loop["strategies"]
    if (finder := strategies.get("search")) is None:
        return
    strategies.pop("cloning", None)  # its store held copies of recent episodes
    _upgrade_search(finder["search"])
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


def _pack_envs(owner: State) -> None:
    """A user's env was saved as its `state_dict` alone. Compiled envs and PotER's wrapper keep theirs."""
    if (state := owner.get("envs")) is None:
        return
    keys = set(state) if isinstance(state, dict) else set()
    if keys == {"envs"}:
        state["envs"] = [to_bytes((own, None, ())) for own in state["envs"]]
    elif {"curriculum", "envs", "maker"} <= keys:
        _pack_envs(state)
    elif not ({"grids", "states", "started"} <= keys or keys == {"tiles", "states", "ages"}):
        owner["envs"] = to_bytes((state, None, ()))


def _upgrade_search(search: State | None) -> None:
    """Copied states were trees, cells kept their size, and selection had more rules."""
    if search is None:
        return
    search |= {
        "renewing": False,
        "starts_vary": True,
        "reserved_bytes": 0,
        "first_level": 0,
        "counted_from": 0.0,
    }
    if not (episode := search["episode"]):
        return
    archive, nodes = episode["archive"], episode["tree"]["nodes"]
    entries = archive["entries"]
    nodes["reseed"] = np.zeros_like(nodes["parent"])
    entries["rank"] = entries.pop("missing")
    del entries["visits"]
    del archive["regions"]["tried"], archive["regions"]["useful"]
    del archive["totals"]["time_limit"], archive["totals"]["score"]
    del episode["rules"]["longest"], episode["rules"]["patience_per_step"], episode["can_shorten"]
    del episode["explorers"]["stuck"], episode["explorers"]["repeats"]
    archive["rows"] = np.zeros((len(archive["keys"]), 0), np.uint8)
    if isinstance(archive["items"], list):
        archive |= {"items": list(map(to_bytes, archive["items"])), "largest": 0}
        episode["envs"] = episode["envs"] and list(map(to_bytes, episode["envs"]))
