"""Environments by name."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from jaxwrap.core.env import Params
from jaxwrap.envs.arm import ArmParams, PlanarArm
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.pipeline.registry import builtin_with
from jaxwrap.suites import (
    ale,
    brax,
    craftax,
    gymnax,
    jaxmarl,
    jumanji,
    navix,
    pgx,
    playground,
    xminigrid,
)
from jaxwrap.suites.common import require_known, with_changes
from jaxwrap.suites.simulators import envpool, gymnasium

SUITES: dict[str, Callable[..., Pipeline]] = {
    "ale": ale.make,
    "brax": brax.make,
    "craftax": craftax.make,
    "envpool": envpool.make,
    "gymnasium": gymnasium.make,
    "gymnax": gymnax.make,
    "jaxmarl": jaxmarl.make,
    "jumanji": jumanji.make,
    "navix": navix.make,
    "pgx": pgx.make,
    "playground": playground.make,
    "xminigrid": xminigrid.make,
}
SIMULATORS = ("ale", "envpool", "gymnasium")
"""The suites that take `num_envs`."""


def _params_as_changes(arguments: dict[str, Any]) -> dict[str, Any]:
    """A params object is saved as the dict of changes that `make` also takes."""
    params = arguments["params"]
    if not dataclasses.is_dataclass(params):
        return arguments
    others = {name: value for name, value in arguments.items() if name != "params"}
    usual = type(make(**others).default_params)
    if type(params) is not usual:
        raise ValueError(
            f"cannot save the {type(params).__name__} given as params, since it would come back "
            f"as the suite's own {usual.__name__}; give a dict of changes, or build the env in a "
            "function with @jw.register"
        )
    changes = {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}
    return arguments | {"params": changes}


@builtin_with(incidental=("params",), saved_as=_params_as_changes)
@jax.core.eval_context()  # suites compute their spaces with JAX, which a caller's jit would trace
def make(name: str, params: Params = None, **kwargs: Any) -> Pipeline:
    """An env by name: `"PlanarArm"`, a gymnax name, or `"suite/name"`. It does not reset itself.

    The exceptions are simulators outside JAX: `"gymnasium/<id>"`, `"envpool/<id>"`, and
    `"ale/<game>"` with `num_envs=`. Each is a batch of `num_envs` that does.

    Args:
        name: The env's name.
        params: Replaces the default params, or as a dict changes some.
        kwargs: Options for the suite.

    >>> jw.make("Pendulum-v1", params={"max_torque": 5.0}).spec.action
    Box(-5, 5, (1,), float32)
    """
    if not isinstance(name, str):
        raise TypeError("needs a name; for an env object use an adapter, such as jw.from_gymnax")
    suite, slash, rest = name.partition("/")
    if slash:
        require_known(suite, SUITES)
    else:
        try:
            require_known(name, ["PlanarArm", *gymnax.names()])
        except ValueError as error:
            raise ValueError(f"{error} For another suite, write as in 'gymnasium/{name}'") from None
        suite, rest = "gymnax", name
    if "num_envs" in kwargs and suite not in SIMULATORS:
        raise TypeError(
            f"num_envs is for the simulators {SIMULATORS}; "
            "batch any other env with jw.pipe(env, jw.vectorize(num_envs))"
        )
    if name == "PlanarArm":
        return pipe(PlanarArm(params=with_changes(ArmParams(), params), **kwargs))
    return SUITES[suite](rest, params, **kwargs)
