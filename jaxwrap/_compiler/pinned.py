"""A user's function, held to the values that it read when its pipeline was built."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr

from jaxwrap._compiler import hints
from jaxwrap._compiler.constants import unshare
from jaxwrap._compiler.structure import structure
from jaxwrap._compiler.tracing import enclosing_traces


class ValuesChanged(ValueError):
    def __init__(self, name: str):
        super().__init__(
            f"{name} no longer computes what it did when this pipeline was built, and this call "
            "has to trace it again. Build the pipeline again after changing a value that it "
            "reads, give each pipeline its own copy of a config, and draw only from the key"
        )


_SETTINGS: list[Any] = [jax.enable_x64, jax.threefry_partitionable, jax.default_matmul_precision]


class _Surroundings(NamedTuple):
    """What a trace takes from the `with` blocks around it."""

    mesh: jax.sharding.AbstractMesh
    settings: tuple

    @classmethod
    def now(cls) -> Self:
        return cls(jax.sharding.get_abstract_mesh(), tuple(each.value for each in _SETTINGS))

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        with contextlib.ExitStack() as context:
            for setting, value in zip(_SETTINGS, self.settings):
                context.enter_context(setting(value))
            context.enter_context(jax.sharding.use_abstract_mesh(self.mesh))
            yield


class Rebuildable:
    """Something that was built from a user's code, and the check that it would be built alike."""

    def __init__(self, name: str, structure: Callable[[], Hashable], again: Callable[[], Hashable]):
        self._name, self._structure, self._again = name, functools.cache(structure), again
        # What was built inside a trace holds that trace's values, which cannot be compared.
        self._can_tell = type(enclosing_traces()[0]).__name__ == "EvalTrace"
        self._surroundings = _Surroundings.now()

    def require_unchanged(self) -> None:
        with jax.core.eval_context(), self._surroundings.restored():
            if self._can_tell and self._again() != self._structure():
                raise ValuesChanged(self._name)


class _Signature(NamedTuple):
    """All that a trace depends on, apart from what the function reads by itself."""

    containers: Any
    types: tuple
    surroundings: _Surroundings


class Pinned:
    """`fn`, traced once for each signature. Call it while building, then `seal` it.

    After that a new signature needs a new trace, which could read a config or a global that has
    changed since. So it is made only if the sealed signature still traces as it did.
    """

    def __init__(self, fn: Callable[..., Any], name: str):
        self._fn, self._name = fn, name
        self._traces: dict[_Signature, tuple[ClosedJaxpr, Any]] = {}
        self._sealed: _Signature | None = None
        self._jitted = jax.jit(self._replay)

    def __call__(self, *args: Any) -> Any:
        return self._jitted(*args)

    def __deepcopy__(self, memo: dict) -> "Pinned":
        return self  # traces cannot be copied

    def seal(self) -> None:
        self._sealed = next(reversed(self._traces))

    def structure(self) -> Hashable:
        """What the function computed when it was sealed."""
        assert self._sealed
        return structure(self._traces[self._sealed][0])

    def require_unchanged(self) -> None:
        sealed = self._sealed
        if sealed is None:
            return
        inputs = [
            jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type, sharding=x.sharding)
            for x in sealed.types
        ]
        with sealed.surroundings.restored():
            traced, _ = self._trace(jax.tree.unflatten(sealed.containers, inputs))
        if structure(traced) != self.structure():
            raise ValuesChanged(self._name)

    def _replay(self, *args: Any) -> Any:
        leaves, containers = jax.tree.flatten(args)
        signature = _Signature(containers, tuple(map(jax.typeof, leaves)), _Surroundings.now())
        if signature not in self._traces:
            self.require_unchanged()
            self._traces[signature] = self._trace(args)
        traced, outputs = self._traces[signature]
        return jax.tree.unflatten(outputs, hints.evaluate(traced, leaves))

    def _trace(self, args: tuple) -> tuple[ClosedJaxpr, Any]:
        # A new function each time, or JAX would answer from its cache.
        traced, shapes = jax.make_jaxpr(lambda *args: self._fn(*args), return_shape=True)(*args)
        unshare(traced)
        return traced.replace(consts=list(map(_own_copy, traced.consts))), jax.tree.structure(
            shapes
        )


def _own_copy(constant: Any) -> Any:
    """A NumPy array can be written to later, so it is copied."""
    if isinstance(constant, jax.Array | jax.Ref):
        return constant
    with jax.core.eval_context():
        return jax.numpy.array(np.array(constant))
