"""Every setting of a run, as `config.toml` holds it."""

import dataclasses
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from offtrail.agents import AGENTS
from offtrail.core.errors import InputError, choose, unknown
from offtrail.core.imports import FROM_PYTHON, name_of
from offtrail.core.settings import build, setting
from offtrail.core.tables import Table, merge
from offtrail.envs.task import MOST_ENVS
from offtrail.loops.hindsight_settings import HindsightSettings
from offtrail.loops.strategies.imitation_settings import ImitationSettings
from offtrail.loops.strategies.paths.settings import PathSettings
from offtrail.poter.settings import CurriculumSettings

DELETED = {
    "clone_updates": "Paths are no longer cloned. They give starts, and pay: see search.pay.",
    "imitate_after": "A stuck run searches: see search.after. For imitation from the start, use --sil.",
}


def _file_names(value: Any, name: str) -> list[str] | None:
    names = value if isinstance(value, list | tuple) else [] if value is None else [value]
    if not all(isinstance(each, str | os.PathLike) for each in names):
        raise InputError(f"{name} must be the name of a file or folder, or a list of them, but is {value!r}.")
    return [os.fspath(each) for each in names] or None


@dataclass(frozen=True)
class RunSettings:
    env: str = setting("", "A Gymnasium id, module:Id, or a maze file")
    bonus: str = setting("none", "A method, none, a mix such as e3b+ride, or module:Class")
    agent: str = setting("ppo", "The learner; by default, the one that suits the spaces")
    poter: bool = setting(False, "Set sub-goals with PotER")
    sil: bool = setting(False, "Add self-imitation")
    her: bool = setting(False, "Relabel goals in hindsight; by default, if no agent or bonus is named")
    steps: int = setting(1_000_000, "Env steps, summed over envs", least=1)
    seed: int = setting(0, "With the number of threads, it decides the run")
    until_success: float | None = setting(None, "Stop at this success rate", positive=True, most=1)
    until_return: float | None = setting(None, "Stop at this mean return", least=None)
    init: str | None = setting(
        None, "A run, or a sweep with one run for each seed, whose weights start this one"
    )
    demo: list[str] | None = setting(
        None, "Searches' folders, or JSON files with a seed and actions, to learn from", check=_file_names
    )
    preset: str | None = setting(None, "The named settings that these were laid over")
    threads: int = setting(1, "Cores for the networks and for slow simulators", least=1, most=1024)
    overlap: bool = setting(False, "Learn while the envs step, one update behind")
    device: str = setting("cpu", "cpu, cuda, cuda:N or auto")

    def __post_init__(self) -> None:
        if self.until_return is not None and not math.isfinite(self.until_return):
            raise InputError(f"until_return must be finite, but is {self.until_return}.")
        if self.until_success is not None and self.until_return is not None:
            raise InputError("until_success and until_return are both set. Set one of them to none.")
        if self.overlap and (
            self.poter or self.her or self.agent.lower() == "q"
        ):  # these change with each step
            raise InputError("overlap works with ppo, a2c, dqn and sac, and without --poter or --her.")

    @property
    def stops_early(self) -> bool:
        return self.until_success is not None or self.until_return is not None


@dataclass(frozen=True)
class TaskSettings:
    num_envs: int = setting(16, "Envs that step together", least=1, most=MOST_ENVS)
    reward_weight: float = setting(1.0, "Multiplies the task's rewards for learning; 0 is reward-free")
    clip_rewards: bool = setting(False, "Learn from the signs of the task's rewards")
    success_return: float | None = setting(
        None, "An episode succeeds at this return; none leaves it to the task", least=None
    )
    success_at: Literal["auto", "any", "last"] = setting(
        "auto", "The step at which info's flag counts; auto is any for success, and the last for is_success"
    )
    options: dict[str, Any] = setting({}, "Keywords for the env")


@dataclass(frozen=True)
class LogSettings:
    every: int = setting(8192, "Env steps between rows of metrics", least=1)
    eval_episodes: int = setting(
        100, "Fresh episodes that give the result, and the fewest in a check", most=10**6
    )
    eval_max_length: int | None = setting(
        None, "Evaluation cuts an episode at this length; none follows the length of the run", least=1
    )
    cell: str | Callable[..., Any] = setting(
        "auto", "What coverage counts as one place: auto, observation, info, pixels or module:function"
    )
    checkpoint_seconds: float = setting(60.0, "Seconds between checkpoints")
    tensorboard: bool = setting(True, "Write TensorBoard events")
    wandb: str | None = setting(None, "The Weights & Biases project to log to")


SECTIONS: dict[str, type] = {
    "task": TaskSettings,
    **{name: kind.settings for name, kind in AGENTS.items()},
    "curriculum": CurriculumSettings,
    "imitation": ImitationSettings,
    "hindsight": HindsightSettings,
    "search": PathSettings,
    "log": LogSettings,
}


@dataclass(frozen=True)
class Config:
    """The checked settings of a run. Building one imports no code that they name.

    Attributes:
        reward: The keywords of the bonus.
        sections: The other tables that apply to this run, by name.
    """

    run: RunSettings
    reward: Table
    sections: dict[str, Any]

    @property
    def task(self) -> TaskSettings:
        return self.sections["task"]

    @property
    def log(self) -> LogSettings:
        return self.sections["log"]

    @property
    def learner(self) -> Any:
        return self.sections[self.run.agent]

    @property
    def searches(self) -> bool | str:
        """False, True, or "auto" for a run that searches only if learning stalls."""
        return self.sections["search"].enabled if "search" in self.sections else False

    @property
    def depends_on_budget(self) -> bool:
        """Whether a schedule follows the total of steps."""
        learner = vars(self.learner)
        annealed = learner.get("prioritised", False) and learner["priority_beta"] < 1
        return annealed or learner.get("lr_schedule") == "linear"

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> "Config":
        """Check every table, and keep those that apply."""
        table = overlay(table)
        run = run_settings(table)
        tables = {name: table.get(name, {}) for name in (*SECTIONS, "reward")}
        for name, values in tables.items():
            if not isinstance(values, Mapping):
                raise InputError(f"{name} is a table of settings: write {name}.KEY=VALUE, not {values!r}.")
            for key in DELETED.keys() & values if name != "reward" else ():
                raise InputError(f"The setting {name}.{key} no longer exists. {DELETED[key]}")
        sections: dict[str, Any] = {
            name: build(settings, tables[name], name) for name, settings in SECTIONS.items()
        }
        optional = {"curriculum": run.poter, "imitation": run.sil, "hindsight": run.her}
        optional["search"] = sections["search"].enabled or bool(run.demo)
        applying = {"task", "log", run.agent, *(name for name, used in optional.items() if used)}
        reward = dict(tables["reward"]) if run.bonus != "none" else {}
        return cls(run, reward, {name: values for name, values in sections.items() if name in applying})

    def uses(self, section: str) -> bool:
        return self.run.bonus != "none" if section == "reward" else section in self.sections

    def to_table(self) -> Table:
        """The inverse of `from_table`, fit for TOML. A function is recorded by its name."""
        table: Table = {key: value for key, value in vars(self.run).items() if value is not None} | {
            "search": False
        }
        for name, section in self.sections.items():
            table[name] = {
                key: "none" if value is None else _plain(value) for key, value in vars(section).items()
            }
        table["task"]["options"] = merge(self.task.options)  # the env would get a name in place of a function
        return table | ({"reward": _plain(self.reward)} if self.reward else {})


def overlay(*tables: Mapping[str, Any]) -> Table:
    """`merge` for whole configs, in which `search = X` is short for `search.enabled = X`."""
    return merge(
        *(
            table
            if isinstance(table.get("search", {}), Mapping)
            else {**table, "search": {"enabled": table["search"]}}
            for table in tables
        )
    )


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(child) for key, child in value.items()}
    return name_of(value) if callable(value) else value


def run_settings(table: Mapping[str, Any]) -> RunSettings:
    """The top-level settings of a table."""
    if table.get("kind") == "search":
        raise InputError(
            "This is the folder of a search, which has no policy. "
            "To learn one: offtrail train ENV --demo FOLDER"
        )
    names = [field.name for field in dataclasses.fields(RunSettings)]
    for key in table:
        if key not in (*names, *SECTIONS, "reward"):
            raise _unknown_key(key, table[key], names)
    run = build(RunSettings, {key: value for key, value in table.items() if key in names})
    bonus = run.bonus if ":" in run.bonus or run.bonus.startswith(FROM_PYTHON) else run.bonus.lower()
    return dataclasses.replace(run, agent=choose("agent", run.agent, AGENTS), bonus=bonus.strip())


def _unknown_key(key: str, value: Any, names: list[str]) -> InputError:
    if isinstance(value, Mapping):
        return unknown("section", key, [*SECTIONS, "reward"])
    homes = [f"{name}.{key}" for name, settings in SECTIONS.items() if key in settings.__dataclass_fields__]  # type: ignore[attr-defined]
    if homes:
        return InputError(f"The setting {key!r} belongs in a section: {' or '.join(homes)}.")
    return unknown("setting", key, names)
