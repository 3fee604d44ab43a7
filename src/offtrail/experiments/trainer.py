"""The runner of a training run: it checks the target, keeps the best policy, and evaluates at the end."""

import warnings
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import numpy as np

from offtrail.core.errors import InputError, Notice
from offtrail.core.state import state_keys
from offtrail.envs.episodes import summarise
from offtrail.envs.task import Task
from offtrail.experiments.checkpoint import describe_spaces
from offtrail.experiments.config import Config
from offtrail.experiments.diagnosis import diagnose
from offtrail.experiments.evaluation.best import BestPolicy
from offtrail.experiments.evaluation.evaluator import Evaluator
from offtrail.experiments.progress import describe
from offtrail.experiments.runner import Runner
from offtrail.loops.base import Loop
from offtrail.loops.strategy import Files

NO_SUCCESS = (
    "Nothing defines success for this env, so until_success cannot stop the run before its budget. Use "
    "--until-return R, set task.success_return, or put is_success in the info of an episode's last step."
)

Callback = Callable[[dict[str, Any]], bool | None]


class Trainer(Runner):
    """Advances a loop. `callback` gets each row of metrics, and ends training by returning True."""

    saved = Runner.saved | state_keys(
        "steps_to_success", "seconds_to_success", evaluator="_evaluator", best="_best"
    )
    _slow_save = 1.0  # so that checkpoint_seconds=0 saves every rollout

    def __init__(
        self, config: Config, task: Task, loop: Loop, began: np.ndarray, callback: Callback | None
    ) -> None:
        super().__init__(config, began)
        self._loop, self._callback = loop, callback
        self.steps_to_success: int | None = None
        self.seconds_to_success: float | None = None
        self._evaluator = Evaluator(config, task, loop, self._on_evaluation_step)
        self._best = BestPolicy(config, task, loop, self._evaluator)
        self._stopped_by_callback = self._warned = False

    @property
    def steps(self) -> int:
        return self._loop.collector.steps

    @property
    def stopped_by(self) -> str | None:
        if self._config.run.stops_early and self.steps_to_success is not None:
            return "target"
        return "callback" if self._stopped_by_callback else super().stopped_by

    def state_dict(self) -> dict[str, Any]:
        spaces = describe_spaces(self._loop.agent.observation_codec, self._loop.agent.action_codec)
        return super().state_dict() | spaces | {"loop": self._loop.state_dict(), "policy": self._best.chosen}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._loop.load_state_dict(state["loop"])

    def _title(self) -> str:
        run, searches = self._config.run, self._config.searches
        aids = {False: "", True: " and search", "auto": ", and search if it gets stuck,"}[searches]
        aids += ", with hindsight relabelling," * run.her
        return f"Training {run.agent} with bonus {run.bonus}{aids} on {run.env} in {self._folder.path}"

    def _work(self) -> dict[str, Any]:
        with closing(self._evaluator):
            return super()._work()

    def _advance(self) -> None:
        self._loop.advance()

    def _finish(self) -> dict[str, Any]:
        agent = self._loop.agent if self.stopped_by == "target" else self._best.choose()
        self._save()
        self._warn_if_no_target(1)
        result = self._evaluator.result(agent) if self._config.log.eval_episodes else {}
        with suppress(InputError):  # a damaged row must not cost the result
            result["diagnosis"] = diagnose(
                self._config, self._summary() | result, self._folder.read_metrics()
            )
        return result

    def _files(self) -> Files:
        return self._loop.files()

    def _figures(self) -> dict[str, Any]:
        collector = self._loop.collector
        return super()._figures() | {"episodes": collector.episodes} | summarise(collector.recent)

    def _summary(self) -> dict[str, Any]:
        target = self._evaluator.target
        return (
            super()._summary()
            | {"evaluation_episodes": 0, "return_interval": None, "success_interval": None, "cut_episodes": 0}
            | {"target": target and {target.metric: target.value}, "diagnosis": []}
            | {"steps_to_success": self.steps_to_success, "seconds_to_success": self.seconds_to_success}
            | self._loop.summary()
            | self._best.summary()
            | {"observations": self._loop.agent.observation_codec.readings}
        )

    def _log(self) -> None:
        self._best.consider()
        if self.steps_to_success is None and self._evaluator.is_solved():
            self.steps_to_success, self.seconds_to_success = self.steps, self._seconds()[0]
        self._warn_if_no_target(self._loop.collector.num_envs)
        self._write_row(row := self._figures() | self._loop.take_metrics())
        self._progress.show(self.steps, describe(row))
        try:
            answer = self._callback and self._callback(row)
        except Exception:
            self._save()  # the run itself is sound
            raise
        self._stopped_by_callback = isinstance(answer, bool | np.bool_) and bool(answer)

    def _warn_if_no_target(self, episodes: int) -> None:
        """Only the ends of `episodes` show whether the env defines success."""
        due = self._config.run.until_success and self._loop.collector.episodes >= episodes
        if due and self._evaluator.target is None and not self._warned:
            self._warned = True
            warnings.warn(NO_SUCCESS, Notice, stacklevel=2)

    def _on_evaluation_step(self, played: int, episodes: int) -> None:
        self._stop_if_asked()
        self._progress.show_evaluation(played, episodes)
