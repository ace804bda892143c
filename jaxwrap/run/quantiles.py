"""Quantiles of a stream of `(samples, elements)` blocks, interpolated as NumPy's are."""

import numpy as np

_EXACT = 2**20
"""The samples that are held as they are."""
_KEPT = 2**14
"""The samples that stand for a sorted run of more. Each halving moves a rank by 2**-15 at most."""
_MOST_BYTES = 2**31
_BYTE = 256


class Counts:
    """How often each element had each value, while all are bytes. So images take little room."""

    def __init__(self, size: int):
        self.size = size
        self.counts: np.ndarray | None = None

    def added(self, block: np.ndarray) -> "Counts | Sketch":
        if block.dtype not in (np.uint8, np.bool_):
            if self.counts is not None:
                raise ValueError(f"it is {block.dtype}, but was bytes before; give it one dtype")
            return Sketch().added(block)
        if self.counts is None:
            _require_room(self.size * _BYTE * 8)
            self.counts = np.zeros((self.size, _BYTE), np.int64)
        np.add.at(self.counts.reshape(-1), (np.arange(self.size) * _BYTE + block).ravel(), 1)
        return self

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        assert self.counts is not None
        return _by_column([_weighted(np.arange(_BYTE), row, levels) for row in self.counts], levels)


class Sketch:
    """The latest samples, and evenly spaced ones of the earlier runs, as in Munro and Paterson.

    Runs of equal length are merged and halved, like the digits of a binary counter.
    """

    def __init__(self) -> None:
        self.blocks: list[np.ndarray] = []
        self.held = self.bytes = 0
        self.runs: dict[int, np.ndarray] = {}
        """By the number of samples that each of a run's stands for."""

    def added(self, block: np.ndarray) -> "Sketch":
        while len(block):
            if self.held == _EXACT:
                self._thin()
            part, block = block[: _EXACT - self.held], block[_EXACT - self.held :]
            self.held, self.bytes = self.held + len(part), self.bytes + part.nbytes
            _require_room(self.bytes)
            self.blocks.append(part.T.copy())
        return self

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        def of_element(index: int) -> np.ndarray:
            held = self._held(index)
            if not self.runs:
                return np.quantile(held, levels)
            values = np.concatenate([held, *(run[index] for run in self.runs.values())])
            weights = np.repeat([1, *self.runs], [len(held)] + [_KEPT] * len(self.runs))
            order = np.argsort(values)
            return _weighted(values[order], weights[order], levels)

        with np.errstate(invalid="ignore"):
            return _by_column(list(map(of_element, range(len(self.blocks[0])))), levels)

    def _held(self, index: int) -> np.ndarray:
        return np.concatenate([block[index] for block in self.blocks], dtype=np.float64)

    def _thin(self) -> None:
        weight, run = _EXACT // _KEPT, np.empty((len(self.blocks[0]), _KEPT))
        for index, row in enumerate(run):
            row[:] = np.sort(self._held(index))[weight // 2 :: weight]
        while weight in self.runs:
            both = np.sort(np.concatenate([run, self.runs.pop(weight)], 1))
            run, weight = both[:, weight.bit_length() % 2 :: 2].copy(), 2 * weight
        self.runs[weight], self.blocks, self.held, self.bytes = run, [], 0, 0


def _weighted(values: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The quantiles of sorted values, each of which was seen `weights` times."""
    ends = np.cumsum(weights)
    rank = levels * (ends[-1] - 1)
    below, above = (values[np.searchsorted(ends, x, "right")] for x in (rank // 1, np.ceil(rank)))
    return np.where(below == above, below, below + (above - below) * (rank % 1))


def _by_column(rows: list[np.ndarray], levels: np.ndarray) -> np.ndarray:
    return np.reshape(rows, (len(rows), len(levels))).T


def _require_room(size: int) -> None:
    if size > _MOST_BYTES:
        raise ValueError(
            f"its quantiles need more than {_MOST_BYTES >> 30} GiB; pass quantiles=(), "
            "or leave this field out"
        )
