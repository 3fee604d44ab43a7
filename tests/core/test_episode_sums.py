import numpy as np
import pytest
import torch

from offtrail.core.episode_sums import episode_sums
from offtrail.core.returns import running_sums


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
@pytest.mark.parametrize("steps", [1, 2, 30])
def test_it_equals_the_loop_over_time(steps, convert):
    rng = np.random.default_rng(steps)
    values, start, ends = rng.normal(size=(steps, 9)), rng.normal(size=9), rng.random((steps, 9)) < 0.3
    expected = running_sums(values, start, 1.0, ends, np.ones_like(ends))
    for found, right in zip(episode_sums(*map(convert, (values, start, ends))), expected, strict=True):
        np.testing.assert_allclose(found, right, atol=1e-12)
