"""The rounding of a multiplication by a constant."""

import jax.numpy as jnp
import numpy as np

from jaxwrap.spaces import dtype_bounds
from jaxwrap.spaces.bounds import constant


def as_factor(factor: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A factor in a dtype, which must be able to hold it."""
    size = abs(factor[factor != 0])
    if np.any(size > dtype_bounds(dtype)[1]) or np.any(size < jnp.finfo(dtype).tiny):
        raise ValueError(
            f"the two ranges are too far apart for {dtype}; use milder bounds or scales"
        )
    return constant(factor.astype(dtype))


def product_error(factor: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The relative error of a product, which XLA may regroup with its neighbours."""
    return np.where(abs(np.frexp(factor)[0]) == 0.5, 0, 2 * float(jnp.finfo(dtype).eps))
