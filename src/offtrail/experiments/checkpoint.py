"""`checkpoint.pt`: tensors and plain data only, so that opening it runs no code."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from offtrail.core.errors import InputError
from offtrail.core.files import replace
from offtrail.core.migration import FORMAT, upgrade_checkpoint
from offtrail.core.state import decode, encode
from offtrail.experiments.folder import check_format


def write_checkpoint(path: Path, state: Mapping[str, Any]) -> None:
    replace(path, lambda file: torch.save(encode({"format": FORMAT, **state}), file))


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The saved state, on the CPU. Large arrays stay on the disk until they are used."""
    if not path.exists():
        raise InputError(f"{path.parent} has no {path.name}. `offtrail resume` starts the run again.")
    try:
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except Exception as error:
        raise InputError(f"{path} is cut short, damaged, or not a checkpoint of offtrail.") from error
    check_format(state, path)
    with restoring(path):
        return upgrade_checkpoint(decode(state))


@contextmanager
def restoring(path: Path) -> Iterator[None]:
    """Report a state that does not fit what was built from the config as a mistake in the input."""
    try:
        yield
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path} does not fit the config.toml beside it. Was one of them edited or replaced? "
            f"({type(error).__name__}: {str(error).splitlines()[0]})"
        ) from error
