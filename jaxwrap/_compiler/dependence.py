"""Which inputs of a function each of its outputs comes from."""

from collections.abc import Callable, Hashable
from typing import Any

import jax
from jax.extend.core import Literal, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from jaxwrap._compiler.structure import Constant, structure
from jaxwrap._compiler.tracing import equations, jaxpr_of, without_constants


class Traced:
    """A function of one pytree, traced once, to be asked about and then called."""

    def __init__(self, fn: Callable[[Any], Any], inputs: Any):
        self._traced, self.output_types = jax.make_jaxpr(lambda x: fn(x), return_shape=True)(inputs)
        self._inputs, self._outputs = map(jax.tree.structure, (inputs, self.output_types))
        self.sources = _sources(jaxpr_of(self._traced))
        """For each leaf of the outputs, the leaf of the inputs that it is, or `None`."""

    def __call__(self, inputs: Any) -> Any:
        results = jaxpr_as_fun(self._traced)(*jax.tree.leaves(inputs))
        return jax.tree.unflatten(self._outputs, results)

    def inputs_behind(self, outputs: list[bool]) -> list[bool]:
        """For each leaf of the inputs, whether any of the marked outputs depends on it."""
        return dce_jaxpr(jaxpr_of(self._traced), outputs)[1]

    def reads(self, choose: Callable[[Any], Any]) -> Any:
        """For each input, whether the part `choose(outputs)` depends on it."""
        positions = range(len(self.sources))
        chosen = set(jax.tree.leaves(choose(jax.tree.unflatten(self._outputs, positions))))
        used = self.inputs_behind([position in chosen for position in positions])
        return jax.tree.unflatten(self._inputs, used)

    def constants(self) -> list:
        """The arrays that it closes over, at any depth."""
        held = list(self._traced.consts)
        for equation, _ in equations(jaxpr_of(self._traced)):
            for value in jax.tree.leaves(equation.params):
                held += getattr(value, "consts", ())
        return held

    def forwarded(self, labels: Any, computed: Any) -> Any:
        """For each output, the label of the input that it is, or else `computed`."""
        own = jax.tree.leaves(labels)
        found = [computed if source is None else own[source] for source in self.sources]
        return jax.tree.unflatten(self._outputs, found)


def reads(fn: Callable[..., Any], **inputs: Any) -> set[str]:
    """The names of the inputs that `fn`'s result depends on."""
    flags = Traced(lambda inputs: fn(**inputs), inputs).reads(lambda outputs: outputs)
    return {name for name, flag in flags.items() if any(jax.tree.leaves(flag))}


def computation(fn: Callable[..., Any], *inputs: Any) -> Hashable:
    """Equal for functions whose results come from the same operations, dead code aside."""
    traced = jax.make_jaxpr(lambda *inputs: fn(*inputs))(*inputs)
    jaxpr, count = without_constants(traced), len(traced.consts)
    kept = [index >= count for index in range(len(jaxpr.invars))]
    jaxpr, used = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=kept)
    return structure(jaxpr), tuple(
        Constant(x) for x, is_used in zip(traced.consts, used) if is_used
    )


def _sources(jaxpr: Any) -> list[int | None]:
    known: dict[Any, int | None] = {variable: i for i, variable in enumerate(jaxpr.invars)}

    def source(variable: Any) -> int | None:
        return None if isinstance(variable, Literal) else known.get(variable)

    for equation in jaxpr.eqns:
        name, inputs, outputs = equation.primitive.name, equation.invars, equation.outvars
        if name == "jit":
            for output, index in zip(outputs, _sources(equation.params["jaxpr"])):
                known[output] = None if index is None else source(inputs[index])
        elif name in ("convert_element_type", "copy", "stop_gradient"):
            is_same = inputs[0].aval.dtype == outputs[0].aval.dtype
            known[outputs[0]] = source(inputs[0]) if is_same else None
    return list(map(source, jaxpr.outvars))
