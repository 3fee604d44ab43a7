"""Every setting of a search, as its `config.toml` holds it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from offtrail.core.errors import InputError
from offtrail.core.imports import name_of
from offtrail.core.settings import build, setting
from offtrail.core.tables import Table
from offtrail.search.settings import SearchSettings

KIND = "search"


@dataclass(frozen=True)
class TopSettings:
    env: str = setting("", "A Gymnasium id, module:Id, or a maze file")
    steps: int = setting(1_000_000, "Env steps, replayed ones included", least=1)
    seed: int = setting(0, "With the number of explorers, it decides the search")
    threads: int = setting(1, "Processes that step the envs", least=1, most=1024)
    until_return: float | None = setting(None, "Stop at a path with this return", least=None)
    until_dry: bool = setting(False, "Stop when nothing has been found for long")

    @property
    def stops_early(self) -> bool:
        return self.until_dry or self.until_return is not None


@dataclass(frozen=True)
class SearchedTask:
    success_return: float | None = setting(None, "An episode succeeds at this return", least=None)
    success_at: Literal["auto", "any", "last"] = setting("auto", "The step at which info's success counts")
    options: dict[str, Any] = setting({}, "Keywords for the env")


@dataclass(frozen=True)
class SearchLog:
    every: int = setting(2048, "Env steps between rows of metrics, or a thousandth of all", least=1)
    checkpoint_seconds: float = setting(60.0, "The most seconds between checkpoints")
    tensorboard: bool = setting(False, "Write TensorBoard events")
    wandb: str | None = setting(None, "The Weights & Biases project to log to")


_SECTIONS: dict[str, type] = {"task": SearchedTask, "search": SearchSettings, "log": SearchLog}


@dataclass(frozen=True)
class SearchConfig:
    run: TopSettings
    task: SearchedTask
    search: SearchSettings
    log: SearchLog

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> "SearchConfig":
        top = {key: value for key, value in table.items() if key not in ("kind", *_SECTIONS)}
        for key in top:
            for name, section in _SECTIONS.items():
                if key in section.__annotations__:
                    raise InputError(f"The setting {key!r} belongs in a section: {name}.{key}.")
        built: dict[str, Any] = {
            name: build(kind, table.get(name, {}), name) for name, kind in _SECTIONS.items()
        }
        return cls(build(TopSettings, top), **built)

    def to_table(self) -> Table:
        """The inverse of `from_table`, fit for TOML. A function is recorded by its name."""
        sections = {name: _plain(getattr(self, name)) for name in _SECTIONS}
        return {"kind": KIND} | _plain(self.run) | sections


def _plain(settings: Any) -> Table:
    given = {key: value for key, value in vars(settings).items() if value is not None}
    return {key: name_of(value) if callable(value) else value for key, value in given.items()}
