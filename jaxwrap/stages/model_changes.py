"""What `randomize` keeps of a physics model: only the arrays that its function makes."""

import operator
from collections.abc import Callable
from typing import Any

import chex
import jax

from jaxwrap._compiler.dependence import Traced
from jaxwrap._compiler.tracing import abstract_key
from jaxwrap.core.env import Params
from jaxwrap.core.model import fields_of, fitted_model


class ModelChanges:
    """Which fields `draw(key, model)` makes, and where the others come from.

    This goes by where a value comes from and never by what it is, so that the state has one
    structure for any params and any tuned value.
    """

    def __init__(self, draw: Callable[[chex.PRNGKey, Params], Params], own: Params):
        self.own, fields = own, fields_of(own)
        self.closed_over: dict[str, Any] = {}

        def leaves(inputs: tuple) -> list:
            model, key = inputs
            drawn = fitted_model(own, draw(key, model))
            if not operator.eq(jax.tree.structure(drawn), jax.tree.structure(own)):
                raise ValueError(
                    "fn may change only the model's JAX arrays; set its other fields once, with "
                    "jw.make(name, params={path: value})"
                )
            self.closed_over = {k: x for k, x in fields_of(drawn).items() if x is fields[k]}
            return jax.tree.leaves(drawn)

        sources = Traced(leaves, (own, abstract_key())).sources
        self.made = [
            name
            for position, name in enumerate(fields)
            if sources[position] != position and name not in self.closed_over
        ]

    def of(self, drawn: Params) -> dict[str, jax.Array]:
        """The fields to store for an episode."""
        fields = fields_of(fitted_model(self.own, drawn))
        return {name: fields[name] for name in self.made}

    def applied(self, stored: dict[str, jax.Array], params: Params) -> Params:
        """The episode's model, whose other fields are those of this call's params."""
        model = self.own if params is None else fitted_model(self.own, params)
        fields = fields_of(model) | self.closed_over | stored
        return jax.tree.unflatten(jax.tree.structure(model), fields.values())
