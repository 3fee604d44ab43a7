"""Writing files so that a crash or a full disk loses nothing."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from offtrail.core.errors import RunError


def replace(path: Path, write: Callable[[IO[bytes]], Any]) -> None:
    """Write a file whole or not at all: the old one stays until the new one is on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except (OSError, RuntimeError) as error:  # torch.save reports a full disk as a RuntimeError
        partial.unlink(missing_ok=True)
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise RunError(f"Cannot write {path}: {cause}. The one before it is whole.") from error
