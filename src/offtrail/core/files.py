"""Writing files so that a crash or a full disk loses nothing, and no link leads a write elsewhere."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from offtrail.core.errors import InputError, RunError

_READER_SECONDS = 30


class FileHeld(RunError):
    """A file could not be replaced for now. Its earlier version is unchanged."""


def replace(path: Path, write: Callable[[IO[bytes]], Any]) -> None:
    """Write a file whole or not at all. A link at `path` is replaced, and its target is left alone."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)
        with partial.open("x+b") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        _rename(partial, path)
    except BaseException as error:
        with suppress(OSError):
            partial.unlink()
        # torch.save reports a full disk as a RuntimeError
        if isinstance(error, FileHeld) or not isinstance(error, OSError | RuntimeError):
            raise
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise RunError(f"Cannot write {path}: {cause}. Any earlier version of it is unchanged.") from error


def write_text(path: Path, text: str) -> None:
    """`replace` for UTF-8 text."""
    replace(path, lambda file: file.write(text.encode()))


def write_output(path: Path, data: bytes) -> None:
    """`replace` for a file that the user named, whose folders may not exist yet."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    replace(path, lambda file: file.write(data))


@contextmanager
def appending(path: Path) -> Iterator[IO[bytes]]:
    """The file, open for reading and appending. One with other hard links is first replaced by a copy."""
    refuse_link(path)
    if path.exists() and path.stat().st_nlink > 1:
        replace(path, lambda copy: copy.write(path.read_bytes()))
    with path.open("a+b") as file:
        yield file


def subfolder(path: Path) -> Path:
    """Make a folder, if need be, inside one that is being written."""
    refuse_link(path)
    path.mkdir(parents=True, exist_ok=True)
    return path


def refuse_link(path: Path) -> None:
    if path.is_symlink():
        raise InputError(
            f"{path} is a link, and offtrail does not write through links. "
            "Remove it, or replace it with a copy of its target."
        )


def _rename(source: Path, target: Path) -> None:
    """Windows cannot replace a file while a reader, such as a report or a virus scanner, has it open."""
    deadline = time.monotonic() + _READER_SECONDS
    while True:
        try:
            return os.replace(source, target)
        except PermissionError as error:
            if time.monotonic() > deadline:
                raise FileHeld(
                    f"Cannot replace {target}: {error.strerror}. Close any program that has it open."
                ) from error
        time.sleep(0.05)
