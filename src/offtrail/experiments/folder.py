"""The run folder: reading it, and writing it so that no crash leaves it broken."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomli_w

from offtrail.core.errors import InputError
from offtrail.core.files import replace
from offtrail.core.migration import FORMAT
from offtrail.experiments.config.tables import Table, read_table


class RunFolder:
    """The files of one run. Reading them runs none of their author's code."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.toml"
        self.metrics = self.path / "metrics.jsonl"
        self.checkpoint = self.path / "checkpoint.pt"
        self.summary = self.path / "summary.json"

    def holds_run(self) -> bool:
        return any(file.exists() for file in (self.config, self.metrics, self.checkpoint, self.summary))

    def read_config(self) -> Table:
        if not self.path.is_dir():
            raise InputError(f"There is no folder {self.path}. Give one that `offtrail train` wrote.")
        if not self.config.exists():
            raise InputError(f"{self.path} has no config.toml. Give a folder that `offtrail train` wrote.")
        return read_table(self.config)

    def read_summary(self) -> dict[str, Any]:
        try:
            summary = json.loads(self.summary.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {self.summary}: {error}") from error
        check_format(summary, self.summary)
        return summary

    def read_metrics(self) -> list[dict[str, Any]]:
        """The rows, without a last line that a crash left unfinished."""
        try:
            text = self.metrics.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {self.metrics}: {error.strerror}.") from error
        rows = []
        for number, line in enumerate(text.split(b"\n")[:-1], 1):
            try:
                rows += [json.loads(line)] if line.strip() else []
            except ValueError as error:
                raise InputError(f"Line {number} of {self.metrics} is damaged.") from error
        return rows

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the folder's only writer. The system lifts the lock if the process dies."""
        from filelock import FileLock, Timeout

        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / ".lock")
            lock.acquire(timeout=0)
        except Timeout as error:
            raise InputError(f"Another process is writing {self.path}. Wait for it, or stop it.") from error
        except OSError as error:
            raise InputError(f"Cannot write a run to {self.path}: {error.strerror}.") from error
        try:
            yield
        finally:
            lock.release()

    def write_config(self, table: Mapping[str, Any]) -> None:
        replace(self.config, lambda file: tomli_w.dump(table, file))

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        text = json.dumps({"format": FORMAT, **summary}, indent=2) + "\n"
        replace(self.summary, lambda file: file.write(text.encode()))


def check_format(data: Any, path: Path) -> None:
    found = data.get("format") if isinstance(data, dict) else None
    if not isinstance(found, int):
        raise InputError(f"{path} was not written by offtrail.")
    if found > FORMAT:
        raise InputError(f"{path} has format {found}, but this offtrail reads up to {FORMAT}. Upgrade it.")
