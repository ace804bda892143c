"""A whole space as one vector."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxwrap.spaces.bounds import dtype_bounds, is_float
from jaxwrap.spaces.leaves import Box, Discrete, Leaf, Space
from jaxwrap.spaces.limits import MOST_FLAT, MOST_ONE_HOT, require_at_most
from jaxwrap.spaces.rounding import round_to
from jaxwrap.spaces.values import label, pair_up, to_device
from jaxwrap.tree import PyTree, named_leaves, require_exact


def _layout(space: Space) -> tuple[list[int], np.dtype]:
    """Each leaf's width in the vector, and the vector's dtype."""
    leaves = named_leaves(space)
    widths = [_width(path, leaf) for path, leaf in leaves]
    require_at_most(MOST_FLAT, sum(widths), "elements in one vector", "flatten fewer fields")
    dtype = _flat_dtype([leaf for _, leaf in leaves])
    for path, leaf in leaves:
        if isinstance(leaf, Box) and leaf.is_discrete and is_float(dtype):
            _require_no_rounding(path, leaf, dtype)
    return widths, dtype


def _width(path: str, leaf: Leaf) -> int:
    if not isinstance(leaf, Discrete):
        return leaf.size
    require_at_most(
        MOST_ONE_HOT,
        leaf.size * int(np.max(leaf.arguments()["n"], initial=0)),
        f"one-hot elements for {label(path)}, a {leaf}",
        "leave it out, or use fewer categories, as discretize_action(multidiscrete=True) does",
    )
    return int(np.sum(leaf.n))


def _require_no_rounding(path: str, leaf: Box, dtype: np.dtype) -> None:
    """Refuse stated bounds past the floats' whole numbers. A dtype's own ends state nothing."""
    most = 2 ** (jnp.finfo(dtype).nmant + 1)
    for bound in leaf.bounds:
        stated = bound[~np.isin(bound, np.array(dtype_bounds(leaf.dtype), leaf.dtype))]
        if stated.size and max(int(stated.max()), -int(stated.min())) > most:
            raise ValueError(
                f"{label(path)} is {leaf}, but a {dtype} vector rounds integers above {most:,}; "
                "leave it out, cast it to a float first if that is fine, or turn on x64"
            )


def _flat_dtype(leaves: list[Leaf]) -> np.dtype:
    """The narrowest dtype that holds every leaf exactly, as far as JAX has one."""
    boxes = [leaf for leaf in leaves if isinstance(leaf, Box)]
    dtypes = {leaf.dtype for leaf in boxes}
    if len(dtypes) == 1 and len(boxes) == len(leaves):
        return dtypes.pop()
    wide = any(
        leaf.is_discrete and any(np.any(abs(b.astype(float)) > 2**24) for b in leaf.bounds)
        for leaf in boxes
    )
    if all(leaf.is_discrete for leaf in boxes) and (wide or 0 < len(boxes) == len(leaves)):
        common = np.result_type(*dtypes)
        if common == jax.dtypes.canonicalize_dtype(common):
            return common
    needed = np.float64 if wide or np.dtype(np.float64) in dtypes else np.float32
    return np.dtype(jax.dtypes.canonicalize_dtype(needed))


def flatten_space(space: Space) -> Box:
    """The `Box` of the vectors that `flatten` makes. A `Discrete` is one-hot.

    Args:
        space: Any pytree of `Box` and `Discrete`.

    >>> jw.spaces.flatten_space({"a": jw.Box(-1, 1, (2,)), "b": jw.Box(0, 5)})
    Box([-1, -1, 0], [1, 1, 5], (3,), float32)
    """
    leaves = jax.tree.leaves(space)
    widths, dtype = _layout(space)

    def side(index: int) -> np.ndarray:
        parts = [
            np.broadcast_to(index, width)
            if isinstance(leaf, Discrete)
            else np.broadcast_to(leaf.bounds[index], leaf.shape).ravel()
            for leaf, width in zip(leaves, widths)
        ]
        return np.concatenate([np.zeros(0, dtype), *(part.astype(dtype) for part in parts)])

    return Box(side(0), side(1), dtype=dtype)


def flatten(space: Space, value: PyTree) -> jax.Array:
    """A value as one vector, keeping any leading batch dimensions.

    Beside floats, integers become floats. Without x64, a bound above 2²⁴ is then refused.

    Args:
        space: Any pytree of `Box` and `Discrete`.
        value: One of the space, or a batch of them.

    >>> jw.spaces.flatten({"a": jw.Discrete(3), "b": jw.Box()}, {"b": 0.5, "a": 1}).tolist()
    [0.0, 1.0, 0.0, 0.5]
    """
    _, dtype = _layout(space)
    parts: list[jax.Array] = []
    for path, leaf, part in pair_up(space, value):
        x = to_device(path, leaf, part)
        if isinstance(leaf, Box) and leaf.is_discrete and not isinstance(part, jax.Array):
            require_exact(label(path), part, dtype)
        lead = parts[0].shape[:-1] if parts else x.shape[: max(x.ndim - leaf.ndim, 0)]
        if x.shape != lead + leaf.shape:
            raise ValueError(f"{label(path)}: expected shape {lead + leaf.shape}, got {x.shape}")
        x = x.reshape(*lead, leaf.size)
        if isinstance(leaf, Discrete):
            element, category = _one_hot_layout(leaf)
            x = x if leaf.size == 1 else x[..., element]
            x = x == (leaf.low.ravel()[element] + category).astype(leaf.dtype)[(None,) * len(lead)]
        parts.append(x.astype(dtype))
    return jnp.concatenate(parts, axis=-1) if parts else jnp.zeros(0, dtype)


def unflatten(space: Space, vector: ArrayLike) -> PyTree:
    """Undo `flatten`. A `Discrete` takes its largest entry, so scores work too.

    Args:
        space: Any pytree of `Box` and `Discrete`.
        vector: What `flatten` made, with any leading dimensions.

    >>> int(jw.spaces.unflatten({"a": jw.Discrete(3)}, [0.1, 0.7, 0.2])["a"])
    1
    """
    vector = jnp.asarray(vector)
    leaves, structure = jax.tree.flatten(space)
    widths, _ = _layout(space)
    if vector.shape[-1:] != (sum(widths),):
        raise ValueError(f"expected a last axis of {sum(widths)}, got shape {vector.shape}")
    values = []
    for leaf, part in zip(leaves, jnp.split(vector, np.cumsum(widths)[:-1], axis=-1)):
        if isinstance(leaf, Discrete):
            counts = np.reshape(leaf.n, (-1, 1))
            # Short rows repeat their last score, which can then never come first.
            table = np.minimum(np.arange(counts.max(initial=1)), counts - 1)
            best = jnp.argmax(part[..., table + np.cumsum(counts)[:, None] - counts], axis=-1)
            part = best.astype(leaf.dtype) + leaf.low.ravel()[(None,) * (best.ndim - 1)]
        values.append(round_to(leaf, part.reshape(vector.shape[:-1] + leaf.shape)))
    return jax.tree.unflatten(structure, values)


def _one_hot_layout(leaf: Discrete) -> tuple[np.ndarray, np.ndarray]:
    """For each position in the one-hot vector, its element and its category."""
    counts = np.ravel(leaf.n)
    element = np.repeat(np.arange(leaf.size), counts)
    return element, np.arange(element.size) - (np.cumsum(counts) - counts)[element]
