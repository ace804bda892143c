"""Refusing a physics model, or a change to one, that would have no effect."""

import functools
from collections.abc import Collection
from typing import Any, NamedTuple

import jax

from jaxwrap._compiler.dependence import Traced
from jaxwrap._compiler.tracing import abstract_key
from jaxwrap.core.env import Params
from jaxwrap.core.model import fields_of
from jaxwrap.suites.physics import with_model

_BRAX_NAMES = {
    "body_mass": "link.inertia.mass",
    "body_inertia": "link.inertia.i",
    "dof_damping": "dof.damping",
    "dof_armature": "dof.armature",
    "actuator_gear": "actuator.gear",
    "actuator_gainprm": "actuator.gain",
    "opt.gravity": "gravity",
}
_TWINS = _BRAX_NAMES | {brax: mujoco for mujoco, brax in _BRAX_NAMES.items()}
"""A Brax model has these twice, and each backend reads one of the two."""

_FEW = 4
"""So many arrays of the old model may be ones that the env set aside, such as its first pose."""


class _Reads(NamedTuple):
    given: set[str]
    """The fields that a method reads of the model that it is given."""
    old: set[str]
    """Those that it reads of the model that the env was built with."""


class ModelUse:
    """What an env reads of a model that takes the place of its `attribute`, found on first use."""

    def __init__(self, env: Any, attribute: str):
        self.env, self.attribute = env, attribute

    def require_reached(self) -> None:
        """Refuse an env that would go on with its old model."""
        if not self._reads["step"].given:
            raise self._out_of_reach("step")
        for method, reads in self._reads.items():
            if len(reads.old) > max(len(reads.given), _FEW):
                raise self._out_of_reach(method)

    def __call__(self, changed: Collection[str]) -> None:
        """Refuse changes that nothing reads, or that were meant for another backend."""
        self.require_reached()
        read = self._reads["reset"].given | self._reads["step"].given
        for name in changed:
            twin = _TWINS.get(name)
            if name not in read and twin in read and twin not in changed:
                raise ValueError(f"this env's backend does not read {name!r}; change {twin!r}")
        if changed and read.isdisjoint(changed):
            raise ValueError(
                f"this env never reads the model's {sorted(changed)}, so the change would have no "
                f"effect; it reads {', '.join(sorted(read))}"
            )

    def _out_of_reach(self, method: str) -> ValueError:
        return ValueError(
            f"{type(self.env).__name__}.{method} does not use the model that it is given as "
            f"params. It must reach it as self.{self.attribute}, and not through a closure, a "
            "jax.jit that __init__ made, or another env that it holds"
        )

    @functools.cached_property
    def _reads(self) -> dict[str, _Reads]:
        own = vars(self.env.unwrapped)[self.attribute]
        fields = fields_of(own)

        def traced(method: str, *args: Any) -> Traced:
            def run(inputs: tuple) -> Any:
                model, args = inputs
                return getattr(with_model(self.env, self.attribute, model), method)(*args)

            return Traced(run, (own, args))

        def reads(method: Traced) -> _Reads:
            model: Params = method.reads(lambda outputs: outputs)[0]
            held = set(map(id, method.constants()))
            return _Reads(
                {name for name, is_read in zip(fields, jax.tree.leaves(model)) if is_read},
                {name for name, x in fields.items() if id(x) in held},
            )

        reset = traced("reset", abstract_key())
        action = jax.ShapeDtypeStruct((self.env.action_size,), jax.dtypes.canonicalize_dtype(float))
        return {"reset": reads(reset), "step": reads(traced("step", reset.output_types, action))}
