"""`init`: starting a run from the weights of another."""

import glob
from pathlib import Path

from offtrail.core.errors import InputError, shell_quote
from offtrail.core.tables import Table
from offtrail.experiments.config.schema import Config
from offtrail.experiments.folder import RunFolder

ARCHITECTURE = (
    *("encoder", "features", "obs_norm", "hidden", "layer_norm"),
    *("memory", "memory_size", "previous_action", "window", "value_heads"),
    *("layers", "dueling", "critics", "repeat", "heading", "action_scale"),
)
_SAME_NETWORK = {"a2c": "ppo"}


def find_source(init: str, seed: int) -> RunFolder:
    """The run that `init` names. Of several, in a sweep's folder or under a pattern, the one with `seed`."""
    path = Path(init).expanduser()
    places = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))
    runs = [
        RunFolder(found)
        for place in places
        for found in ([place] if RunFolder(place).holds_run() else sorted(place.glob("*/")))
        if RunFolder(found).holds_run()
    ]
    if not runs:
        raise InputError(f"init: there is no run in {init}. Give a folder that `offtrail train` wrote.")
    matching = runs if len(runs) == 1 else [run for run in runs if run.read_config().get("seed") == seed]
    if len(matching) != 1:
        names = ", ".join(run.path.name for run in (matching or runs)[:4])
        raise InputError(
            f"init: {len(matching)} of the {len(runs)} runs in {init} have seed {seed} ({names}). Name one "
            f"run, or a pattern that leaves one for each seed, such as {shell_quote('runs/pre/*-rnd-*')}."
        )
    return matching[0]


def inherited_settings(source: Config) -> Table:
    """The layer of settings that gives a new run the agent and the network of `source`."""
    network = {key: value for key, value in vars(source.learner).items() if key in ARCHITECTURE}
    agent = source.run.agent
    return {"agent": agent} | {name: network for name in {agent, *_SAME_NETWORK} if _same(name, agent)}


def check_network_fits(config: Config, source: Config) -> None:
    if not _same(config.run.agent, source.run.agent):
        raise InputError(
            f"init is a run of {source.run.agent}, so {config.run.agent} cannot use its weights."
        )
    for key in ARCHITECTURE:
        theirs, ours = getattr(source.learner, key, None), getattr(config.learner, key, None)
        if theirs != ours and key != "encoder":  # a function may be passed again under another name
            name = f"{config.run.agent}.{key}"
            raise InputError(f"init has {name} = {theirs!r}, but this run has {ours!r}. Leave it unset.")


def _same(agent: str, other: str) -> bool:
    return _SAME_NETWORK.get(agent, agent) == _SAME_NETWORK.get(other, other)
