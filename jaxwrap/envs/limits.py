"""An env's own time limit, as a length for its spec."""

import math

import jax
import numpy as np

NEVER = np.iinfo(np.int32).max
"""A time limit that no episode reaches."""


def episode_length(limit: float | None) -> int | None:
    """The steps until a counter reaches `limit`, or `None` if that is never or not yet known."""
    if limit is None or isinstance(limit, jax.core.Tracer) or float(limit) >= NEVER:
        return None
    return max(math.ceil(float(limit)), 1)
