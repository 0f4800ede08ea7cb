"""Generalized advantage estimation, for decisions that take different lengths of time."""

import numpy as np


def advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    elapsed: np.ndarray,
    successors: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """The advantage of each transition. Every argument but the last two has one row for each.

        delta[i]     = rewards[i] + gamma ** elapsed[i] * next_values[i] - values[i]
        advantage[i] = delta[i] + (gamma * gae_lambda) ** elapsed[i] * advantage[successors[i]]

    This is GAE (Schulman et al. 2016, arXiv:1506.02438) with the discount of a semi-Markov decision
    process (Sutton, Precup and Singh 1999). Lambda also decays by the clock: if it decayed by the
    decision, a slow action would look further ahead than a quick one, and so seem to earn more.

    `next_values` is 0 after a death. `successors[i]` is the row of the same life's next transition,
    which comes after row i, or -1 if there is none. To discount by the decision, `elapsed` is ones.
    """
    deltas = rewards + gamma**elapsed * next_values - values
    result = [*deltas.tolist(), 0.0]  # the last entry serves those with no successor
    decays, following = ((gamma * gae_lambda) ** elapsed).tolist(), successors.tolist()
    for row in reversed(range(len(deltas))):
        result[row] += decays[row] * result[following[row]]
    return np.array(result[:-1], np.float32)
