"""A Brax or Playground env under another physics model, with the env itself left alone."""

import functools
import types
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxwrap.core.env import Params
from jaxwrap.core.model import fields_of, fitted_model
from jaxwrap.core.wrapper import shallow_copy
from jaxwrap.suites.common import require_known


def changed_model(own: Params, params: Params) -> Params:
    """`params`, which may also be `None`, or a dict of changes by dotted path."""
    if isinstance(params, Mapping):
        for path in params:
            require_known(path, _paths(own))
        params = own.tree_replace(params)
    return own if params is None else fitted_model(own, params)


def changed_fields(own: Params, model: Params) -> list[str]:
    """The paths of the arrays that are not the very ones of `own`."""
    usual = fields_of(own)
    return [name for name, x in fields_of(model).items() if x is not usual.get(name)]


def movable(model: Params) -> Params:
    """MJX ties its arrays to one device, and as params they could then not go to a mesh."""
    return jax.tree.map(_uncommitted, model)


def _uncommitted(x: Any) -> Any:
    if isinstance(x, jax.core.Tracer) or not (isinstance(x, jax.Array) and x.committed):
        return x
    with jax.core.eval_context():
        return jax.device_put(np.array(x))


def _paths(node: Any, prefix: str = "") -> list[str]:
    names = getattr(node, "__dataclass_fields__", ())
    below = [path for name in names for path in _paths(getattr(node, name), f"{prefix}{name}.")]
    return [prefix + name for name in names] + below


def with_model(env: Any, attribute: str, model: Params) -> Any:
    """A shallow copy of an env and of its wrappers, in which the innermost has this model."""
    if env.unwrapped is env:
        clone = shallow_copy(env, **{attribute: model})
    else:
        inside = {
            name: with_model(value, attribute, model)
            for name, value in vars(env).items()
            if _wraps(value, env.unwrapped)
        }
        clone = shallow_copy(env, **inside)

    # Envs choose among their methods as in `self._reward = self._dense_reward`.
    def rebound(value: Any) -> Any:
        if isinstance(value, types.MethodType) and value.__self__ is env:
            return types.MethodType(value.__func__, clone)
        if isinstance(value, functools.partial):
            return functools.partial(rebound(value.func), *value.args, **value.keywords)
        return value

    vars(clone).update({name: rebound(value) for name, value in vars(clone).items()})
    return clone


def _wraps(value: Any, innermost: Any) -> bool:
    return getattr(value, "unwrapped", None) is innermost
