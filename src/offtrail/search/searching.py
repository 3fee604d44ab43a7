"""A search of a task, under one reset seed after another."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from offtrail.core.errors import InputError
from offtrail.core.parts import Reading
from offtrail.core.seeds import derive_seed
from offtrail.core.state import Stateful, state_keys
from offtrail.envs.restoring.restorers import CompiledRestorer, Restorer, make_restorer
from offtrail.envs.task import Task
from offtrail.search.archive import Archive
from offtrail.search.calibration import Calibration
from offtrail.search.choice import CellChoice, lean_task, make_cells, resolve_cell
from offtrail.search.episode import EpisodeSearch, Policy
from offtrail.search.paths import Path
from offtrail.search.settings import SearchSettings

COMPILED_EXPLORERS, COPYING_EXPLORERS, REPLAYING_EXPLORERS = 64, 8, 4
REFINING_STALLS = 2.5  # finer cells are many more, so they wait for a stall this many times as long
FIRST_AUDIT, AUDIT_GROWTH = 400, 4
STALL_STEPS = 600  # for each explorer, the fewest steps without progress that are a stall


class Search(Stateful):
    """Return, then explore (Ecoffet et al. 2021). It writes no files and prints nothing.

    Args:
        task: From `offtrail.envs.find_task`. The search makes its own envs, which `close` closes.
        seed: Decides the search, with the number of explorers.
        threads: How many processes step envs that are not compiled.
        cell: A function or `Cells`, in place of `settings.cell`.
        readings: How observations are packed for the policy, as `ObservationCodec.readings` gives it.
        policy: Acts in half of the runs. It can be changed at any time if it or `readings` was given.

    Attributes:
        cells: What counts as one place.
        copying_fault: Why the env's own `state_dict` is not used, if it has one and is replayed.
        steps_to_first_reward: The steps until a positive reward, or None.
    """

    saved = state_keys(
        *("cells", "copying_fault", "steps_to_first_reward"),
        **{name: f"_{name}" for name in ("next_audit", "audited_success", "steps_per_cell")},
        **{
            name: f"_{name}" for name in ("episodes", "first_step", "progress", "progress_step", "good_level")
        },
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
    ) -> None:
        self.settings, self.policy, self._seed = settings or SearchSettings(), policy, seed
        cell = resolve_cell(self.settings.cell if cell is None else cell, task)
        self._task = lean_task(task, cell, policy is not None or readings is not None)
        self.restorer = make_restorer(self._task, partial(self._explorers, threads), threads, readings)
        try:
            self.cells = make_cells(cell, task, self.restorer.observation_codec)
        except BaseException:
            self.close()
            raise
        self.copying_fault = ""
        self.steps_to_first_reward: int | None = None
        self._episode: EpisodeSearch | None = None
        self._earlier: list[Path] = []
        self._episodes = self._first_step = self._progress = self._progress_step = 0
        self._next_audit, self._audited_success, self._steps_per_cell = FIRST_AUDIT, False, 0.0
        self._good_level: int | None = None  # the coarsest level of the cells that has led to a success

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
    def paths(self) -> list[Path]:
        """The best path of each seed that has one, in order."""
        return self._earlier + ([] if self.best is None else [self.best])

    @property
    def solved(self) -> bool:
        """Whether `best` is a success."""
        return self.best is not None and bool(self.best.success)

    @property
    def dry(self) -> bool:
        """Whether nothing has been found for long, and finer cells are not called for or do not exist."""
        rewarded = self.best is not None and self.best.success is None and self.best.score > 0
        return self._stalled(1) and (self.solved or rewarded or self.cells.level + 1 == self.cells.levels)

    def deepest(self) -> Path:
        """The path to the cell that is furthest from the start."""
        return self._current().deepest()

    def map(self) -> tuple[np.ndarray, np.ndarray]:
        """The cells' (x, y, fewest steps) [n, 3], none if they have no places, and the best path's (x, y)."""
        return self._current().map()

    def begin(self, seed: int | None = None, known: Sequence[Path | np.ndarray] = ()) -> None:
        """Start on the episode of a reset seed, with an empty archive and the cells learned so far.

        Args:
            seed: By default, a new one that the search's own seed decides.
            known: Paths, or their packed actions, to try first.

        Raises:
            NotRepeatable: If the env cannot be restored.
        """
        seed = derive_seed(self._seed, "reset", self._episodes) if seed is None else int(seed)
        if not self._episodes:
            self._calibrate(seed)
        self._earlier, self._episodes = self.paths, self._episodes + 1
        self._first_step = self._progress_step = self.steps
        self.cells.level, self._progress = self._good_level or 0, 0
        self._episode = self._new_episode(seed)
        self._episode.try_first([path.actions if isinstance(path, Path) else path for path in known])

    def advance(self, steps: int, until: Callable[[], bool] | None = None) -> None:
        """Search for `steps` more steps, or until `until()` holds. The last replay may go past them."""
        stop = self.steps + steps
        episode = self._current()
        while self.steps < stop and not (until and until()):
            episode.step(self.policy)
            if self.restorer.copies and (
                self.steps >= self._next_audit or self.solved > self._audited_success
            ):
                episode = self._audit(episode)
            if (progress := episode.archive.found + episode.paths_improved) != self._progress:
                self._note_progress(episode, progress)
            elif self._stalled(1) and not self.solved and self.cells.level + 1 < self.cells.levels:
                self._refine(episode)

    def close(self) -> None:
        if not self._task.reuses_env:
            self.restorer.envs.close()

    def state_dict(self) -> dict[str, Any]:
        episode = self._episode and self._episode.state_dict() | {"seed": self._episode.seed}
        state = {"steps": self.steps, "restoring": self.restoring, "explorers": self.restorer.num_envs}
        state |= {"level": self.cells.level, "episode": episode}
        return super().state_dict() | state | {"paths": [path.to_state() for path in self._earlier]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """With copied states it goes on exactly. Otherwise it first replays the open runs, which counts."""
        if state["explorers"] != self.restorer.num_envs:
            raise InputError(f"This search had {state['explorers']} explorers. Set search.explorers to that.")
        super().load_state_dict(state)
        self.restorer.steps, self.restorer.copies = state["steps"], state["restoring"] == "copy"
        if self._steps_per_cell:
            self.cells.steps_per_cell = self._steps_per_cell
        self.cells.level, self._earlier = state["level"], [Path(**path) for path in state["paths"]]
        self._episode = state["episode"] and self._new_episode(state["episode"]["seed"])
        if self._episode is not None:
            self._episode.load_state_dict(state["episode"])

    def _explorers(self, threads: int, restorer: Restorer) -> int:
        """More explorers share the cost of a vector step, and fewer waste less on what is already found."""
        if self.settings.restore == "replay" or not restorer.copies:
            count = REPLAYING_EXPLORERS * threads
        else:
            count = (
                COMPILED_EXPLORERS if isinstance(restorer, CompiledRestorer) else COPYING_EXPLORERS * threads
            )
        return self.settings.explorers or min(count, self.settings.max_cells // 8)

    def _current(self) -> EpisodeSearch:
        if self._episode is None:
            self.begin()
        assert self._episode is not None
        return self._episode

    def _new_episode(self, seed: int) -> EpisodeSearch:
        rng_seed = derive_seed(self._seed, "explorers", self._episodes)
        return EpisodeSearch(self._task, self.restorer, self.cells, self.settings, seed, rng_seed)

    def _calibrate(self, seed: int) -> None:
        restorer, wanted = self.restorer, self.settings.restore
        if wanted == "copy" and not restorer.copies:
            raise InputError(
                "search.restore=copy needs state_dict and load_state_dict on the env, or on its outermost "
                "wrapper if you have wrapped it."
            )
        rng = np.random.default_rng(derive_seed(self._seed, "calibration"))
        calibration = Calibration(self._task, restorer, seed, rng)
        calibration.check_replay()
        if restorer.copies and wanted != "replay":
            self.copying_fault = calibration.copying_fault()
        if self.copying_fault or wanted == "replay":
            self._stop_copying()
        if not self.cells.fitted:
            self.cells.fit(calibration.samples())
        if not self.cells.steps_per_cell:
            self._steps_per_cell = self.cells.steps_per_cell = calibration.steps_per_cell(self.cells)

    def _stop_copying(self) -> None:
        if self.settings.restore == "copy":
            raise InputError(f"This env's state cannot be copied. {self.copying_fault}")
        self.restorer.copies = False

    def _audit(self, episode: EpisodeSearch) -> EpisodeSearch:
        """Check the copies ever more rarely, since a part of the state may matter only far from the start.

        If they are wrong, so are the paths found through them, and the episode begins again with replay.
        """
        self._next_audit, self._audited_success = AUDIT_GROWTH * self.steps, self.solved
        self.copying_fault = episode.copying_fault()
        if self.copying_fault:
            self._stop_copying()
            self._episode, self._earlier = self._new_episode(episode.seed), []
        return self._current()

    def _note_progress(self, episode: EpisodeSearch, progress: int) -> None:
        self._progress, self._progress_step = progress, self.steps
        if episode.rewarded and self.steps_to_first_reward is None:
            self.steps_to_first_reward = self.steps
        if self.solved and (self._good_level is None or self.cells.level < self._good_level):
            self._good_level = self.cells.level

    def _stalled(self, factor: float) -> bool:
        """Whether the steps since the last progress are many, also beside those that came before it."""
        least = STALL_STEPS * max(self.restorer.num_envs, 4) * self.cells.steps_per_cell
        waited = self.steps - self._progress_step
        return waited > factor * max(least, (self._progress_step - self._first_step) / 2)

    def _refine(self, episode: EpisodeSearch) -> None:
        """Go on with finer cells after a long stall, or a longer one if a reward has been found."""
        if self._stalled(2 * REFINING_STALLS if self.dry else REFINING_STALLS):
            self.cells.level += 1
            self._progress_step = self.steps
            episode.archive.forget_counts()
