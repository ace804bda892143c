"""Recorded arrays as a short table."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxwrap.spaces.sampling import is_key
from jaxwrap.spaces.table import Description, Line, Row
from jaxwrap.tree import named_leaves

_MOST_LINES = 5
"""For each part."""
_MOST_READ = 10**7
"""The values of a larger array are left on its device."""


def data_table(title: str, parts: Mapping[str, Any]) -> Description:
    """A line for each array of each part, with its type and what it holds."""
    rows = [row for name, part in parts.items() for row in _rows(name, part)]
    width = max((len(kind) for _, kind, _ in rows), default=0)
    lines = [Line(path, f"{kind:{width}}  {values}".rstrip()) for path, kind, values in rows]
    return Description([Row(title, {"": lines})])


def _rows(name: str, part: Any) -> list[tuple[str, str, str]]:
    leaves = named_leaves(part)
    shown = leaves if len(leaves) <= _MOST_LINES else leaves[: _MOST_LINES - 1]
    rows = [(f"{name}/{path}".rstrip("/"), _kind(x), _values(x)) for path, x in shown]
    hidden = len(leaves) - len(shown)
    return [*rows, (f"{name}/…", f"{hidden} more", "")] if hidden else rows


def _kind(x: Any) -> str:
    is_array = hasattr(x, "dtype") and hasattr(x, "shape")
    return f"{x.dtype}{list(x.shape)}" if is_array else repr(x)[:40]


def _values(x: Any) -> str:
    on_device = isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer) and not is_key(x)
    is_here = on_device and not x.is_deleted() and x.is_fully_addressable
    if not (is_here or isinstance(x, np.ndarray)) or not 0 < x.size <= _MOST_READ:
        return ""
    array = np.asarray(x)
    if array.dtype == bool:
        return f"{array.sum():,} true"
    if jax.dtypes.issubdtype(array.dtype, np.integer):
        return f"{array.min()} to {array.max()}"
    if jax.dtypes.issubdtype(array.dtype, np.floating):
        return (
            "has NaN"
            if np.isnan(array).any()
            else f"{float(array.min()):.3g} to {float(array.max()):.3g}"
        )
    return ""
