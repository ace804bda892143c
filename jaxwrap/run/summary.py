"""Statistics of a data set, read piece by piece."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxwrap.core import options
from jaxwrap.core.errors import blame
from jaxwrap.run.quantiles import Counts, Sketch
from jaxwrap.run.recordings import as_pytree, is_literal, is_numeric
from jaxwrap.spaces.values import label
from jaxwrap.tree import PyTree, named_leaves

_BLOCK = 2**20
"""How many numbers are read at once."""


@dataclasses.dataclass(frozen=True)
class Summary:
    """What `summarize` returns. Each is a tree like the data's, with `None` for text."""

    mean: PyTree
    std: PyTree
    min: PyTree
    max: PyTree
    quantiles: dict[float, PyTree]


def summarize(
    data: PyTree | Iterable[PyTree], quantiles: Sequence[float] = (0.01, 0.99)
) -> Summary:
    """The `mean`, `std`, `min`, `max` and `quantiles[q]` of each element, in float64.

    It streams, in memory that does not grow with the data. Every per-field option takes its trees.

    Args:
        data: A tree of arrays with samples first, or a list or iterator of such trees, of any
            lengths. HDF5 groups and datasets are read a block at a time.
        quantiles: Exact up to a million samples, and within 0.1% in rank beyond.

    >>> summary = jw.summarize([{"x": [0, 1, 2]}, {"x": [3, 4]}], quantiles=[0.25])
    >>> float(summary.mean["x"]), float(summary.quantiles[0.25]["x"])
    (2.0, 1.0)
    """
    with blame("summarize"):
        levels = np.atleast_1d(quantiles).tolist()
        for level in levels:
            options.fraction("each quantile", level)
        containers, fields = _read(data, levels)
        results = [field and field.result(levels) for field in fields]

    def tree(index: int) -> PyTree:
        return jax.tree.unflatten(containers, [each and each[index] for each in results])

    return Summary(
        tree(0), tree(1), tree(2), tree(3), {q: tree(4 + i) for i, q in enumerate(levels)}
    )


def _read(data: Any, levels: list[float]) -> tuple[Any, list["_Running | None"]]:
    fields: dict[str, _Running | None] = {}
    containers = None
    for index, piece in enumerate(_pieces(data)):
        tree = jax.tree.map(_sliceable, as_pytree(piece), is_leaf=is_literal)
        arrays = dict(named_leaves(tree))
        if containers is None:
            containers = jax.tree.structure(tree)
            fields = {k: _Running(k, levels) if is_numeric(x) else None for k, x in arrays.items()}
        if arrays.keys() != fields.keys():
            raise ValueError(f"item {index} has the fields {list(arrays)}, not {list(fields)}")
        for path, field in fields.items():
            if field:
                with blame(f"{label(path)} of item {index}"):
                    field.add(arrays[path])
    if not any(fields.values()):
        raise ValueError("the data holds no arrays of numbers; for episodes, pass a list of them")
    return containers, list(fields.values())


def _pieces(data: Any) -> Iterator[Any]:
    is_one = isinstance(data, Mapping | tuple | str) or hasattr(data, "dtype")
    if is_one or not isinstance(data, Iterable):
        return iter([data])
    is_table = is_literal(data) and len({np.shape(row) for row in data}) == 1
    return iter([data] if is_table else data)


def _sliceable(leaf: Any) -> Any:
    """An array with samples first. One that is on disk stays there."""
    if isinstance(leaf, jax.core.Tracer):
        raise ValueError("it runs on the host, so call it outside jit")
    if np.ma.is_masked(leaf):
        raise ValueError("masked values would be counted; pass a list of the valid parts")
    is_stored = isinstance(getattr(leaf, "dtype", None), np.dtype) and leaf.shape
    return leaf if is_stored and not isinstance(leaf, jax.Array) else np.atleast_1d(leaf)


class _Running:
    """One field's statistics so far."""

    def __init__(self, path: str, levels: list[float]):
        self.path, self.wants_ranks, self.count = path, bool(levels), 0
        self.shape: tuple[int, ...] | None = None
        self.ranks: Counts | Sketch | None = None
        self.mean: Any = 0.0
        self.squares: Any = 0.0
        self.low: Any = np.inf
        self.high: Any = -np.inf

    def add(self, array: Any) -> None:
        if not len(array):
            return
        if self.shape is None:
            self.shape = array.shape[1:]
        if array.shape[1:] != self.shape or not is_numeric(array):
            raise ValueError(
                f"its samples are {array.dtype}{list(array.shape[1:])}, but earlier ones were "
                f"numbers of shape {self.shape}; samples go along the first axis"
            )
        size = math.prod(self.shape)
        rows = max(_BLOCK // max(size, 1), 1)
        for start in range(0, len(array), rows):
            block = np.asarray(array[start : start + rows])
            self._add(block.reshape(len(block), size))

    @np.errstate(invalid="ignore")
    def _add(self, block: np.ndarray) -> None:
        if self.wants_ranks:
            self.ranks = (self.ranks or Counts(block.shape[1])).added(block)
        # Each element's samples are made adjacent, since only then does NumPy sum in pairs.
        values = block.T.astype(np.float64, order="C")
        self.low, self.high = (
            np.minimum(self.low, values.min(1)),
            np.maximum(self.high, values.max(1)),
        )
        mean, share = values.mean(1), len(block) / (self.count + len(block))
        values -= mean[:, None]
        gap = mean - self.mean
        self.squares = (
            self.squares + np.square(values, out=values).sum(1) + gap**2 * (self.count * share)
        )
        self.mean, self.count = self.mean + gap * share, self.count + len(block)

    def result(self, levels: list[float]) -> list[np.ndarray]:
        if self.shape is None:
            raise ValueError(f"{label(self.path)} has no samples")
        is_constant = self.low == self.high
        mean = np.where(is_constant, self.low, self.mean)
        std = np.where(is_constant, 0, np.sqrt(self.squares / self.count))
        ranked: Any = self.ranks.quantiles(np.array(levels, float)) if self.ranks else []
        quantiles = [np.clip(x, self.low, self.high) for x in ranked]  # which keeps a NaN
        return [x.reshape(self.shape) for x in (mean, std, self.low, self.high, *quantiles)]
