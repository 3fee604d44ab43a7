"""`checkpoint.pt`: tensors and plain data only, so that opening it runs no code.

It is the zip archive that `torch.save` writes. Long lists, as of a search's states, have their own record.
"""

import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import gymnasium as gym
import numpy as np
import torch

from offtrail.core import values
from offtrail.core.actions import ActionCodec
from offtrail.core.errors import InputError, shell_quote
from offtrail.core.files import replace
from offtrail.core.migration import FORMAT, PICKLED_TYPES, check_format, upgrade_checkpoint
from offtrail.core.observations import ObservationCodec
from offtrail.core.parts import label_of
from offtrail.core.readings import leaves, parts_of
from offtrail.core.spaces import Spaces, describe, rebuild
from offtrail.core.state import decode, encode
from offtrail.experiments.folder import RunFolder

_ASIDE = "archive/values"  # PyTorch wants every record in the folder of its own


def write_checkpoint(path: Path, state: Mapping[str, Any]) -> None:
    def write(file: IO[bytes]) -> None:
        aside: list[Any] = []
        torch.save(encode({"format": FORMAT, **state}, aside), file)
        if aside:
            with zipfile.ZipFile(file, "a") as archive, archive.open(_ASIDE, "w", force_zip64=True) as record:
                values.write(aside, record)

    replace(path, write)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The saved state, on the CPU. Large arrays are mapped, except where a mapped file cannot be replaced."""
    if not path.exists():
        raise InputError(f"{path.parent} has no {path.name}, which holds a run's weights.")
    try:
        state = _read(path)
    except Exception as error:
        raise InputError(f"{path} is cut short, damaged, or not a checkpoint of offtrail.") from error
    check_format(state, path)
    with restoring(path):
        state = upgrade_checkpoint(state)
        saved_spaces(state)
    return state


def last_state(folder: RunFolder, verb: str) -> dict[str, Any] | None:
    """The state to go on from, or None if the run that `verb` began died before its first checkpoint."""
    if folder.checkpoint.exists():
        return read_checkpoint(folder.checkpoint)
    if folder.is_finished() or (folder.metrics.exists() and folder.metrics.stat().st_size):
        raise InputError(
            f"{folder.path} has results but no checkpoint.pt, so it cannot go on. To {verb} again in a "
            f"new folder: offtrail {verb} --config {shell_quote(folder.config)}"
        )
    return None


def _read(path: Path) -> Any:
    """Both parts come from one version of the file, though a run in progress may replace it meanwhile."""
    while True:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            with torch.serialization.safe_globals(PICKLED_TYPES):
                state = torch.load(path, map_location="cpu", weights_only=True, mmap=os.name != "nt")
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return decode(
                    state, values.read(archive.open(_ASIDE)) if _ASIDE in archive.namelist() else ()
                )


@contextmanager
def restoring(path: Path, config: str = "the config.toml beside it") -> Iterator[None]:
    """Report a state that does not fit what was built from a config as a mistake in the input."""
    try:
        yield
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{path} does not fit {config} ({type(error).__name__}: {cause}).") from error


def saved_policy(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """The weights that a checkpoint acts with: its agent's, unless the run ended with earlier ones."""
    return state["policy"] or state["loop"]["agent"]


def describe_spaces(observations: ObservationCodec, actions: ActionCodec) -> dict[str, Any]:
    """The entries of a checkpoint that `saved_spaces` reads."""
    return {
        "spaces": [describe(observations.space), describe(actions.space)],
        "readings": observations.readings,
    }


def saved_spaces(state: Mapping[str, Any]) -> Spaces:
    """The spaces of the checkpoint's agent, with the way that it read its observations."""
    observations, actions = map(rebuild, state["spaces"])
    return Spaces(observations, actions, readings=state["readings"])


def check_spaces_fit(state: Mapping[str, Any], spaces: Spaces, poter: bool, path: Path) -> None:
    """Raise, naming the difference, unless the checkpoint's agent can act in an env with these spaces.

    The bounds of vectors may differ. With `poter`, the agent sees the stage beside the env's observation.
    """
    saved = saved_spaces(state)
    if poter:
        parts = getattr(saved.observation_space, "spaces", ())
        if "stage" not in parts:
            raise InputError(f"The run in {path.parent} had no PotER, so its agent does not read the stage.")
        saved = Spaces(parts["observation"], saved.action_space, readings=saved.readings)  # type: ignore[call-overload]
    for name in ("observation", "action"):
        theirs, ours = (dict(_forms(getattr(each, f"{name}_space"), name)) for each in (saved, spaces))
        for key in theirs | ours:
            if theirs.get(key) != ours.get(key):
                raise InputError(
                    f"The run in {path.parent} does not fit this env: {key} is "
                    f"{theirs.get(key, 'missing')} there, and {ours.get(key, 'missing')} here."
                )
    parts_of(spaces.observation_space, readings=ObservationCodec.of(saved).readings)
    there: Any = saved.action_space
    here: Any = spaces.action_space
    if hasattr(there, "low") and not np.allclose([there.low, there.high], [here.low, here.high], atol=0):
        raise InputError(
            f"The run in {path.parent} does not fit this env: its actions are {there}, and here {here}. If "
            "they differ only in scale, give this env the run's bounds with gymnasium.wrappers.RescaleAction."
        )


def _forms(space: gym.Space[Any], name: str) -> Iterator[tuple[str, str]]:
    """The place and the form of each part of a space."""
    for path, leaf in leaves(space):
        box = f"a Box of {'floats' if leaf.dtype.kind == 'f' else 'integers'} {leaf.shape}"
        yield name + label_of(path), box if isinstance(leaf, gym.spaces.Box) else str(rebuild(describe(leaf)))
