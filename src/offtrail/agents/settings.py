"""The settings of the agents with networks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from offtrail.core.errors import InputError
from offtrail.core.settings import setting

WIDEST = 16_384
MOST_ACTIONS = 4096  # of an agent that has a value for each
OptimiserName = Literal["adam", "muon", "rmsprop"]
OPTIMISERS = "muon trains the hidden matrices, with Adam for the rest; rmsprop has epsilon inside the root"


@dataclass(frozen=True)
class NetworkSettings:
    encoder: str | Callable[..., Any] = setting(
        "auto",
        "auto, grid, planes, mlp, patches, sprites, mnih, espeholt, resnet, minigrid, or your module:name",
    )
    bfloat16: bool = setting(False, "Mixed precision: run large layers in 16 bits on hardware that has them")
    features: int = setting(128, "The size of the encoder's output", least=1, most=WIDEST)
    obs_norm: Literal["auto", "none", "rms"] = setting(
        "auto", "Standardise observations by running moments; auto does so for each vector"
    )
    gamma: float = setting(0.99, "The discount", most=1)
    keep_best: bool = setting(False, "End with the policy that did best in trials, and not with the last")


@dataclass(frozen=True)
class OnPolicySettings(NetworkSettings):
    hidden: int = setting(128, "Units of the layer before the heads; 0 leaves it out", most=WIDEST)
    layer_norm: bool = setting(True, "Normalise the encoder's output")
    window: int = setting(0, "Pictures: the side of a window that follows what moves; 0 for none", most=64)
    memory: Literal["none", "gru", "lstm"] = setting("none", "The recurrent core")
    memory_size: int = setting(64, "Units of the core", least=1, most=WIDEST)
    bptt: int | None = setting(
        None, "Steps that gradients go back through the core; none is 1 for gru, up to 32 for lstm", least=1
    )
    previous_action: bool = setting(False, "Give the core the previous action")
    rollout: int = setting(128, "Steps of each env between updates", least=1)
    optimiser: OptimiserName = setting("adam", OPTIMISERS)
    lr: float = setting(1e-3, "The learning rate", positive=True)
    lr_schedule: Literal["constant", "linear", "success"] = setting(
        "constant", "linear falls to 0 over the run; success lowers lr and entropy_floor as episodes succeed"
    )
    gae_lambda: float = setting(0.95, "The trace of generalised advantage estimation", most=1)
    entropy: float = setting(0.01, "The weight of the entropy term")
    entropy_floor: float = setting(
        0.0, "While entropy is below this share of its maximum, that weight grows, up to tenfold", most=1
    )
    value_weight: float = setting(0.5, "The weight of the value loss, which is half the squared error")
    max_grad_norm: float = setting(0.5, "The gradient's norm is clipped to this", positive=True)
    reward_scale: Literal["auto"] | float = setting(
        "auto", "Multiplies task reward and bonus alike; auto keeps values near 1", positive=True
    )
    dares: int = setting(
        0,
        "While rewards are rare and penalties end episodes, force each action this often for each symbol",
        most=255,
    )
    value_heads: int = setting(1, "2 gives the bonus a value head of its own", least=1, most=2)
    task_weight: float = setting(1.0, "The weight of the first head's advantages")
    task_episodic: bool = setting(True, "The first head's returns stop at the end of an episode")
    bonus_gamma: float = setting(0.99, "The second head's discount", most=1)
    bonus_weight: float = setting(1.0, "The weight of the second head's advantages")
    bonus_episodic: bool = setting(False, "The second head's returns stop at the end of an episode")

    def __post_init__(self) -> None:
        if self.rollout % self.sequence_length:
            raise InputError(f"bptt ({self.bptt}) must divide rollout ({self.rollout}).")

    @property
    def sequence_length(self) -> int:
        if self.memory == "none":
            return 1
        longest = 32 if self.memory == "lstm" else 1
        return self.bptt or max(n for n in range(1, longest + 1) if self.rollout % n == 0)


@dataclass(frozen=True)
class PPOSettings(OnPolicySettings):
    epochs: int = setting(2, "Passes over each rollout", least=1)
    minibatch: int = setting(512, "Steps in each gradient step", least=1)
    clip: float = setting(0.2, "How far the probability ratio may move", positive=True)
    value_clip: float | None = setting(None, "How far a value may move; none for no limit", positive=True)
    advantage_norm: Literal["rollout", "minibatch", "none"] = setting(
        "rollout", "Over what advantages are standardised"
    )


@dataclass(frozen=True)
class A2CSettings(OnPolicySettings):
    rollout: int = setting(5, "Steps of each env between updates", least=1)
    lr: float = setting(7e-4, "The learning rate", positive=True)
    gae_lambda: float = setting(1.0, "The trace of generalised advantage estimation", most=1)
    optimiser: OptimiserName = setting("rmsprop", OPTIMISERS)


@dataclass(frozen=True)
class OffPolicySettings(NetworkSettings):
    """These defaults are the textbook's agents. The recipe lays its own over them."""

    hidden: int = setting(256, "Units of each hidden layer", least=1, most=WIDEST)
    layers: int = setting(2, "Hidden layers", least=1, most=16)
    layer_norm: bool = setting(False, "Normalise each hidden layer before its ReLU")
    buffer_size: int = setting(1_000_000, "Transitions kept for replay", least=1)
    batch_size: int = setting(256, "Transitions in each update", least=1, most=2**20)
    learning_starts: int = setting(5000, "Env steps with random actions before the first update")
    train_every: int = setting(1, "Vector steps between rounds of updates", least=1)
    updates: int = setting(1, "Gradient steps in each round", least=1)
    target_every: int = setting(1, "Updates between moves of the target network", least=1)
    tau: float = setting(0.005, "How far the target network moves; 1 makes it a copy", positive=True, most=1)
    n_step: int = setting(1, "Actions whose rewards are summed before bootstrapping", least=1, most=1000)
    repeat: int = setting(1, "Env steps for which the policy holds each action", least=1, most=100)
    epsilon: float = setting(0.0, "The final share of random actions, in the env that has most", most=1)
    epsilon_steps: int = setting(1, "Env steps over which that share falls from 1", least=1)
    epsilon_spread: float = setting(1.0, "How many times lower it is in the env that has fewest", least=1)
    hold: int = setting(1, "The most turns for which a random action is held", least=1, most=10_000)
    anneal: int | None = setting(None, "Updates over which the learning rates fall to a fifth", least=1)
    prioritised: bool = setting(False, "Replay transitions by the size of their error")
    priority_alpha: float = setting(0.6, "The exponent of the priorities")
    priority_beta: float = setting(
        0.4, "The exponent of the weights that correct for them; it rises to 1 over the run", most=1
    )
    bonus_every: int = setting(4, "The bonus trains on the batch of every so many updates", least=1)
    heading: bool | list[int] = setting(
        False, "Goals: also read the direction and distance to the goal. True becomes the goals' entries"
    )
    reward_scale: Literal["auto"] | float = setting(
        1.0, "Multiplies task reward and bonus alike; auto divides by the largest reward seen", positive=True
    )


@dataclass(frozen=True)
class DQNSettings(OffPolicySettings):
    hidden: int = setting(128, "Units of each hidden layer", least=1, most=WIDEST)
    buffer_size: int = setting(100_000, "Transitions kept for replay", least=1)
    batch_size: int = setting(128, "Transitions in each update", least=1, most=2**20)
    learning_starts: int = setting(1000, "Env steps with random actions before the first update")
    target_every: int = setting(100, "Updates between moves of the target network", least=1)
    tau: float = setting(1.0, "How far the target network moves; 1 makes it a copy", positive=True, most=1)
    n_step: int = setting(3, "Actions whose rewards are summed before bootstrapping", least=1, most=1000)
    epsilon: float = setting(0.05, "The final share of random actions, in the env that has most", most=1)
    epsilon_steps: int = setting(20_000, "Env steps over which that share falls from 1", least=1)
    lr: float = setting(1e-3, "The learning rate", positive=True)
    double: bool = setting(True, "The online network picks the action that the target network values")
    dueling: bool = setting(False, "Learn a state's value apart from the advantages of its actions")
    gap: float = setting(
        0.0, "Advantage learning: an action's target falls by this share of its regret", below=1
    )
    temperature: float = setting(0.0, "Above 0, it acts by a softmax of its values, also when evaluated")
    huber: bool = setting(True, "Errors beyond 1 count linearly, which understates rare large losses")
    max_grad_norm: float = setting(10.0, "The gradient's norm is clipped to this", positive=True)


@dataclass(frozen=True)
class SACSettings(OffPolicySettings):
    critics: int = setting(2, "Q-networks, of which the lowest value counts", least=1, most=16)
    lazy_critics: bool = setting(False, "Use only the first of them until an episode has terminated")
    policy_lr: float = setting(3e-4, "The actor's learning rate", positive=True)
    q_lr: float = setting(1e-3, "The learning rate of the critics and the entropy coefficient", positive=True)
    policy_every: int = setting(2, "Critic updates for each actor update", least=1)
    alpha: float = setting(0.2, "The entropy coefficient, or its first value", positive=True)
    tune_alpha: bool = setting(True, "Tune it towards target_entropy")
    target_entropy: float = setting(-1.0, "For each entry of the action", least=None, below=0.69)
    action_scale: float = setting(1.0, "The share of the Box's range that actions use", positive=True, most=1)
    soft_values: bool = setting(True, "Values include the entropy of later actions")
