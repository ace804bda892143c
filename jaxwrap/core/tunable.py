"""Options whose values live in a pipeline's state."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import chex
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxwrap.core.errors import blame


@dataclasses.dataclass(frozen=True, eq=False)
class Tunable:
    """What `tunable` returns."""

    name: str
    default: np.ndarray
    low: np.ndarray | None
    high: np.ndarray | None
    limits: tuple[float, float] = (-np.inf, np.inf)
    """What the options that it stands for can be at all."""

    def arguments(self) -> dict[str, Any]:
        numbers = {"default": self.default, "low": self.low, "high": self.high}
        return {"name": self.name} | {k: x.tolist() for k, x in numbers.items() if x is not None}

    def limited(self, least: float = -np.inf, most: float = np.inf) -> "Tunable":
        limits = max(least, self.limits[0]), min(most, self.limits[1])
        return dataclasses.replace(self, limits=limits)

    def contains(self, value: chex.Array) -> chex.Array:
        """Which elements are in range. NaN is not."""
        inside = (value >= self.limits[0]) & (value <= self.limits[1])
        with jax.numpy_rank_promotion("allow"):
            if self.low is not None:
                inside = inside & (value >= self.low.astype(value.dtype))
            return (
                inside if self.high is None else inside & (value <= self.high.astype(value.dtype))
            )

    def fitted(self, value: ArrayLike, lead: tuple[int, ...] = ()) -> chex.Array:
        """A value in the default's shape and dtype, refused if it is known to be out of range."""
        is_traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(value))
        array: Any = jnp.asarray(value) if is_traced else _numbers("its value", value)
        shape, dtype = self.default.shape, jax.dtypes.canonicalize_dtype(self.default.dtype)
        if array.shape not in ((), shape, lead + shape):
            raise ValueError(
                f"{self} takes a value of shape {shape}, got {array.shape}; "
                "to sweep it, vmap over the function that resets and runs the env"
            )
        is_fraction = array.dtype.kind == "f" and (is_traced or np.any(array % 1))
        if dtype.kind != "f" and is_fraction:
            raise ValueError(f"{self} holds whole numbers; cast the value, or give a float default")
        if not is_traced:
            with np.errstate(over="ignore", invalid="ignore"):
                cast = array.astype(dtype)
            if not np.all(self.contains(cast) & ((cast == array) | (dtype.kind == "f"))):
                raise ValueError(
                    f"{array.tolist()} is outside the range of {self}{self._limits_text()}"
                )
        broadcast = jnp.broadcast_to if is_traced else np.broadcast_to
        return broadcast(array.astype(dtype), lead + shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tunable) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        def text(x: np.ndarray) -> str:
            return str(x.tolist()) if x.size <= 8 else f"<{list(x.shape)}>"

        ends = [
            f"{k}={text(x)}" for k, x in (("low", self.low), ("high", self.high)) if x is not None
        ]
        return f"tunable({', '.join([repr(self.name), text(self.default), *ends])})"

    def _limits_text(self) -> str:
        least, most = self.limits
        return "" if least == -most == -np.inf else f", whose option runs from {least} to {most}"

    def _identity(self) -> tuple:
        arrays = self.default, self.low, self.high
        return self.name, *(x if x is None else (x.dtype, x.shape, x.tobytes()) for x in arrays)

    def _misused(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            f"{self} is no number. Pass it as an argument to a built-in stage, or to a function "
            "with @jw.register that returns a stage; inside that it is a traced array"
        )

    __array__ = __float__ = __index__ = __neg__ = __lt__ = __le__ = __gt__ = __ge__ = _misused
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _misused
    __truediv__ = __rtruediv__ = __pow__ = __rpow__ = _misused


def tunable(
    name: str, default: ArrayLike, low: ArrayLike | None = None, high: ArrayLike | None = None
) -> Tunable:
    """A stage's option that can be swept with `vmap`, and changed with no new compilation.

    Args:
        name: What `reset(key, tuned={name: value})` and `tune(state, name=value)` call it.
        default: A number or an array. Its values have that shape, and are whole if it is.
        low: The least that it may be.
        high: The most. An option that moves a space's bounds needs both.

    >>> env = jw.pipe(jw.make("Pendulum-v1"), jw.add_noise(jw.tunable("noise", 0.1)))
    >>> start = lambda noise: env.reset(key, tuned={"noise": noise})[1].observation
    >>> jax.vmap(start)(jnp.array([0.0, 0.1, 1.0])).shape
    (3, 3)
    """
    with blame("tunable"):
        if not isinstance(name, str) or not name:
            raise ValueError(f"the name comes first, as in jw.tunable('noise', 0.1); got {name!r}")
        value = _numbers("default", default)
        ends = [None if x is None else _numbers(k, x) for k, x in (("low", low), ("high", high))]
        if any(x is not None and x.shape not in ((), value.shape) for x in ends):
            raise ValueError(f"low and high must be numbers, or have the shape {value.shape}")
        if any(x is not None and x.dtype.kind == "f" and np.any(x % 1 > 0) for x in ends):
            value = value.astype(float)
        result = Tunable(name, value, ends[0], ends[1])
        result.fitted(value)
    return result


def ranging(least: float, most: float = np.inf) -> Callable[[Tunable], Tunable]:
    """For a factory, to say what an option of its can be."""
    return lambda option: option.limited(least, most)


def fitted_values(tunables: Mapping[str, Tunable], tuned: Mapping | None) -> dict[str, chex.Array]:
    """A value for every tunable: the one in `tuned`, or else its default."""
    require_known(tunables, tuned := {} if tuned is None else tuned)
    return {name: each.fitted(tuned.get(name, each.default)) for name, each in tunables.items()}


def require_known(tunables: Mapping[str, Tunable], tuned: Mapping) -> None:
    if not isinstance(tuned, Mapping):
        raise TypeError(f"tuned is a dict from names to values, got {type(tuned).__name__}")
    for name in tuned.keys() - tunables.keys():
        raise ValueError(
            f"there is no tunable {name!r}, only {sorted(tunables)}; "
            f"give a stage jw.tunable({name!r}, default) in place of a number"
        )


def _numbers(what: str, value: Any) -> np.ndarray:
    if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(value)):
        raise ValueError(f"{what} cannot be traced; pass a traced value as reset(key, tuned=...)")
    array = np.array(value)
    if array.dtype.kind not in "iuf":
        raise ValueError(f"{what} must be a number or an array of numbers, got {value!r}")
    return array.astype(float if array.dtype.kind == "f" else int)
