"""The on-policy loop: a rollout, its bonus, its advantages, one update."""

from typing import Any

import numpy as np
import torch

from offtrail.agents.actor_critic import Decision, OnPolicyAgent, Rollout
from offtrail.agents.settings import PPOSettings
from offtrail.core.memory import check_fits
from offtrail.core.returns import advantages
from offtrail.core.state import state_keys
from offtrail.core.transitions import Step
from offtrail.envs.collector import Collector
from offtrail.loops.base import Loop
from offtrail.loops.scale import RewardScale
from offtrail.loops.strategies.dares import Dares
from offtrail.loops.strategies.imitation import Imitation, SelfImitation
from offtrail.loops.strategies.imitation_settings import ImitationSettings, late_settings
from offtrail.loops.strategies.rapid import Rapid
from offtrail.nets.devices import to_tensor
from offtrail.poter.curriculum import Progress

# Help that sets in by itself lasts while a smaller share of episodes is paid. Beyond that, imitation would
# keep repeating luck.
RARE = 0.1


class OnPolicyLoop(Loop):
    """Actions that PotER or a dare forces are not the policy's, so only self-imitation learns from them.

    Attributes:
        imitation: There from the start if it has settings. Else dares or `imitate_after` may start it.
        dares: There from the first death, if the agent's settings ask for them.
    """

    agent: OnPolicyAgent
    saved = Loop.saved | state_keys("_states", "_starts", "_scale", "imitation")

    def __init__(
        self,
        collector: Collector,
        agent: OnPolicyAgent,
        *args: Any,
        imitation: ImitationSettings | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(collector, agent, *args, **kwargs)
        settings, num_envs = agent.settings, collector.num_envs
        size = settings.rollout * num_envs
        per_step = 5 * agent.observation_codec.width + 16 * agent.network.state_size + 300
        check_fits(size * per_step, f"A rollout of {size:,} steps", "Lower task.num_envs or rollout.")
        self._states = agent.first_states(num_envs)
        self._starts = np.ones(num_envs, bool)
        self._scale = RewardScale(num_envs, settings.gamma)
        heads = slice(settings.value_heads)
        self._gammas = np.array([settings.gamma, settings.bonus_gamma])[heads]
        self._weights = np.array([settings.task_weight, settings.bonus_weight])[heads]
        self._episodic = np.array([settings.task_episodic, settings.bonus_episodic])[heads]
        self.imitation: Imitation | None = None
        self.dares: Dares | None = None
        self._always_imitate = imitation is not None
        if imitation is not None:
            self._start_imitating(imitation)

    def advance(self) -> None:
        settings, helped = self.agent.settings, self._needs_help()
        self.agent.follow(spent=self.collector.steps / self.budget, solved=self.collector.solved)
        if helped and settings.imitate_after is not None and self.collector.steps >= settings.imitate_after:
            self._start_imitating()
        taken, decided, states, starts, forced, progress = self._collect(self.dares if helped else None)
        steps, bonus = self._reward(taken, train_bonus=True)
        if settings.dares and (steps.terminateds & (steps.rewards < 0)).any() and self._needs_help():
            self._start_daring()
        if self.imitation is not None:
            self.imitation.watch(steps, states, progress)
        if progress:
            steps = steps._replace(rewards=steps.rewards + [step.rewards for step in progress])
        scale = settings.reward_scale
        if scale == "auto":
            scale = self._scale.update(steps, 0.0 if self.bonus is None else self.bonus.weight)
        parts = [steps.rewards, bonus] if settings.value_heads == 2 else [steps.rewards + bonus]
        gains = self.advantages(steps, decided, scale * np.stack(parts, -1), forced)

        flat = self._flatten
        with torch.no_grad():
            log_probs, _ = self.agent.network.distribution.measure(
                flat(decided.policies), flat(steps.actions)
            )
        rollout = Rollout(
            observations=flat(steps.observations),
            states=flat(states),
            starts=flat(starts),
            actions=flat(steps.actions),
            log_probs=log_probs,
            values=flat(decided.values),
            returns=flat(gains + decided.values).float(),
            advantages=flat(gains @ self._weights).float(),
            counted=flat(steps.valid & ~forced).float(),
        )
        self._log(self.agent.update(rollout, self.collector.num_envs))
        if self.imitation is not None and (helped or self._always_imitate):
            self._log(self.imitation.learn(scale))
        if self.agent.network.inputs.norms:
            self.agent.network.inputs.update(steps.observations[steps.valid])

    def advantages(
        self, steps: Step, decided: Decision, rewards: np.ndarray, forced: np.ndarray | None = None
    ) -> np.ndarray:
        """The advantages [time, env, head] of rewards [time, env, head], for the rollout just collected.

        The step before a `forced` one bootstraps, and nothing later counts towards it.
        """
        _, last, _ = self.agent.look(self.collector.maker.observations, self._states)
        next_values = np.concatenate([decided.values[1:], last[None]])
        if not steps.valid.all():  # after a filler step comes the next episode's first value
            next_values[:-1] = np.where(steps.valid[1:, :, None], next_values[:-1], next_values[1:])
        cut_off = steps.truncateds & ~steps.terminateds
        if cut_off.any():
            _, final, _ = self.agent.look(steps.next_observations[cut_off], decided.next_states[cut_off])
            next_values[cut_off] = np.where(self._episodic, final, next_values[cut_off])
        cuts = steps.ends[..., None] & self._episodic
        if forced is not None:
            cuts[:-1] |= forced[1:, :, None]
        return advantages(
            rewards,
            decided.values,
            next_values,
            terminateds=steps.terminateds[..., None] & self._episodic,
            cuts=cuts,
            valid=steps.valid[..., None],
            gamma=self._gammas,
            gae_lambda=self.agent.settings.gae_lambda,
        )

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | ({"dares": self.dares.state_dict()} if self.dares else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["imitation"] is not None:
            self._start_imitating()
        if "dares" in state and (dares := self._start_daring()):
            dares.load_state_dict(state["dares"])
        super().load_state_dict(state)

    def _needs_help(self) -> bool:
        settings = self.agent.settings
        return (settings.dares > 0 or settings.imitate_after is not None) and self.collector.paid < RARE

    def _start_imitating(self, settings: ImitationSettings | None = None) -> None:
        if self.imitation is None:
            settings = settings or late_settings(
                "ppo" if isinstance(self.agent.settings, PPOSettings) else "a2c"
            )
            method = Rapid if settings.method == "rapid" else SelfImitation
            curriculum = self.guide.curriculum if self.guide else None
            self.imitation = method(self.agent, settings, self.collector.num_envs, curriculum)

    def _start_daring(self) -> Dares | None:
        codecs, times = (self.agent.observation_codec, self.agent.action_codec), self.agent.settings.dares
        if self.dares is None and times and Dares.suit(*codecs):
            self.dares = Dares(*codecs, times)
            self._start_imitating()
        return self.dares

    def _collect(
        self, dares: Dares | None
    ) -> tuple[list[Step], Decision, np.ndarray, np.ndarray, np.ndarray, list[Progress]]:
        """The steps; stacked, their decisions, states, starts and forced actions; and PotER's progress."""
        steps, decisions, states, starts, forced, progress = [], [], [], [], [], []
        for _ in range(self.agent.settings.rollout):
            decision = self.agent.act(self.collector.maker.observations, self._states)
            forced.append(self._force(decision.actions))
            if dares is not None:
                forced[-1] = forced[-1] | dares.force(self.collector.maker.observations, decision.actions)
            if (core := self.agent.network.core) is not None and forced[-1].any():
                remembered = self.agent.remember(decision.next_states[:, : core.state_size], decision.actions)
                decision = decision._replace(next_states=remembered)
            step = self._step(decision.actions)
            if self.guide is not None:
                progress.append(self.guide.progress)
            steps.append(step)
            decisions.append(decision)
            states.append(self._states)
            starts.append(self._starts)
            self._starts = step.ends | ~step.valid
            self._states = decision.next_states.copy()
            self._states[self._starts] = 0
        stacked = Decision(*(np.array(field) for field in zip(*decisions, strict=True)))
        return steps, stacked, np.array(states), np.array(starts), np.array(forced), progress

    def _flatten(self, array: np.ndarray) -> torch.Tensor:
        return to_tensor(array, self.agent.device).flatten(0, 1)

    def _end_episodes(self) -> None:
        super()._end_episodes()
        self._states[:] = 0
        self._starts[:] = True
        if self.imitation is not None:
            self.imitation.store.drop_open_episodes()
