"""The backward curriculum (Salimans and Chen 2018): episodes start near a path's end, then ever earlier."""

import statistics
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from offtrail.agents.on_policy import OnPolicyAgent
from offtrail.core.state import state_keys
from offtrail.core.transitions import Step
from offtrail.envs import success
from offtrail.envs.episodes import Outcome
from offtrail.envs.restoring.starts import Starts, size_of
from offtrail.envs.task import Task
from offtrail.loops.strategies.paths.settings import PathSettings
from offtrail.loops.strategy import Host, Notes, Strategy
from offtrail.search.episode import Record
from offtrail.search.paths import Path

GROWTH, SHRINKAGE = 1.5, 0.97  # of the share of a path left to the policy, after a match and after a miss
LEAST_REACH = 0.02
LAG = 50  # an episode is cut once it has taken this many steps more than twice the path's
TOLERANCE = 0.25  # without a notion of success, a match may fall short by this share of the best path's lead
RECENT = 32
LEARNED = 0.95  # the share of a path's successes at which the policy has nothing more to take from it
MOST_STATES = 128  # copied along each path
MEMORY_SHARE = 0.5  # of max_megabytes, the most for those states. Paths that do not fit are replayed
NO_TIME_LIMIT = 2**31

EPISODE = np.dtype(
    [("path", "i8"), ("start", "i8"), ("step", "i8"), ("skipped_return", "f8"), ("new_seed", "?")]
)
_TRUE_START = -1, 0, 0, 0.0, False


class BackwardCurriculum(Strategy):
    """Starts some envs part-way along paths, by a copied state or by forcing the path's actions.

    Such episodes are learned from, and count towards no return or success rate. An episode *matches* if it
    succeeds or, where nothing defines success, if its return is near the best path's.

    The policy takes over with new random draws, so a path's luck decides only where it starts.

    Attributes:
        paths: Those to learn from.
        proven: For the seeds of those that work under other seeds too, their mean success or return there.
        copies: Whether states are copied. The search decides that, as it checks the copies.
    """

    name = "backward"
    saved = state_keys(
        "proven",
        sizes="_sizes",
        episodes="_episodes",
        reach="_reach",
        seed_rates="_seed_rates",
        unseen="_unseen",
        matches="_matches",
        bar="_bar",
        rng="_rng",
    )

    def __init__(self, task: Task, starts: Starts, settings: PathSettings, seed: int) -> None:
        self._task, self._settings, self._rng = task, settings, np.random.default_rng(seed)
        self.starts, self.copies = starts, False
        self.paths: list[Path] = []
        self.proven: dict[int, float] = {}
        self._reach = LEAST_REACH  # the largest share of a path that is left to the policy
        self._seed_rates = np.array(
            [0.5, 0.25]
        )  # of matches under the own seed of a path, and under new ones
        self._unseen = 0  # the last paths, which no episode has followed yet
        self._states: dict[int, list[Any]] = {}  # by seed, as are their sizes. They are made again on resume
        self._sizes: dict[int, int] = {}
        self._matches: deque[bool] = deque(maxlen=RECENT)  # of episodes from true starts
        self._bar = np.inf

    def attach(self, loop: Host) -> None:
        super().attach(loop)
        self._episodes = np.zeros(loop.collector.num_envs, EPISODE)
        self._cut = np.zeros(loop.collector.num_envs, bool)  # the episodes to restart after this step
        self.end_episodes()

    @property
    def match_rate(self) -> float:
        """The share of recent episodes from true starts that match."""
        return sum(self._matches) / RECENT

    @property
    def beats_policy(self) -> bool:
        """Whether a proven path still does better than the policy."""
        if not self.proven or self.match_rate >= LEARNED:
            return False
        collector = self.loop.collector
        if self.paths[0].success:
            return collector.solved < LEARNED * max(self.proven.values())
        return statistics.fmean(each["score"] for each in collector.recent) < self._bar

    @property
    def lacks_states(self) -> bool:
        return self.copies and len(self._states) < len(self.paths)

    @property
    def transfer(self) -> float:
        """How well a path's actions work under other seeds. That share of replays gets a new seed.

        New seeds keep the policy from learning by heart the noise that the path's own seed happens to show.
        """
        own, new = self._seed_rates
        return 0.0 if self.copies else float(np.clip(new / max(own, 1e-6), 0.1, 0.9))

    @property
    def typical_length(self) -> float:
        return statistics.median(map(len, self.paths))

    def wants(self, path: Path | Record) -> bool:
        """Whether a path succeeds, or else beats every recent episode."""
        if path.success is not None:
            return path.success
        returns = [each["score"] for each in self.loop.collector.recent]
        return bool(returns) and (path.score > max(returns) or path.score >= self._bar)

    def add(self, path: Path, proven: float | None = None) -> None:
        """Learn from a path. `proven` is its mean under other seeds, if that beats the policy's."""
        if path.success is None:
            score = path.score if proven is None else min(proven, path.score)
            usual = statistics.median(each["score"] for each in self.loop.collector.recent)
            if (bar := score - TOLERANCE * (score - usual)) > self._bar or not self.paths:
                self._raise_bar(bar)
        others = [i for i, old in enumerate(self.paths) if old.seed != path.seed]
        self._keep(others[max(0, len(others) + 1 - self._settings.max_paths) :])
        self.paths.append(path)
        if proven is not None:
            self.proven[path.seed] = proven
        self._unseen = min(self._unseen + 1, len(self.paths))
        if self.copies:
            self.loop.collector.steps += len(path)  # to copy its states

    def forget(self) -> None:
        if self.paths:
            self._keep([])
        self._unseen, self._reach, self._bar = 0, LEAST_REACH, np.inf
        self._matches.clear()

    def copy_states(self) -> int:
        """Copy the states along each path that has none yet. Returns the bytes of all."""
        for path in self.paths if self.copies else ():
            if path.seed not in self._states:
                room = MEMORY_SHARE * self._settings.max_megabytes * 1e6 - sum(self._sizes.values())
                states = self.starts.along(path, _stride(path), self._sizes.get(path.seed, room))
                self._states[path.seed], self._sizes[path.seed] = states, sum(map(size_of, states))
        return sum(self._sizes.values())

    def override(self, actions: np.ndarray) -> np.ndarray | None:
        if not self.paths:
            return None
        episodes = self._episodes
        replaying = (episodes["path"] >= 0) & (episodes["step"] < episodes["start"])
        # An off-policy agent learns from the forced steps too, so they may not repeat the seed's luck either.
        fresh_from = episodes["start"] if isinstance(self.loop.agent, OnPolicyAgent) else 0
        for env in np.flatnonzero((episodes["path"] >= 0) & (episodes["step"] == fresh_from)):
            self.starts.refresh(int(env))
        planned, masks = actions.copy(), self.loop.collector.masks
        for env in np.flatnonzero(replaying):
            planned[env] = self.paths[episodes["path"][env]].actions[episodes["step"][env]]
        if masks is not None:  # under a new seed the path may have become illegal
            replaying &= self.loop.agent.action_codec.allows(planned, masks)
        actions[replaying] = planned[replaying]
        return replaying

    def observe(self, step: Step) -> Notes:
        """Note how good each finished episode is to clone: 0 unless it matches, and less if it is long.

        Those along a path that is not proven would teach its luck.
        """
        quality = np.zeros(len(step.valid), np.float32)
        if self.paths:
            self._episodes["step"] += 1
            trusted = np.array([*(path.seed in self.proven for path in self.paths), True])
            trusted = trusted[self._episodes["path"]] & bool(self.proven)
            for outcome in self.loop.collector.finished:
                env, matched = outcome["env"], self._is_match(outcome)
                length = outcome["length"] if outcome["counted"] else self._episodes["step"][env]
                quality[env] = matched * min(1, self.typical_length / length) ** 3
                if outcome["counted"]:
                    self._matches.append(matched)
                else:
                    self._finish(env, matched)
            arrived = self._arrived()
            self._cut = arrived | self._lagging()
            for env in np.flatnonzero(self._cut):
                quality[env] = arrived[env]
                self._finish(int(env), bool(arrived[env]))
            quality *= trusted
        return {"quality": quality}

    def choose_starts(self, step: Step) -> np.ndarray | None:
        if not self.paths:
            return None
        episodes, count = self._episodes, len(self._episodes)
        wanted = self._settings.start_share * count * (1 - self.match_rate)
        due = (episodes["path"] < 0) & (np.arange(1, count + 1) <= wanted)
        if not due.any() and 0 < wanted < 1 and step.ends[0]:  # too few envs to set one aside
            due[0] = self._rng.random() < wanted
        for env in np.flatnonzero(due):
            self._start(int(env))
        if (freed := self._cut & ~due).any():
            self.loop.collector.restart(freed)
        return (due | self._cut) & ~step.ends

    def end_episodes(self) -> None:
        self._episodes[:] = _TRUE_START

    def metrics(self) -> Mapping[str, Any]:
        return {"search/paths": len(self.paths), "search/reach": self._reach} if self.paths else {}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"paths": [path.to_state() for path in self.paths]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict({"proven": {}, "sizes": {}} | state)
        self.paths, self._states = [Path(**path) for path in state["paths"]], {}

    def _lagging(self) -> np.ndarray:
        episodes = self._episodes
        lengths = np.array([len(path) for path in self.paths])[episodes["path"]]
        return (episodes["path"] >= 0) & (episodes["step"] + episodes["start"] > 2 * lengths + LAG)

    def _arrived(self) -> np.ndarray:
        """Along a path that stops in mid-episode, an episode matches once it has done about as well."""
        episodes, collector = self._episodes, self.loop.collector
        if self.paths[0].success:
            flags = success.reached(self._task, collector.info) if self._task.success_return is None else None
            return (episodes["path"] >= 0) & (False if flags is None else flags)
        stops = np.array([np.inf if path.ended else len(path) for path in self.paths])[episodes["path"]]
        earned = collector.tally.scores + episodes["skipped_return"]
        return (episodes["path"] >= 0) & (episodes["step"] >= stops) & (earned >= self._bar)

    def _is_match(self, outcome: Outcome) -> bool:
        if self.paths[0].success:
            if self._task.success_return is None:
                return bool(outcome["success"])
            bar = self._task.success_return
        else:
            bar = self._bar
        return bool(outcome["score"] + self._episodes["skipped_return"][outcome["env"]] >= bar)

    def _start(self, env: int) -> None:
        unseen = self.paths[len(self.paths) - self._unseen :]  # a proven one is first shown to cloning
        whole = bool(self._settings.clone_updates and unseen and unseen[0].seed in self.proven)
        index = len(self.paths) - self._unseen if whole else int(self._rng.integers(len(self.paths)))
        path, self._unseen = self.paths[index], max(0, self._unseen - 1)
        start = len(path) - (
            0 if whole else int(np.ceil(len(path) * self._reach * self._rng.uniform(0.3, 1)))
        )
        if (states := self._states.get(path.seed)) and not whole:
            start -= start % _stride(path)
            started = self.starts.place([env], [states[start // _stride(path)]], NO_TIME_LIMIT)
            self._episodes[env] = index, start, start, path.rewards[:start].sum(), False
        else:
            new_seed = not whole and self._rng.random() < self.transfer
            started = self.starts.begin([env], [int(self._rng.integers(2**30)) if new_seed else path.seed])
            self._episodes[env] = index, start, 0, 0.0, new_seed
        self.loop.collector.adopt(*started, counted=False)

    def _finish(self, env: int, matched: bool) -> None:
        """Move the starts earlier after a match, and later after a miss."""
        index, start, _, _, new_seed = self._episodes[env].item()
        self._episodes[env] = _TRUE_START
        if index >= 0:
            self._seed_rates[int(new_seed)] += (matched - self._seed_rates[int(new_seed)]) / RECENT
            share = 1 - start / len(self.paths[index])
            reach = max(self._reach, GROWTH * share) if matched else SHRINKAGE * self._reach
            self._reach = float(np.clip(reach, LEAST_REACH, 1))

    def _raise_bar(self, bar: float) -> None:
        self._bar = bar
        self._matches.clear()
        self._keep([i for i, path in enumerate(self.paths) if path.score >= bar])

    def _keep(self, indices: list[int]) -> None:
        """Drop the other paths. An episode along one of those goes on under the policy."""
        numbers = np.full(len(self.paths) + 1, -1)
        numbers[indices] = np.arange(len(indices))
        self._episodes["path"] = numbers[self._episodes["path"]]
        self.paths = [self.paths[i] for i in indices]
        seeds = {path.seed for path in self.paths}
        for by_seed in (self._states, self._sizes, self.proven):
            for seed in by_seed.keys() - seeds:
                del by_seed[seed]


def _stride(path: Path) -> int:
    return -(-len(path) // MOST_STATES)
