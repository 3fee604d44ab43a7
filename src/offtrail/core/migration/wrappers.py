"""The files that a wrapper's `save_bonus` writes."""

from typing import Any

from offtrail.core.migration.cells import upgrade_bins

HEADER = "offtrail wrapper 2"


def upgrade(state: dict[str, Any]) -> dict[str, Any]:
    """A decoded file in the present format. The bonus inside it is upgraded when it is loaded."""
    if state.get("format") != "offtrail wrapper 1":
        upgrade_bins(state.get("exploration"))
        return state
    fields = "observations", "actions", "rewards", "terminateds", "truncateds", "next_observations", "valid"
    pending = {name: column.numpy() for name, column in zip(fields, state["waiting"], strict=False)}
    return {
        "format": HEADER,
        "bonus": state["bonus"],
        "num_envs": len(state["cut"]),
        "pending": pending or None,
        "exploration": None,
        "observations": state["observations"].numpy(),
        "interrupted": state["cut"].numpy(),
    }
