"""The acting, the schedules and the loss that PPO and A2C share."""

from typing import NamedTuple

import numpy as np
import torch

from offtrail.agents.actor_critic import ActorCritic
from offtrail.agents.base import Agent
from offtrail.agents.settings import OnPolicySettings
from offtrail.core.seeds import derive_seed
from offtrail.core.spaces import Spaces
from offtrail.core.state import state_keys
from offtrail.nets.devices import to_array
from offtrail.nets.init import seeded
from offtrail.nets.optimiser import Optimiser

SETTLING = 0.7  # the share of the learning rate that is gone when every episode succeeds
MOST_IMPORTANCE = 2.0  # the cap on the weight of a step that an older policy took
ROWS_AT_ONCE = 1024


class Decision(NamedTuple):
    """What the agent made of one vector step, each [env, ...]."""

    actions: np.ndarray
    policies: np.ndarray  # the parameters of the action distributions
    values: np.ndarray  # one for each head
    cores: np.ndarray  # the next states of the recurrent core


class Samples(NamedTuple):
    """A rollout ready for an update, each [time * env, ...], time-major."""

    observations: torch.Tensor
    hidden_states: torch.Tensor  # those that the steps were taken from
    starts: torch.Tensor  # whether the hidden state had just been cleared
    actions: torch.Tensor
    log_probs: torch.Tensor
    values: torch.Tensor
    returns: torch.Tensor
    advantages: torch.Tensor
    loss_mask: torch.Tensor  # 0 for the steps not to learn from, else 1 or an importance weight
    masks: torch.Tensor | None = None  # the legal actions

    def take(self, indices: torch.Tensor) -> "Samples":
        return Samples._make(None if field is None else field.index_select(0, indices) for field in self)


class OnPolicyAgent(Agent):
    """An agent with an `ActorCritic`. Subclasses give `update`."""

    saved = state_keys("network", "optimiser", "rng", entropy_boost="_entropy_boost")

    def __init__(self, spaces: Spaces, settings: OnPolicySettings, seed: int, device: torch.device) -> None:
        super().__init__(spaces, settings, seed, device)
        with seeded(derive_seed(seed, "weights")):
            self.network = ActorCritic(self._inputs(settings), self.action_codec, settings).to(device)
        self.optimiser = Optimiser(
            self.network.parameters(),
            settings.lr,
            eps=1e-5,
            max_grad_norm=settings.max_grad_norm,
            kind="rmsprop" if settings.optimiser == "rmsprop" else "adam",
            matrices=self.network.matrices() if settings.optimiser == "muon" else (),
        )
        self._entropy_boost = 1.0
        self._entropy_floor = settings.entropy_floor

    def update_schedule(self, spent: float, solved: float) -> None:
        """Set the learning rate from the share of the budget `spent` and of recent episodes `solved`."""
        settings = self.settings
        if settings.lr_schedule == "linear":
            self.optimiser.lr = settings.lr * max(0.0, 1 - spent)
        elif settings.lr_schedule == "success":
            self.optimiser.lr = settings.lr * (1 - SETTLING * solved**2)
            self._entropy_floor = settings.entropy_floor * (1 - solved)

    def update(self, samples: Samples, num_envs: int) -> dict[str, float]:
        """Learn from a rollout, and return the losses."""
        raise NotImplementedError

    @torch.no_grad()
    def correct_lag(self, samples: Samples) -> Samples:
        """Weigh steps that an older policy took by their importance, and clip around the present policy.

        Clipping around the older one would halve the speed of learning (Hilton et al. 2022).
        """
        pieces = map(samples.take, self.tensor(np.arange(len(samples.actions))).split(ROWS_AT_ONCE))
        log_probs = torch.cat(
            [self.evaluate_actions(p.observations, p.hidden_states, p.actions, p.masks)[0] for p in pieces]
        )
        weights = (log_probs - samples.log_probs).exp().clamp(1e-6, MOST_IMPORTANCE)
        return samples._replace(log_probs=log_probs, loss_mask=samples.loss_mask * weights)

    def first_states(self, count: int) -> np.ndarray:
        return np.zeros((count, self.network.state_size), np.float32)

    def act(
        self,
        observations: np.ndarray | torch.Tensor,
        hidden_states: np.ndarray,
        masks: np.ndarray | None = None,
    ) -> Decision:
        policies, values, cores = self.forward(observations, hidden_states, masks)
        return Decision(self.network.distribution.sample(policies, self.rng), policies, values, cores)

    def exploit(
        self,
        observations: np.ndarray,
        hidden_states: np.ndarray,
        rng: np.random.Generator,
        masks: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        policies, _, cores = self.forward(observations, hidden_states, masks)
        if deterministic and (sizes := self.action_codec.sizes):
            actions = np.stack([part.argmax(1) for part in np.split(policies, np.cumsum(sizes)[:-1], 1)], 1)
        else:
            actions = self.network.distribution.evaluation_action(policies, rng)
        return actions, self.next_hidden_states(cores, actions)

    def forward(
        self,
        observations: np.ndarray | torch.Tensor,
        hidden_states: np.ndarray,
        masks: np.ndarray | None = None,
    ) -> list[np.ndarray]:
        """The policies, the values and the core's next states, as arrays."""
        with torch.inference_mode():
            outputs = self.network.forward(
                self.tensor(observations), self.tensor(hidden_states), None, self.tensor(masks)
            )
            return [to_array(output) for output in outputs]

    def next_hidden_states(self, cores: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """From the core's next states and the actions taken."""
        if cores.shape[1] == self.network.state_size:
            return cores
        return np.concatenate([cores, self.network.distribution.encode(actions)], 1)

    def evaluate_actions(
        self,
        observations: torch.Tensor,
        hidden_states: torch.Tensor,
        actions: torch.Tensor,
        masks: torch.Tensor | None = None,
        starts: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Log-probabilities [n], entropies [n] and values [n, heads] under the present weights."""
        policies, values, _ = self.network(observations, hidden_states, starts, masks, remember=False)
        return *self.network.distribution.log_prob_and_entropy(policies, actions), values

    def _sequences(self, samples: Samples, num_envs: int) -> np.ndarray:
        """The rows [length, sequence] of the stretches that are trained on whole."""
        length, mask = self.settings.sequence_length, to_array(samples.loss_mask)
        rows = np.arange(len(mask)).reshape(-1, length, num_envs).swapaxes(0, 1).reshape(length, -1)
        return rows[:, mask[rows].any(0)]

    def _evaluate(self, batch: Samples) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """`evaluate_actions` for rows from `_sequences`."""
        length = self.settings.sequence_length
        starts = batch.starts.view(length, -1) if length > 1 else None
        return self.evaluate_actions(
            batch.observations, batch.hidden_states, batch.actions, batch.masks, starts
        )

    def _minimise(
        self, policy_loss: torch.Tensor, squared_errors: torch.Tensor, entropy: torch.Tensor, batch: Samples
    ) -> torch.Tensor:
        """One gradient step on the masked mean of the three terms, which it returns."""
        shares = batch.loss_mask / batch.loss_mask.sum()
        terms = torch.stack([policy_loss, squared_errors.sum(1), entropy]) @ shares
        weights = [1, 0.5 * self.settings.value_weight, -self._entropy_boost * self.settings.entropy]
        self.optimiser.minimise(terms @ self.tensor(np.array(weights, np.float32)))
        return terms.detach()

    def _finish_update(self, terms: list[torch.Tensor]) -> dict[str, float]:
        """Return an update's mean losses, and raise the entropy's weight while it is below its floor."""
        policy, value, entropy = torch.stack(terms).mean(0).tolist()
        if self.settings.entropy_floor and not self.action_codec.continuous:
            low = entropy < self._entropy_floor * np.log(self.action_codec.sizes).sum()
            self._entropy_boost = float(np.clip(self._entropy_boost * (1.1 if low else 1 / 1.1), 1, 10))
        return {"loss/policy": policy, "loss/value": value, "loss/entropy": entropy}
