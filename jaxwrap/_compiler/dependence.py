"""Which inputs of a function each of its outputs comes from."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Literal, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr


class Traced:
    """A function of one pytree, traced once, to be asked about and then called."""

    def __init__(self, fn: Callable[[Any], Any], inputs: Any):
        self._traced, self.output_types = jax.make_jaxpr(lambda x: fn(x), return_shape=True)(inputs)
        self._inputs, self._outputs = map(jax.tree.structure, (inputs, self.output_types))

    def __call__(self, inputs: Any) -> Any:
        results = jaxpr_as_fun(self._traced)(*jax.tree.leaves(inputs))
        return jax.tree.unflatten(self._outputs, results)

    def reads(self, choose: Callable[[Any], Any]) -> Any:
        """For each input, whether the part `choose(outputs)` depends on it."""
        positions = range(len(self._traced.out_avals))
        chosen = set(jax.tree.leaves(choose(jax.tree.unflatten(self._outputs, positions))))
        _, used = dce_jaxpr(self._traced.jaxpr, [position in chosen for position in positions])
        return jax.tree.unflatten(self._inputs, used)

    def forwarded(self, labels: Any, computed: Any) -> Any:
        """For each output, the label of the input that it is, or else `computed`."""
        jaxpr = self._traced.jaxpr
        known = dict(zip(jaxpr.invars, jax.tree.leaves(labels), strict=True))
        found = [
            computed if isinstance(atom, Literal) else known.get(atom, computed)
            for atom in jaxpr.outvars
        ]
        return jax.tree.unflatten(self._outputs, found)
