"""The run folder: reading it, and writing it so that no crash leaves it broken."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from offtrail.core.errors import InputError, shell_quote
from offtrail.core.files import refuse_link, write_text
from offtrail.core.imports import FROM_PYTHON
from offtrail.core.migration import FORMAT, check_format
from offtrail.core.migration.runs import upgrade_config, upgrade_summary
from offtrail.core.tables import Table, read_table, read_text

_CHANGE = "# Changed "  # starts each comment of config.toml that records what `resume` changed


@dataclass(frozen=True)
class Run:
    """A run's folder and its `summary.json`, whose entries are attributes too, as in `run.success_rate`."""

    path: Path
    summary: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name in self.__dict__.get("summary", ()):
            return self.summary[name]
        raise AttributeError(name)

    def __fspath__(self) -> str:
        return str(self.path)


class RunFolder:
    """The files of one run. Reading them runs none of their author's code."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.toml"
        self.metrics = self.path / "metrics.jsonl"
        self.checkpoint = self.path / "checkpoint.pt"
        self.summary = self.path / "summary.json"

    def holds_run(self) -> bool:
        return self.config.exists() or self.holds_output()

    def holds_output(self) -> bool:
        """Whether it has any file that only a run writes."""
        return any(
            file.exists() or file.is_symlink() for file in (self.metrics, self.checkpoint, self.summary)
        )

    def is_finished(self) -> bool:
        with suppress(InputError):
            return self.read_summary().get("status") == "finished"
        return False

    def read_config(self) -> Table:
        if not self.path.is_dir():
            raise InputError(f"There is no folder {self.path}. Give one that `offtrail train` wrote.")
        if not self.config.exists():
            raise InputError(f"{self.path} has no config.toml. Give a folder that `offtrail train` wrote.")
        return upgrade_config(read_table(self.config))

    def read_summary(self) -> dict[str, Any]:
        try:
            summary = json.loads(self.summary.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {self.summary}: {error}") from error
        check_format(summary, self.summary)
        return upgrade_summary(summary)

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
        """Be the folder's only writer. Where the system has file locks, it lifts this if the process dies."""
        from filelock import FileLock, Timeout

        for name in (".lock", self.metrics.name, "tensorboard", "wandb"):  # the rest is replaced whole
            refuse_link(self.path / name)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / ".lock")
            lock.acquire(timeout=0)
        except Timeout as error:
            raise InputError(
                f"Another process is writing {self.path}. Wait for it, or stop it. "
                f"If none is, remove the lock file {lock.lock_file}."
            ) from error
        except (OSError, NotImplementedError) as error:
            raise InputError(f"Cannot write a run to {self.path}: {error}.") from error
        try:
            yield
        finally:
            lock.release()

    def write_config(self, table: Mapping[str, Any], changes: Sequence[str] = ()) -> None:
        """Write config.toml, with its earlier record of changes and these new ones."""
        earlier = read_changes(self.config) if self.config.exists() else []
        comments = "".join(f"{_CHANGE}{change}\n" for change in (*earlier, *changes))
        write_text(self.config, comments + tomli_w.dumps(table))

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        write_text(self.summary, json.dumps({"format": FORMAT, **summary}, indent=2) + "\n")


def refuse_existing(folder: RunFolder) -> None:
    if folder.holds_run():
        raise InputError(
            f"{folder.path} already holds a run. To go on with it: offtrail resume "
            f"{shell_quote(folder.path)}. To start another, give a new --out folder."
        )


def new_folder(label: str, seed: int) -> Path:
    """Make a folder under runs/ that no other run has."""
    name = re.sub(r"[^\w.+-]+", "_", label.replace(FROM_PYTHON, ""))[:200].lstrip(".-")
    for number in itertools.count(1):
        path = Path("runs", f"{name}-seed{seed}" + (f"-{number}" if number > 1 else ""))
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise InputError(f"Cannot make the folder {path}: {error.strerror}. Give --out.") from error
        break
    return path


def read_changes(config: Path) -> list[str]:
    """The changes to its settings that a config file says were made while its run trained."""
    return [line.removeprefix(_CHANGE) for line in read_text(config).splitlines() if line.startswith(_CHANGE)]
