"""Each agent learns a task that a random policy fails."""

from functools import partial

import pytest
from runs import tiny_run
from toy_envs import Corridor, Recall

from offtrail.experiments.folder import RunFolder

REPLAY = {"hidden": 32, "batch_size": 32, "buffer_size": 10_000, "learning_starts": 500, "train_every": 1}
REPLAY["hold"] = 1  # a held random action would walk the whole corridor
SETTINGS = {
    "bonus": "none",
    "until_success": 0.95,
    "task": {"num_envs": 8},
    "log": {"eval_episodes": 60, "every": 512},
    "ppo": {"rollout": 32, "minibatch": 64, "epochs": 4, "lr": 3e-3},
    "a2c": {"lr": 3e-3, "optimiser": "adam"},
    "dqn": REPLAY | {"epsilon_steps": 3000, "target_every": 30, "gamma": 0.9},
    "sac": REPLAY | {"gamma": 0.9, "alpha": 0.02, "policy_lr": 3e-3, "q_lr": 3e-3, "n_step": 3},
}


def learn(env, folder, agent, steps, **changes):
    settings = SETTINGS | {agent: SETTINGS[agent] | changes}
    return tiny_run(env, folder, agent=agent, steps=steps, **settings)


@pytest.mark.parametrize(
    ("agent", "continuous", "changes"),
    [
        ("ppo", False, {}),
        ("ppo", True, {}),
        ("ppo", False, {"optimiser": "muon", "memory": "gru"}),
        ("ppo", False, {"value_heads": 2, "value_clip": 0.2, "advantage_norm": "minibatch", "memory": "gru"}),
        ("a2c", False, {}),
        ("a2c", False, {"optimiser": "rmsprop"}),
        ("dqn", False, {}),
        ("dqn", False, {"prioritised": True, "double": False, "n_step": 1}),
        ("sac", True, {}),
    ],
)
def test_the_agent_learns_the_corridor(tmp_path, agent, continuous, changes):
    run = learn(partial(Corridor, continuous=continuous), tmp_path, agent, 30_000, **changes)
    first = RunFolder(tmp_path).read_metrics()[0]
    assert first["success_rate"] < 0.3
    assert run.success_rate >= 0.95
    assert run.steps == run.steps_to_success


def test_the_lstm_learns_a_task_that_needs_memory_and_a_memoryless_agent_cannot(tmp_path):
    run = learn(Recall, tmp_path / "lstm", "ppo", 40_000, memory="lstm", memory_size=16, bptt=16)
    assert run.success_rate >= 0.95
    assert learn(Recall, tmp_path / "none", "ppo", run.steps).success_rate < 0.7
