"""Environments by name."""

import dataclasses
import importlib
from typing import Any

import jax

from jaxwrap.core.env import Params
from jaxwrap.envs.arm import ArmParams, PlanarArm
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.pipeline.registry import builtin_with
from jaxwrap.suites import gymnax
from jaxwrap.suites.common import require_known, with_changes

# Each is a module here with `make(name, params, **kwargs)`.
SUITES = (
    *("ale", "brax", "craftax", "gymnax", "jaxmarl"),
    *("jumanji", "navix", "pgx", "playground", "xminigrid"),
)


def _params_as_changes(arguments: dict[str, Any]) -> dict[str, Any]:
    """A params object is saved as the dict of changes that `make` also takes."""
    params = arguments["params"]
    if dataclasses.is_dataclass(params):
        params = {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}
    return arguments | {"params": params}


@builtin_with(incidental=("params",), saved_as=_params_as_changes)
@jax.core.eval_context()  # suites compute their spaces with JAX, which a caller's jit would trace
def make(name: str, params: Params = None, **kwargs: Any) -> Pipeline:
    """An env by name: `"PlanarArm"`, a gymnax name, or `"suite/name"`. It does not reset itself.

    `params` replaces the default params, or as a dict changes some. `kwargs` go to the suite.

    >>> jw.make("Pendulum-v1", params={"max_torque": 5.0}).spec.action
    Box(-5, 5, (1,), float32)
    """
    if not isinstance(name, str):
        raise TypeError("needs a name; for an env object use an adapter, such as jw.from_gymnax")
    if name == "PlanarArm":
        return pipe(PlanarArm(params=with_changes(ArmParams(), params), **kwargs))
    suite, slash, rest = name.partition("/")
    if not slash:
        require_known(name, ["PlanarArm", *gymnax.names()])
        return gymnax.make(name, params, **kwargs)
    require_known(suite, SUITES)
    return importlib.import_module(f"jaxwrap.suites.{suite}").make(rest, params, **kwargs)
