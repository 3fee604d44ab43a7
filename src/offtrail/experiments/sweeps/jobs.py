"""One run of a sweep: its name, and how far its folder has got."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from offtrail.core.errors import InputError
from offtrail.core.migration.runs import without_added
from offtrail.core.tables import Table, flatten
from offtrail.experiments.folder import RunFolder

PLAN_FILE = "sweep.txt"  # the names of a sweep's runs, so that a report can tell which are missing
OUTPUT_FILE = "output.log"
BOOKKEEPING = ("log.checkpoint_seconds", "log.tensorboard", "log.wandb")  # these change no result


@dataclass(frozen=True)
class Job:
    """A run that a sweep asks for.

    Attributes:
        settings: Every setting but the seed, resolved. The seeds of one choice share this table.
        digest: Its `fingerprint`. Being part of the name, it gives other settings another folder.
        label: The settings that the sweep varies, for people.
    """

    settings: Table
    seed: int
    digest: str
    label: str

    @property
    def table(self) -> Table:
        return self.settings | {"seed": self.seed}

    @property
    def name(self) -> str:
        words = "-".join([Path(self.settings["env"]).name, self.settings["agent"], self.settings["bonus"]])
        words = re.sub(r"[^A-Za-z0-9.+-]+", "_", words)[:100].lstrip(".-")
        return f"{words}-{self.digest}-seed{self.seed}"

    def state(self, out: Path) -> Literal["new", "unfinished", "finished", "foreign"]:
        """What its folder under `out` holds. A "foreign" run is not this one, as after `resume --steps`."""
        folder = RunFolder(out / self.name)
        if not folder.holds_run():
            return "new"
        try:
            if defining(folder.read_config()) != defining(self.table):
                return "foreign"
        except InputError:
            return "foreign"
        return "finished" if folder.is_finished() else "unfinished"


def defining(table: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that decide a run's result, with dotted names."""
    return without_added({key: value for key, value in flatten(table).items() if key not in BOOKKEEPING})


def fingerprint(table: Mapping[str, Any]) -> str:
    """A digest of the defining settings but the seed. They hold the text of a maze file too."""
    text = json.dumps(defining(table) | {"seed": None}, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def last_lines(path: Path) -> list[str]:
    """The lines in the last few kilobytes of a file, if there is one."""
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 8192))
        return file.read().decode(errors="replace").strip().splitlines()
    return []
