"""The module paths that earlier manuals showed stay importable."""

import pkgutil

import pytest

PATHS = """
offtrail.experiments.training.train
offtrail.experiments.training.resume
offtrail.experiments.training.Run
offtrail.experiments.evaluate.evaluate
offtrail.experiments.policy.load
offtrail.experiments.policy.Policy
offtrail.core.transitions.Transitions
offtrail.core.spaces.Spaces
offtrail.core.errors.InputError
offtrail.core.errors.RunError
offtrail.rewards.base.BaseReward
offtrail.rewards.learned.EncodedReward
offtrail.rewards.learned.LearnedReward
offtrail.rewards.batch.Batch
offtrail.rewards.fabric.Fabric
offtrail.rewards.registry.make
offtrail.rewards.checker.check_reward
offtrail.integrations.gymnasium.IntrinsicReward
offtrail.integrations.controls.Controls
offtrail.envs.registry.make
offtrail.envs.collector.Collector
offtrail.poter.wrapper.PotER
offtrail.poter.curriculum.Curriculum
offtrail.poter.field
offtrail.reports.statistics
"""


@pytest.mark.parametrize("path", PATHS.split())
def test_a_released_path_resolves(path):
    found = pkgutil.resolve_name(path)
    assert found.__name__.endswith(path.rpartition(".")[2])
