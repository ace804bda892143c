"""Keeping a trace apart from the NumPy arrays that its function read."""

import weakref
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

_UNSHARED: weakref.WeakSet = weakref.WeakSet()


def unshare(body: Any) -> None:
    """Put copies in the place of the NumPy arrays among a jaxpr's literals and nested constants.

    Their owner may write to them. And JAX reuses the float32 form of a float64 array for as long
    as anyone holds it, so a trace that was kept with one would hide a change from all later ones.
    """
    for atoms in body.outvars, *(equation.invars for equation in body.eqns):
        for atom in atoms:
            if isinstance(atom, Literal):
                atom.val = _copied(atom.val)
    for value in (value for equation in body.eqns for value in equation.params.values()):
        for inner in value if isinstance(value, tuple) else (value,):
            if isinstance(inner, Jaxpr | ClosedJaxpr) and inner not in _UNSHARED:
                _UNSHARED.add(inner)
                if consts := getattr(inner, "consts", None):
                    consts[:] = map(_copied, consts)
                unshare(inner)


def _copied(x: Any) -> Any:
    return x.copy() if isinstance(x, np.ndarray) and weakref.getweakrefcount(x) else x
