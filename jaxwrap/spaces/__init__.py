"""Spaces: pytrees whose leaves are `Box` or `Discrete`."""

from jaxwrap.spaces.affine import rescale
from jaxwrap.spaces.bounds import dtype_bounds
from jaxwrap.spaces.flattening import flatten, flatten_space, unflatten
from jaxwrap.spaces.leaves import Box, Discrete, Leaf, Space
from jaxwrap.spaces.sampling import sample
from jaxwrap.spaces.values import batch, contains, infer, placeholder, validate

__all__ = [
    "Box",
    "Discrete",
    "Leaf",
    "Space",
    "batch",
    "contains",
    "dtype_bounds",
    "flatten",
    "flatten_space",
    "infer",
    "placeholder",
    "rescale",
    "sample",
    "unflatten",
    "validate",
]
