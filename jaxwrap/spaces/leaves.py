"""The two leaves of a space. Any pytree of them is a space."""

import math
import operator
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from jaxwrap.spaces.bounds import cast_bound, compact, dtype_bounds, is_float, summary

Space = Any
"""A pytree whose leaves are `Box` or `Discrete`."""

Shape = int | Sequence[int]


def as_shape(shape: Any) -> tuple[int, ...]:
    dims = np.atleast_1d(shape)
    if dims.size and (dims.ndim > 1 or dims.dtype.kind not in "iu" or dims.min() < 0):
        raise ValueError(f"a shape is a tuple of whole numbers, none negative; got {shape!r}")
    return tuple(map(operator.index, dims))


class Leaf:
    """What `Box` and `Discrete` share: a shape, a dtype and inclusive bounds.

    `bounds` is `(low, high)` with every constant axis shrunk to length one, which is the
    form to compute with; `low` and `high` are views of it in the full shape.

    Leaves are immutable, hashable and equal by value, `name` aside.

    Args:
        low: The least value, or `None`.
        high: The greatest value, or `None`.
        shape: That of a value.
        dtype: That of a value.
        name: A label.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    bounds: tuple[np.ndarray, np.ndarray]
    name: str | None
    _identity: tuple

    def __init__(
        self,
        low: ArrayLike | None,
        high: ArrayLike | None,
        shape: Shape | None,
        dtype: DTypeLike,
        name: str | None,
    ):
        asked = jnp.dtype(dtype)
        dtype = np.dtype(jax.dtypes.canonicalize_dtype(asked))
        given = [() if bound is None else np.shape(bound) for bound in (low, high)]
        try:
            dims = np.broadcast_shapes(*given, () if shape is None else as_shape(shape))
        except ValueError:
            dims = None
        if dims is None or (shape is not None and dims != as_shape(shape)):
            wanted = "each other" if shape is None else as_shape(shape)
            raise ValueError(f"bounds of shapes {given[0]} and {given[1]} do not fit {wanted}")
        low, high = bounds = tuple(
            compact(np.broadcast_to(cast_bound(bound, side, asked, dtype), dims))
            for side, bound in (("low", low), ("high", high))
        )
        if np.any(low > high):
            raise ValueError(f"low {summary(low)} is above high {summary(high)}; swap them")
        low.flags.writeable = high.flags.writeable = False
        identity = (type(self), dims, dtype, low.shape, low.tobytes(), high.shape, high.tobytes())
        vars(self).update(shape=dims, dtype=dtype, bounds=bounds, name=name, _identity=identity)

    @property
    def low(self) -> np.ndarray:
        """The least values, as a NumPy view in the full shape."""
        return np.broadcast_to(self.bounds[0], self.shape)

    @property
    def high(self) -> np.ndarray:
        """The greatest values, as a NumPy view in the full shape."""
        return np.broadcast_to(self.bounds[1], self.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def is_continuous(self) -> bool:
        """Whether it holds floats."""
        return is_float(self.dtype)

    @property
    def is_discrete(self) -> bool:
        """Whether it holds integers or bools."""
        return not self.is_continuous

    @property
    def is_bounded(self) -> bool:
        """Whether every bound is finite."""
        return all(np.isfinite(bound).all() for bound in self.bounds)

    @property
    def num_values(self) -> Any:
        """How many values each element can take: an int for a scalar, `None` for floats."""
        if self.is_continuous:
            return None
        low, high = (bound.astype(object) for bound in self.bounds)
        counts = np.array(np.asarray(high - low + 1).tolist())
        return np.broadcast_to(counts, self.shape) if self.shape else int(counts)

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed. `None` keeps a shape or dtype.

        Args:
            **changes: Arguments of `Box` or `Discrete`.
        """
        changes = {k: v for k, v in changes.items() if v is not None or k not in ("shape", "dtype")}
        return type(self)(**self.arguments() | changes)

    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments for an equal leaf."""
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Leaf) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"spaces are immutable; use .replace({name}=...)")

    def __reduce__(self) -> tuple:
        return type(self), tuple(self.arguments().values())


def _name_text(leaf: Leaf) -> str:
    return "" if leaf.name is None else f", name={leaf.name!r}"


def _without_leading_ones(array: np.ndarray) -> np.ndarray:
    while array.shape[:1] == (1,):
        array = array[0, ...]
    return array


class Box(Leaf):
    """Floats, integers or bools between inclusive bounds.

    A float side at `finfo.max` counts as open, and is stored as infinity.

    Args:
        low: A number or an array; `None` for the dtype's least.
        high: A number or an array; `None` for the dtype's greatest.
        shape: By default that of the bounds.
        dtype: A 64-bit one narrows unless JAX's x64 mode is on.
        name: A label, which equality ignores.

    >>> jw.Box(-1, [1, 2])
    Box(-1, [1, 2], (2,), float32)
    >>> jw.Box(shape=(84, 84), dtype="uint8")
    Box(0, 255, (84, 84), uint8)
    """

    def __init__(
        self,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        shape: Shape | None = None,
        dtype: DTypeLike = np.float32,
        name: str | None = None,
    ):
        super().__init__(low, high, shape, dtype, name)

    def arguments(self) -> dict[str, Any]:
        low, high = map(_without_leading_ones, self.bounds)
        return {
            "low": low,
            "high": high,
            "shape": self.shape,
            "dtype": self.dtype,
            "name": self.name,
        }

    def __repr__(self) -> str:
        low, high = map(summary, self.bounds)
        return f"Box({low}, {high}, {self.shape}, {self.dtype}{_name_text(self)})"


class Discrete(Leaf):
    """One of `n` categories, numbered from `start`. An array `n` is a multi-discrete.

    Args:
        n: The number of categories, or one for each element.
        shape: By default that of `n` and `start`.
        dtype: An integer dtype.
        start: The first category.
        name: A label, which equality ignores.

    >>> jw.Discrete([2, 5]).high.tolist()
    [1, 4]
    """

    def __init__(
        self,
        n: ArrayLike,
        shape: Shape | None = None,
        dtype: DTypeLike = np.int32,
        start: ArrayLike = 0,
        name: str | None = None,
    ):
        if not jnp.issubdtype(dtype, jnp.integer):
            raise ValueError(f"Discrete needs an integer dtype, not {jnp.dtype(dtype)}; use Box")
        counts, first = np.asarray(n), np.asarray(start)
        if not {counts.dtype.kind, first.dtype.kind} <= {"i", "u"} or np.any(counts < 1):
            raise ValueError(f"Discrete needs whole n >= 1 and start, got n={n!r}, start={start!r}")
        last = first.astype(np.int64) + counts.astype(np.int64) - 1
        super().__init__(first, last, shape, dtype, name)

    @property
    def n(self) -> Any:
        """The number of categories: an int for a scalar, else an array of the full shape."""
        return self.num_values

    @property
    def start(self) -> Any:
        """The first category: an int for a scalar, else an array of the full shape."""
        return self.low if self.shape else int(self.low)

    def arguments(self) -> dict[str, Any]:
        low, high = (bound.astype(np.int64) for bound in self.bounds)
        n, start = (_without_leading_ones(compact(np.asarray(x))) for x in (high - low + 1, low))
        return {"n": n, "shape": self.shape, "dtype": self.dtype, "start": start, "name": self.name}

    def __repr__(self) -> str:
        arguments = self.arguments()
        parts = [summary(arguments["n"])]
        if self.shape:
            parts.append(str(self.shape))
        if self.dtype != np.int32:
            parts.append(f"dtype={self.dtype}")
        if np.any(arguments["start"]):
            parts.append(f"start={summary(arguments['start'])}")
        return f"Discrete({', '.join(parts)}{_name_text(self)})"


FLAG = Box(dtype=bool)


def reshaped(leaf: Leaf, low: ArrayLike, high: ArrayLike, shape: Shape) -> Leaf:
    """A leaf of the same kind and dtype, with other bounds and another shape."""
    if isinstance(leaf, Discrete):
        low, high = np.asarray(low, np.int64), np.asarray(high, np.int64)
        return leaf.replace(n=high - low + 1, start=low, shape=shape)
    return leaf.replace(low=low, high=high, shape=shape)


def is_whole_range(leaf: Leaf) -> bool:
    """Whether no value of the leaf's integer dtype lies outside it."""
    return leaf.is_discrete and all(
        np.all(bound == edge) for bound, edge in zip(leaf.bounds, dtype_bounds(leaf.dtype))
    )
