"""Padding episodes to a few lengths, so that each new one does not compile again."""

from typing import Any

import jax
import numpy as np

from jaxwrap.run.timeline import cut
from jaxwrap.spaces.sampling import is_key
from jaxwrap.tree import PyTree

_LONGEST_EPISODE = 2**16
"""Anything longer is a whole data set, which is not worth copying."""
_SHORTEST, _FEW_BYTES = 2**10, 2**20


def padded(data: PyTree, lead: tuple[int, ...], axis: int) -> tuple[PyTree, tuple] | None:
    """`data` with its last step repeated up to a power of two, and its leading shape then.

    It is `None` for data that is to run as it is.
    """
    arrays = [x for x in jax.tree.leaves(data) if np.ndim(x)]
    on_device = [x for x in arrays if isinstance(x, jax.Array)]
    if not lead or not all(map(_can_be_fetched, on_device)):
        return None
    length, is_regular = lead[axis], all(x.shape[: len(lead)] == lead for x in arrays)
    is_large = length > _LONGEST_EPISODE or sum(x.nbytes for x in on_device) > _FEW_BYTES
    if is_large or not length or not is_regular:
        return None
    step_bytes = sum(x.nbytes for x in arrays) // length
    wanted = max(length, min(_SHORTEST, _FEW_BYTES // 4 // max(step_bytes, 1)))
    index = np.minimum(np.arange(1 << (wanted - 1).bit_length()), length - 1)
    if len(index) > length:
        data = jax.tree.map(lambda x: np.asarray(x).take(index, axis) if np.ndim(x) else x, data)
    return data, (*lead[:axis], len(index), *lead[axis + 1 :])


def unpadded(results: PyTree, axis: int, length: int) -> PyTree:
    def shortened(x: Any) -> jax.Array:
        if x.shape[axis] == length:
            return x
        if isinstance(x, jax.core.Tracer):
            return cut(x, axis, 0, length)
        return jax.device_put(cut(np.asarray(x), axis, 0, length))  # JAX would compile a slice

    return jax.tree.map(shortened, results)


def _can_be_fetched(x: jax.Array) -> bool:
    return not isinstance(x, jax.core.Tracer) and not is_key(x) and x.sharding.num_devices == 1
