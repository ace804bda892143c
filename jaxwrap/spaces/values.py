"""Values against spaces: do they fit, and which space do they suggest."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.spaces.bounds import dtype_bounds, is_float, summary
from jaxwrap.spaces.leaves import Box, Leaf, Space, as_shape
from jaxwrap.spaces.rounding import saturate
from jaxwrap.tree import PyTree, path_name


def children(node: Any) -> dict[str, Any] | None:
    """A container's children by name, or None for a leaf."""
    if node is None:
        return {}
    found = jax.tree.leaves_with_path(node, is_leaf=lambda child: child is not node)
    if found and not found[0][0]:
        return None
    return {path_name(path): child for path, child in found}


def pair_up(space: Space, value: Any, path: str = "") -> Iterator[tuple[str, Leaf, Any]]:
    """Each leaf of a space with its path and its part of `value`.

    Containers match by the names of their children, so a dict can stand for an OrderedDict
    and a list for a tuple. The order is the space's.
    """
    expected = children(space)
    if expected is None:
        yield path, space, value
        return
    found = children(value)
    if found is None or set(found) != set(expected):
        got = "a single value" if found is None else list(found)
        missing = [f"{path}/{name}".lstrip("/") for name in expected if name not in (found or {})]
        remedy = f"; add {missing}" if missing else ""
        raise ValueError(f"{label(path)}: expected the fields {list(expected)}, got {got}{remedy}")
    for name, child in expected.items():
        yield from pair_up(child, found[name], f"{path}/{name}" if path else name)


def label(path: str) -> str:
    return repr(path) if path else "the value"


def _as_array(path: str, value: Any) -> Any:
    """A JAX array if anything in `value` is traced, else a NumPy array."""
    traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(value))
    try:
        array = jnp.asarray(value) if traced else np.asarray(value)
        if is_float(array.dtype) or array.dtype.kind in "iub":
            return array
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{label(path)}: expected an array of numbers, got {type(value).__name__}")


def to_device(path: str, leaf: Leaf, value: Any) -> jax.Array:
    """A leaf's value as a JAX array. Integers take the leaf's dtype, and never wrap round.

    One that does not fit is refused if it is on the host, and otherwise saturates.
    """
    array = value if isinstance(value, jax.Array) else _as_array(path, value)
    if array.dtype.kind not in "iu":
        return jnp.asarray(array)
    if isinstance(array, jax.Array):
        return saturate(array, leaf.dtype)
    least, most = dtype_bounds(leaf.dtype)
    if array.dtype != leaf.dtype and array.size:
        for end in int(array.min()), int(array.max()):
            if not least <= end <= most:
                raise ValueError(
                    f"{label(path)}: {end} does not fit {leaf.dtype}, which runs from {least} to "
                    f"{most}; give a value of {leaf}, or declare a wider dtype (64 bits need x64)"
                )
    return jnp.asarray(array.astype(leaf.dtype))


def coerce(
    space: Space, value: PyTree, batch_shape: tuple[int, ...] = (), path: str = ""
) -> PyTree:
    """`value` as JAX arrays in the space's containers and dtypes. It never broadcasts."""
    arrays = []
    for name, leaf, part in pair_up(space, value, path):
        array, shape = _as_array(name, part), batch_shape + leaf.shape
        if array.shape != shape:
            each = f" (shape {leaf.shape} for each of {batch_shape[0]} envs)" if batch_shape else ""
            raise ValueError(
                f"{label(name)}: expected shape {shape}{each}, got {array.shape}; "
                "nothing is broadcast, so reshape it"
            )
        if leaf.is_discrete and is_float(array.dtype):
            raise ValueError(
                f"{label(name)}: expected {leaf.dtype} for {leaf}, got {array.dtype}; "
                f"round it and cast it with .astype('{leaf.dtype}')"
            )
        is_integer = array.dtype.kind in "iu"
        arrays.append(to_device(name, leaf, array if is_integer else array.astype(leaf.dtype)))
    return jax.tree.unflatten(jax.tree.structure(space), arrays)


def within(leaf: Leaf, array: Any) -> Any:
    """Which elements lie inside the bounds. The array may have leading dimensions."""
    low, high = (np.reshape(b, (1,) * (array.ndim - b.ndim) + b.shape) for b in leaf.bounds)
    return (array >= low) & (array <= high)


def _inside(path: str, leaf: Leaf, value: Any) -> Any:
    """`within`, after raising for a wrong shape or dtype."""
    array = _as_array(path, value)
    untyped = all(getattr(x, "weak_type", not hasattr(x, "dtype")) for x in jax.tree.leaves(value))
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if array.shape != leaf.shape:
        raise ValueError(f"{label(path)}: expected shape {leaf.shape}, got {array.shape}")
    if dtype != leaf.dtype and not untyped:
        raise ValueError(f"{label(path)}: expected dtype {leaf.dtype}, got {dtype}")
    with np.errstate(all="ignore"):
        cast = array.astype(leaf.dtype)
    if leaf.is_continuous:
        return within(leaf, cast)
    unchanged = (cast.astype(array.dtype) == array) & ((cast < 0) == (array < 0))
    return within(leaf, cast) & unchanged


def contains(space: Space, value: PyTree) -> jax.Array:
    """Whether a value has the space's structure, shapes and dtypes, and is in bounds. Jittable.

    Args:
        space: Any pytree of `Box` and `Discrete`.
        value: What to test. NaN is outside every space.

    >>> bool(jw.spaces.contains({"x": jw.Box(0, 1)}, {"x": 0.5}))
    True
    """
    try:
        inside = [_inside(*pair).all() for pair in pair_up(space, value)]
    except ValueError:
        inside = [False]
    return jnp.all(jnp.asarray(inside, bool))


def validate(space: Space, value: PyTree) -> None:
    """Raise a `ValueError` that names each field that the space does not contain.

    Args:
        space: Any pytree of `Box` and `Discrete`.
        value: What to test.

    >>> jw.spaces.validate({"x": jw.Box(0, 1)}, {"x": 2.0})
    Traceback (most recent call last):
    ValueError: 'x': expected values in Box(0, 1, (), float32), got 2
    """
    problems = []
    for path, leaf, part in pair_up(space, value):
        try:
            if not (inside := _inside(path, leaf, part)).all():
                got = summary(np.asarray(part)[~np.asarray(inside)])
                problems.append(f"{label(path)}: expected values in {leaf}, got {got}")
        except ValueError as error:
            problems.append(str(error))
    if problems:
        raise ValueError("\n".join(problems))


def infer(value: PyTree) -> Space:
    """The widest space with an example's containers, shapes and dtypes.

    Args:
        value: A pytree of arrays or numbers.

    >>> jw.spaces.infer({"lives": 3, "q": np.zeros(2, "float32")})["q"]
    Box(-inf, inf, (2,), float32)
    """

    def leaf_of(x: Any) -> Box:
        x = x if hasattr(x, "dtype") else np.asarray(x)
        return Box(shape=x.shape, dtype=x.dtype)

    return jax.tree.map(leaf_of, value)


def batch(space: Space, *dims: int) -> Space:
    """The space with outer dimensions added.

    Args:
        space: Any pytree of `Box` and `Discrete`.
        *dims: Their sizes, outermost first.

    >>> jw.spaces.batch(jw.Box(0, 1, (3,)), 128, 16)
    Box(0, 1, (128, 16, 3), float32)
    """
    return jax.tree.map(lambda leaf: leaf.replace(shape=as_shape(dims) + leaf.shape), space)


def placeholder(space: Space) -> PyTree:
    """The contained value that is nearest to zero.

    Args:
        space: Any pytree of `Box` and `Discrete`.

    >>> jw.spaces.placeholder(jw.Box([3, -5], [4, -2])).tolist()
    [3.0, -2.0]
    """

    def nearest(leaf: Leaf) -> jax.Array:
        value = np.clip(np.zeros((), leaf.dtype), *leaf.bounds).astype(leaf.dtype)
        return jnp.broadcast_to(value, leaf.shape)

    return jax.tree.map(nearest, space)
