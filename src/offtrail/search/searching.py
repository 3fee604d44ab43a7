"""A search of a task, under one reset seed after another."""

import dataclasses
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from offtrail.cells.choice import CellChoice, make_cells
from offtrail.core.errors import InputError, describe_error
from offtrail.core.parts import Reading
from offtrail.core.progress import is_stuck
from offtrail.core.seeds import derive_seed
from offtrail.core.state import Stateful, state_keys
from offtrail.envs.restoring.faults import EnvCrash, NotCopyable, NotRepeatable
from offtrail.envs.restoring.restorers import CompiledRestorer, Restorer, make_restorer, renewing_restorer
from offtrail.envs.task import Task
from offtrail.search.archive import Archive
from offtrail.search.calibration import Calibration
from offtrail.search.episode import EpisodeSearch, Policy, Record
from offtrail.search.paths import Path
from offtrail.search.settings import SearchSettings
from offtrail.search.steps import StepLog
from offtrail.search.walks import FIRST

COMPILED_EXPLORERS, COPYING_EXPLORERS, REPLAYING_EXPLORERS = 64, 8, 4
FIRST_AUDIT, AUDIT_GROWTH = 400, 4
CHEAP = 40  # an audit replays a path that is so many times shorter than the search so far
BUDGET_PER_CELL, FEWEST_CELLS = 100, 500  # a budget allows a cell for so many steps, and at least so many
KEPT_ENTRIES = 50  # of those under the keys of smaller cells
STUCK_AFTER, PATIENCE = 1000, 2.0  # for `is_stuck`. The first is in cells crossed by each explorer


class Search(Stateful):
    """Return, then explore (Ecoffet et al. 2021). It writes no files and prints nothing.

    Args:
        task: From `offtrail.envs.find_task`. The search makes its own envs, which `close` closes.
        seed: Decides the search, with the number of explorers.
        threads: How many processes step envs that are not compiled.
        cell: A function or `Cells`, in place of `settings.cell`.
        readings: How observations are packed for the policy, as `ObservationCodec.readings` gives it.
        policy: Acts in half of the attempts. It can be changed at any time if it or `readings` was given.
        alone: Whether no other env of the task is in use. If so, and its own envs disturb each other or
            repeat themselves only when new, it goes on with one at a time, and a new one for each replay.
        budget: The steps that it expects to have. Automatic cells grow until they are few enough for that.

    Attributes:
        cells: What counts as one place.
        copying_fault: Why the env is replayed, unless that was asked for.
        steps_to_first_reward: The steps until a positive reward, or None.
        starts_vary: Whether the first observation depends on the seed. It is known after `begin`.
        reserved_bytes: The part of `max_megabytes` that the archives of further seeds leave to the caller.
        log: If set, it is given the explorers' steps under further seeds.
    """

    saved = state_keys(
        *("cells", "copying_fault", "steps_to_first_reward", "starts_vary", "reserved_bytes"),
        **{name: f"_{name}" for name in ("next_audit", "audited_success", "steps_per_cell", "episodes")},
        **{name: f"_{name}" for name in ("first_level", "good_level", "counted_from")},
        **{name: f"_{name}" for name in ("first_step", "progress", "progress_step")},
    )

    def __init__(
        self,
        task: Task,
        seed: int = 0,
        settings: SearchSettings | None = None,
        *,
        threads: int = 1,
        cell: CellChoice | None = None,
        readings: Sequence[Reading] | None = None,
        policy: Policy | None = None,
        alone: bool = True,
        budget: int | None = None,
    ) -> None:
        if budget is not None and not (isinstance(budget, Real) and budget > 0):
            raise InputError(f"budget must be a positive number of steps or None, but is {budget!r}.")
        self._most_cells = max((budget or np.inf) / BUDGET_PER_CELL, FEWEST_CELLS)
        self.settings, self.policy, self._seed = settings or SearchSettings(), policy, seed
        cell = self.settings.cell if cell is None else cell
        self._task = task.with_cells(cell, policy is not None or readings is not None)
        self._threads, self._readings, self._alone, self._renewing = threads, readings, alone, False
        self.restorer = self._open()
        try:
            self.cells = make_cells("search.cell", cell, self.restorer.observation_codec, task.cells(task.id))
        except BaseException:
            self.close()
            raise
        self.copying_fault, self.starts_vary, self.reserved_bytes = "", True, 0
        self.steps_to_first_reward: int | None = None
        self.log: StepLog | None = None
        self._episode: EpisodeSearch | None = None
        self._earlier: list[Path] = []
        self._episodes = self._first_step = self._progress = self._progress_step = 0
        self._next_audit, self._audited_success, self._steps_per_cell = FIRST_AUDIT, False, 0.0
        self._good_level: int | None = None  # the coarsest level of the cells that has led to a success
        self._first_level = 0  # that to which the budget has brought them
        self._counted_from = 0.0  # the cells that had been found before that; infinite once they are refined

    @property
    def steps(self) -> int:
        """Every env step so far, under all seeds, with replays and calibration."""
        return self.restorer.steps

    @property
    def seed_steps(self) -> int:
        """The steps since `begin`."""
        return self.steps - self._first_step

    @property
    def restoring(self) -> str:
        """ "copy" or "replay". It is certain after `begin`."""
        return "copy" if self.restorer.copies else "replay"

    @property
    def archive(self) -> Archive:
        return self._current().archive

    @property
    def best(self) -> Path | None:
        """The best path under the current seed, among those that ended or have a positive return."""
        return None if self._episode is None else self._episode.best

    @property
    def record(self) -> Record | None:
        """The figures of `best`, which cost less than its actions."""
        return None if self._episode is None else self._episode.record

    @property
    def started(self) -> bool:
        """Whether it has begun on a seed."""
        return self._episode is not None

    @property
    def paths(self) -> list[Path]:
        """The best path of each seed that has one, in order."""
        return self._earlier + ([] if (best := self.best) is None else [best])

    @property
    def solved(self) -> bool:
        """Whether `best` is a success."""
        return self.record is not None and bool(self.record.success)

    @property
    def exhausted(self) -> bool:
        """Whether nothing has been found for long, and finer cells are not called for or do not exist."""
        rewarded = self.record is not None and self.record.success is None and self.record.score > 0
        return self._is_stuck() and (self.solved or rewarded or self.cells.level + 1 == self.cells.levels)

    def deepest(self) -> Path:
        """The path to the cell that is furthest from the start."""
        return self._current().deepest()

    def map(self) -> tuple[np.ndarray, np.ndarray]:
        """The cells' (x, y, fewest steps) [n, 3], none if they have no places, and the best path's (x, y)."""
        return self._current().map()

    def begin(
        self, seed: int | None = None, known: Sequence[Path | np.ndarray] = (), start: Path | None = None
    ) -> None:
        """Start on the episode of a reset seed, with an empty archive and the cells learned so far.

        Args:
            seed: By default, a new one that the search's own seed decides.
            known: Paths, or their packed actions, to try first.
            start: Actions under that seed, from whose end the search and the known paths go on.

        Raises:
            NotRepeatable: If the env cannot be restored.
            EnvCrash: If the env raises. `advance` raises both too.
        """
        seed = derive_seed(self._seed, "reset", self._episodes) if seed is None else int(seed)
        if not self._episodes:
            self._calibrate(seed)
        self.end()
        self._episodes += 1
        self._first_step = self._progress_step = self.steps
        self.cells.level = self._first_level if self._good_level is None else self._good_level
        self._progress, self._counted_from = 0, 0.0 if self._good_level is None else np.inf
        self._episode = self._new_episode(seed, start)
        self._episode.try_first([path.actions if isinstance(path, Path) else path for path in known])

    def end(self) -> None:
        """Keep the present seed's best path, and free its archive."""
        self._earlier, self._episode = self.paths, None

    def advance(self, steps: int, until: Callable[[], bool] | None = None) -> None:
        """Search for `steps` more steps, or until `until()` holds. The last replay may go past them."""
        stop = self.steps + steps
        episode = self._current()
        while self.steps < stop and not (until and until()):
            if self.cells.level + 1 < self.cells.levels and self._is_stuck() and not self.solved:
                self._refine(episode.archive)
            try:
                episode.step(self.policy)
                self._audit(episode)
            except (NotCopyable, NotRepeatable) as fault:  # what was found that way is not to be trusted
                self._work_around(fault)
                episode = self._episode = self._new_episode(episode.seed)
            except EnvCrash:
                episode.stop_attempts()
                raise
            if (progress := episode.archive.found + episode.paths_improved) != self._progress:
                self._note_progress(episode, progress)
                self._coarsen(episode.archive)

    def stop_attempts(self) -> None:
        """Give up the explorers' open attempts, so that the restorer may be put to another use."""
        self._current().stop_attempts()

    def close(self) -> None:
        if not self._task.reuses_env:
            self.restorer.envs.close()

    def state_dict(self) -> dict[str, Any]:
        episode = self._episode and self._episode.state_dict() | {"seed": self._episode.seed}
        state = {"steps": self.steps, "restoring": self.restoring, "explorers": self.restorer.num_envs}
        state |= {"level": self.cells.level, "episode": episode, "renewing": self._renewing}
        return super().state_dict() | state | {"paths": [path.to_state() for path in self._earlier]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """With copied states it goes on exactly. Otherwise it replays the open attempts, which counts."""
        if state["renewing"]:
            self._renew()
        elif state["explorers"] != self.restorer.num_envs:
            self.close()
            self.restorer = self._make(lambda _: state["explorers"])
        super().load_state_dict(state)
        self.restorer.steps, self.restorer.copies = state["steps"], state["restoring"] == "copy"
        if self._steps_per_cell:
            self.cells.steps_per_cell = self._steps_per_cell
        self.cells.level, self._earlier = state["level"], [Path(**path) for path in state["paths"]]
        self._episode = state["episode"] and self._new_episode(state["episode"]["seed"])
        if self._episode is not None:
            self._episode.load_state_dict(state["episode"])

    def _make(self, count: Callable[[Restorer], int]) -> Restorer:
        return make_restorer(self._task, count, self._threads, self._readings)

    def _open(self) -> Restorer:
        """Many explorers, or one if the env cannot be open more often."""
        try:
            return self._make(self._explorers)
        except InputError:
            raise
        except Exception as error:
            if not self._alone:
                raise InputError(
                    f"A search needs envs of its own, which failed. {describe_error(error)}"
                ) from error
        return self._make(lambda _: 1)

    def _renew(self) -> None:
        self.close()
        steps, self._renewing = self.steps, True
        self.restorer = renewing_restorer(self._task, self._readings)
        self.restorer.steps = steps

    def _explorers(self, restorer: Restorer) -> int:
        """More explorers share the cost of a vector step, and fewer waste less on what is already found."""
        copies = restorer.copies and self.settings.restore != "replay"
        count = self._threads * (COPYING_EXPLORERS if copies else REPLAYING_EXPLORERS)
        if copies and isinstance(restorer, CompiledRestorer):
            count = COMPILED_EXPLORERS
        return self.settings.explorers or min(count, self.settings.max_cells // 8)

    def _current(self) -> EpisodeSearch:
        if self._episode is None:
            self.begin()
        assert self._episode is not None
        return self._episode

    def _new_episode(self, seed: int, start: Path | None = None) -> EpisodeSearch:
        rng_seed = derive_seed(self._seed, "explorers", self._episodes)
        megabytes = self.settings.max_megabytes - self.reserved_bytes / 1e6
        settings = dataclasses.replace(self.settings, max_megabytes=megabytes)
        try:
            return EpisodeSearch(
                self._task, self.restorer, self.cells, settings, seed, rng_seed, self.log, start
            )
        except NotCopyable as fault:
            self._work_around(fault)
            return self._new_episode(seed, start)

    def _calibrate(self, seed: int) -> None:
        restorer, wanted = self.restorer, self.settings.restore
        rng = np.random.default_rng(derive_seed(self._seed, "calibration"))
        calibration = Calibration(self._task, restorer, seed, rng)
        try:
            calibration.check_replay()
        except NotRepeatable as fault:
            self._work_around(fault)
            self._calibrate(seed)
            return
        restorer.copies = wanted != "replay"
        try:
            if restorer.copies:
                calibration.check_copies()
        except NotCopyable as fault:
            self._work_around(fault)
        self.starts_vary = calibration.starts_vary()
        if not self.cells.fitted:
            self.cells.fit(calibration.samples(self.cells.info_keys))
        if not self.cells.steps_per_cell:
            self._steps_per_cell = self.cells.steps_per_cell = calibration.steps_per_cell(self.cells)

    def _work_around(self, fault: NotCopyable | NotRepeatable) -> None:
        """Turn to the next way of restoring, or raise if there is none."""
        if isinstance(fault, NotRepeatable):
            if not (fault.avoidable and self._alone) or self._renewing or self._task.reuses_env:
                raise fault
            self._renew()
        elif self.settings.restore == "copy":
            raise NotCopyable(f"{fault} Leave out search.restore=copy to replay this env.") from None
        else:
            self.restorer.copies, self.copying_fault = False, str(fault)
        self._earlier = []

    def _audit(self, episode: EpisodeSearch) -> None:
        """Check the copies ever more rarely, since a part of the state may matter only far from the start."""
        if self.restorer.copies and (self.steps >= self._next_audit or self.solved > self._audited_success):
            best, first_success = episode.best, self.solved > self._audited_success
            if best and best.ended and (first_success or CHEAP * len(best) < self.steps):
                interrupted = self.restorer.copy(FIRST)  # an env may count something at an episode's end
                self.restorer.prepare_copies(episode.seed, best.actions)
                self.restorer.set(FIRST, interrupted)
            self._next_audit, self._audited_success = AUDIT_GROWTH * self.steps, self.solved
            episode.check_copies()

    def _note_progress(self, episode: EpisodeSearch, progress: int) -> None:
        self._progress, self._progress_step = progress, self.steps
        if episode.rewarded and self.steps_to_first_reward is None:
            self.steps_to_first_reward = self.steps
        if self.solved and (self._good_level is None or self.cells.level < self._good_level):
            self._good_level = self.cells.level

    def _is_stuck(self) -> bool:
        after = STUCK_AFTER * max(self.restorer.num_envs, REPLAYING_EXPLORERS) * self.cells.steps_per_cell
        return is_stuck(self.seed_steps, self._progress_step - self._first_step, after, PATIENCE)

    def _coarsen(self, archive: Archive) -> None:
        """Go on with larger cells once there are too many to return to often, from the most promising."""
        crowded = archive.found - self._counted_from > self._most_cells
        if crowded and not self.solved and self.cells.level > self.cells.coarsest:
            self._first_level = self.cells.level = self.cells.level - 1
            self._counted_from = archive.found
            archive.keep_best(KEPT_ENTRIES)

    def _refine(self, archive: Archive) -> None:
        self.cells.level += 1
        self._progress_step, self._counted_from = self.steps, np.inf
        archive.forget_counts()
