"""The settings that follow from choosing a strategy, as strategies.toml gives them."""

from functools import cache
from pathlib import Path

from offtrail.core.errors import InputError
from offtrail.core.tables import Table, merge, read_table
from offtrail.envs.task import Task
from offtrail.experiments.config.schema import Config


def strategy_defaults(chosen: Config, task: Task) -> Table:
    """The settings that follow from choosing PotER or self-imitation."""
    tables, layers = strategy_tables(), []
    if imitation := chosen.sections.get("imitation"):
        if chosen.run.agent not in tables["sil"]:
            raise InputError(f"Self-imitation (--sil) works with a2c and ppo, not with {chosen.run.agent}.")
        layers.append(tables["rapid"] if imitation.method == "rapid" else tables["sil"][chosen.run.agent])
    if chosen.sections.get("curriculum"):
        layers += [tables["poter"], {"task": {"options": task.cell_options}}]
        if task.on_tiles and chosen.run.agent in tables["poter_on_grids"]:
            layers.append(tables["poter_on_grids"])
    return merge(*layers)


@cache
def strategy_tables() -> Table:
    return read_table(Path(__file__).parents[1] / "strategies.toml")
