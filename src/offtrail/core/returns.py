"""Returns and advantages as pure functions of arrays shaped [time, env, ...]."""

import numpy as np

from offtrail.core.numeric import where, zeros


def advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminateds: np.ndarray,
    cuts: np.ndarray,
    valid: np.ndarray,
    gamma: float | np.ndarray,
    gae_lambda: float,
) -> np.ndarray:
    """Generalised advantage estimates (Schulman et al. 2016).

    `next_values` are those of the true successors and count unless the step `terminateds`, so a time
    limit is bootstrapped. No later step counts across `cuts`. Steps that are not `valid` get 0 and
    are passed over. All arrays broadcast, so a last axis can hold several value heads.
    """
    errors = (rewards + gamma * next_values * ~terminateds - values) * valid
    carry = np.where(valid, gamma * gae_lambda * ~cuts, 1).astype(errors.dtype)
    for t in range(len(errors) - 2, -1, -1):
        errors[t] += carry[t] * errors[t + 1]
    return errors * valid


def returns_to_go(rewards: np.ndarray, gamma: float) -> np.ndarray:
    """R_t = sum over j >= t of gamma^(j - t) r_j, for the rewards [time] of one episode."""
    returns = np.array(rewards, np.float64)
    for t in range(len(returns) - 2, -1, -1):
        returns[t] += gamma * returns[t + 1]
    return returns


def running_sums(
    values: np.ndarray, start: np.ndarray, gamma: float, ends: np.ndarray, valid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """G_t = gamma G_(t-1) + x_t per env from `start` [env], cleared after `ends`, and the next `start`."""
    sums = zeros(values.shape, values)
    for t in range(len(values)):
        sums[t] = where(valid[t], gamma * start + values[t], start)
        start = sums[t] * ~ends[t]
    return sums, start
