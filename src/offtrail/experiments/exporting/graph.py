"""An agent's whole acting as plain tensor operations, from the env's observation to its action."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from offtrail.agents.base import Agent
from offtrail.agents.dqn import DQN
from offtrail.agents.on_policy import OnPolicyAgent
from offtrail.agents.sac import SAC
from offtrail.core.errors import InputError
from offtrail.core.parts import Part
from offtrail.envs.masks import KEY
from offtrail.experiments.exporting.stages import StageGraph
from offtrail.nets.distributions import box_frame
from offtrail.nets.inputs import Inputs

Tensor = torch.Tensor


class PolicyGraph(nn.Module):
    """Maps the leaves of a batch of observations, then any state and mask, to actions and any next state.

    Args:
        stages: Follows PotER's goals, if the agent was trained with them.
        masked: Whether the env named its legal actions during training.
        sample: Whether discrete actions of PPO and A2C are drawn, as in evaluation, or are the most likely.

    Attributes:
        parts: The leaves of the env's observation.
        state_size: The length of the memory, which is zeros at the start of an episode.
        takes_mask: Whether masks come beside the observation, and not in it.
    """

    network: nn.Module

    def __init__(self, agent: Agent, stages: StageGraph | None, masked: bool, sample: bool) -> None:
        super().__init__()
        self.actions, self.stages, self.sample = agent.action_codec, stages, sample
        self.parts = agent.observation_codec.parts[: -1 if stages else None]
        self._mask_parts = [i for i, part in enumerate(self.parts) if KEY in part.path and masked]
        self.takes_mask = masked and not self._mask_parts
        self._memory_size = agent.first_states(1).shape[1]
        self.state_size = self._memory_size + (StageGraph.STATE_SIZE if stages else 0)
        if isinstance(agent, OnPolicyAgent):
            self.network, self._act = copy.deepcopy(agent.network), PolicyGraph._actor_critic
            self.network.inputs = _FromParts(self.network.inputs)  # type: ignore[assignment]
        elif isinstance(agent, DQN):
            self.network, self._act = nn.Sequential(_FromParts(agent.inputs), agent.network), PolicyGraph._dqn
        elif isinstance(agent, SAC):
            self.network, self._act = nn.Sequential(_FromParts(agent.inputs), agent.actor), PolicyGraph._sac
        else:
            raise InputError("Only an agent with a network can be exported: ppo, a2c, dqn or sac.")
        self._repeat = getattr(agent.settings, "repeat", 1)
        self._action_scale = getattr(agent.settings, "action_scale", 1.0)

    def forward(
        self, leaves: Sequence[Tensor], state: Tensor | None, masks: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        parts = [_standard(part, leaf) for part, leaf in zip(self.parts, leaves, strict=True)]
        state = torch.zeros(leaves[0].shape[0], 0) if state is None else state
        if self._mask_parts:
            masks = torch.cat([leaves[i].reshape(leaves[i].shape[0], -1) for i in self._mask_parts], 1) != 0
        if self.stages is None:
            actions, state = self._act(self, parts, state, masks)
        else:
            stage, stage_state = self.stages(parts, state[:, self._memory_size :])
            actions, memory = self._act(self, [*parts, stage], state[:, : self._memory_size], masks)
            state = torch.cat([memory, stage_state], 1)
        return self._for_env(actions), state

    def _actor_critic(
        self, parts: list[Tensor], memory: Tensor, masks: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        policies, _, cores = self.network(parts, memory, None, masks)
        if self.actions.continuous:
            means = policies[:, : self.actions.width]
            actions, encoded = self._in_box(means), means.clamp(-1, 1)
        else:
            if self.sample:  # the Gumbel-max trick
                policies = policies - (-torch.rand_like(policies).clamp(1e-20, 1 - 1e-7).log()).log()
            choices = [logits.argmax(1, keepdim=True) for logits in policies.split(self.actions.sizes, 1)]
            codes = [
                choice == torch.arange(size) for choice, size in zip(choices, self.actions.sizes, strict=True)
            ]
            actions, encoded = torch.cat(choices, 1), torch.cat(codes, 1).float()
        return actions, cores if cores.shape[1] == memory.shape[1] else torch.cat([cores, encoded], 1)

    def _dqn(self, parts: list[Tensor], memory: Tensor, masks: Tensor | None) -> tuple[Tensor, Tensor]:
        values, sizes = self.network(parts), self.actions.sizes
        every = np.indices(sizes).reshape(len(sizes), -1).T
        values = values[:, : len(every)]  # a dueling network's last output is no action's
        if masks is not None:
            legal = masks[:, torch.tensor(every + np.cumsum([0, *sizes[:-1]]))].all(2)
            values = torch.where(legal, values, -torch.inf)
        return self._held(torch.tensor(every.copy())[values.argmax(1)], memory, masks)

    def _sac(self, parts: list[Tensor], memory: Tensor, masks: Tensor | None) -> tuple[Tensor, Tensor]:
        return self._held(self._in_box(self.network(parts)[:, : self.actions.width].tanh()), memory, masks)

    def _held(self, chosen: Tensor, memory: Tensor, masks: Tensor | None) -> tuple[Tensor, Tensor]:
        """As `OffPolicyAgent.exploit`: the action in the memory, while it has steps left and is legal."""
        if self._repeat == 1:
            return chosen, memory
        left, held = memory[:, :1] - 1, memory[:, 1:].to(chosen.dtype)
        due = left < 0
        if masks is not None:
            firsts = torch.tensor(np.cumsum([0, *self.actions.sizes[:-1]]))
            due = due | ~masks.gather(1, held + firsts).all(1, keepdim=True)
        actions = torch.where(due, chosen, held)
        return actions, torch.cat([torch.where(due, self._repeat - 1.0, left), actions.float()], 1)

    def _in_box(self, units: Tensor) -> Tensor:
        centre, radius = map(torch.tensor, box_frame(self.actions, self._action_scale))
        return centre + radius * units

    def _for_env(self, actions: Tensor) -> Tensor:
        """As `ActionCodec.unpack`. Discrete actions are int64, and continuous ones float32."""
        space = self.actions.space
        if self.actions.continuous:
            low, high = torch.tensor(self.actions.bounds(), dtype=torch.float32)
            actions = actions.maximum(low).minimum(high)
            actions = actions if np.dtype(space.dtype).kind == "f" else actions.round().long()
        else:
            actions = actions + torch.tensor(np.ravel(getattr(space, "start", 0)).astype(np.int64))
        return actions.reshape(actions.shape[0], *self.actions.shape)


class _FromParts(nn.Module):
    """`Inputs` for observations that were never packed into bytes, which ONNX could not unpack."""

    use_bfloat16 = False  # the file computes in 32 bits

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.inputs = inputs

    def forward(self, parts: list[Tensor]) -> list[Tensor]:
        return self.inputs.scale(parts)


def _standard(part: Part, leaf: Tensor) -> Tensor:
    """As `Part.standardise`, without its checks."""
    if part.kind in ("categories", "grid"):
        leaf = leaf.long() - torch.tensor(np.asarray(part.start, np.int64))
    elif part.dtype is np.uint8 and leaf.dtype != torch.uint8:
        leaf = (leaf.float() * part.levels).round().clamp(0, 255)
    if part.axes:
        leaf = leaf.permute(0, *(1 + axis for axis in part.axes))
    return leaf.to(getattr(torch, np.dtype(part.dtype).name)).reshape(leaf.shape[0], *part.shape)
