"""Timing contenders side by side. A group is a module whose `rows()` yields `Row`s."""

import dataclasses
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

OURS = "jaxwrap"
FASTEST = "fastest"
"""In a goal, whichever other contender does best."""

Measure = Literal["rate", "time", "build", "compile", "memory"]


@dataclasses.dataclass
class Contender:
    """One way to do a row's job. Each call of `run` does `work` units of it."""

    run: Callable[[], Any]
    work: float = 1
    compile_seconds: float | None = None
    peak_bytes: int | None = None
    build_seconds: float | None = None


class Goal(NamedTuple):
    """How many times better than `peer` jaxwrap should be. `None` only reports the ratio."""

    peer: str
    ratio: float | None
    measure: Measure = "rate"


class Mean(NamedTuple):
    """A goal for the geometric mean of the rows that name it."""

    name: str
    goal: float


class Row(NamedTuple):
    work: str
    contenders: Mapping[str, Callable[[], Contender]]
    goals: Sequence[Goal]
    unit: str = "steps"
    agree: Callable[[Any, Any], None] | None = None
    """Given what jaxwrap and a peer returned, raises unless they did the same job."""
    mean: Mean | None = None


class Effort(NamedTuple):
    """A row gets at least this many rounds, and this many seconds for each contender."""

    rounds: int = 5
    seconds: float = 0.4


QUICK = Effort(rounds=1, seconds=0)
_TURN_SECONDS = 0.02  # short turns, so that a noisy moment hits every contender alike


class Score(NamedTuple):
    name: str
    work: float
    seconds: list[float]
    build_seconds: float | None
    compile_seconds: float | None
    peak_bytes: int | None

    @property
    def median(self) -> float:
        return float(np.median(self.seconds))

    @property
    def spread(self) -> float:
        """Half the interquartile range, as a share of the median."""
        return float(np.ptp(np.percentile(self.seconds, [25, 75]))) / 2 / self.median

    def cost(self, measure: Measure) -> float:
        other = {
            "build": self.build_seconds,
            "compile": self.compile_seconds,
            "memory": self.peak_bytes,
        }
        return other.get(measure, self.median)


class Result(NamedTuple):
    """One line of the table. A ratio above 1 is always in jaxwrap's favour."""

    work: str
    unit: str
    goal: Goal
    mean: Mean | None
    ours: Score
    peer: Score

    @property
    def ratio(self) -> float:
        ours, peer = (s.cost(self.goal.measure) / s.work for s in (self.ours, self.peer))
        return peer / ours


def measure(row: Row, effort: Effort) -> list[Result]:
    """Build the contenders, check that they agree, then time them in turns."""
    contenders = {name: build() for name, build in row.contenders.items()}
    scores = {
        name: Score(name, c.work, [], c.build_seconds, c.compile_seconds, c.peak_bytes)
        for name, c in contenders.items()
    }
    _warm_up(row, contenders)

    order, rounds = list(contenders), 0
    end = time.perf_counter() + effort.seconds * len(order)
    while rounds < effort.rounds or time.perf_counter() < end:
        for name in order:
            scores[name].seconds.append(_turn(contenders[name].run))
        order, rounds = order[1:] + order[:1], rounds + 1

    ours = scores.pop(OURS)
    scores[FASTEST] = min(scores.values(), key=lambda score: score.median / score.work)
    return [Result(row.work, row.unit, g, row.mean, ours, scores[g.peer]) for g in row.goals]


def _warm_up(row: Row, contenders: Mapping[str, Contender]) -> None:
    outputs = {name: jax.block_until_ready(c.run()) for name, c in contenders.items()}
    ours = outputs.pop(OURS)
    for name, theirs in outputs.items() if row.agree else ():
        try:
            row.agree(ours, theirs)
        except AssertionError as error:
            raise AssertionError(f"{row.work}: jaxwrap and {name} do different work") from error


def _turn(run: Callable[[], Any]) -> float:
    start, runs = time.perf_counter(), 0
    while not runs or time.perf_counter() - start < _TURN_SECONDS:
        jax.block_until_ready(run())
        runs += 1
    return (time.perf_counter() - start) / runs


def compiled(
    fn: Callable[..., tuple[Any, Any]], carry: Any, *inputs: Any, work: float, calls: int = 1
) -> Contender:
    """A contender that calls `fn(carry, *inputs) -> (carry, outputs)`, going on where it left off.

    Each call writes over the last one's outputs, as a training loop reuses its buffers.
    Otherwise much of what is timed would be the operating system handing out fresh pages.
    """
    fn, carry = jax.jit(fn), jax.tree.map(_own, carry)
    advance = jax.jit(
        lambda last, *inputs: fn(last[0], *inputs), donate_argnums=0, keep_unused=True
    )
    start = time.perf_counter()
    _, outputs = fn.eval_shape(carry, *inputs)
    executable = advance.lower((carry, outputs), *inputs).compile()
    seconds = time.perf_counter() - start
    # The executable outlives `jax.clear_caches()`, but only `jit` lets shardings settle.
    if all(sharding.num_devices == 1 for sharding in jax.tree.leaves(executable.output_shardings)):
        advance = executable
    last = None

    def run() -> tuple[Any, Any]:
        nonlocal last
        if last is None:  # one call more at first, for the shardings to settle in
            blank = jax.tree.map(lambda x: jnp.array(np.zeros(x.shape, x.dtype)), outputs)
            last = advance((carry, blank), *inputs)
        for _ in range(calls):
            last = advance(last, *inputs)
        return last

    return Contender(run, work * calls, seconds, peak_bytes(executable))


def stateless(fn: Callable[..., Any], *inputs: Any, work: float) -> Contender:
    return compiled(lambda _, *inputs: (None, fn(*inputs)), None, *inputs, work=work)


def untimed(fn: Callable) -> Callable:
    """`jit` for setting up, where compiling quickly matters more than running quickly."""
    return jax.jit(fn, compiler_options={"xla_backend_optimization_level": 0})


def drawn(space: Any, *shape: int) -> Any:
    """Random values from a bounded space, the same for every contender."""
    rng = np.random.default_rng(0)

    def draw(leaf: Any) -> jax.Array:
        size = shape + leaf.shape
        if leaf.is_continuous:
            return jax.device_put(rng.uniform(leaf.low, leaf.high, size).astype(leaf.dtype))
        return jax.device_put(rng.integers(*leaf.bounds, size, leaf.dtype, endpoint=True))

    return jax.tree.map(draw, space)


def _own(x: Any) -> jax.Array:
    """A copy that can be donated, without the weak type that would make it compile twice."""
    x = jnp.asarray(x)
    return x.astype(x.dtype) if jax.typeof(x).weak_type else x.copy()


def peak_bytes(executable: jax.stages.Compiled) -> int:
    """Arguments, results and scratch space, on one device."""
    memory = executable.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    return held - memory.alias_size_in_bytes


def close(ours: Any, theirs: Any, tolerance: float = 1e-5) -> None:
    """Raise unless two trees have the same leaves, up to a tolerance."""
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), (a.shape, a.dtype, b.shape, b.dtype)
        np.testing.assert_allclose(np.float32(a), np.float32(b), rtol=1e-5, atol=tolerance)


def geometric_means(results: Iterable[Result]) -> dict[Mean, float]:
    logs: dict[Mean, list[float]] = {}
    for result in results:
        if result.mean:
            logs.setdefault(result.mean, []).append(np.log(result.ratio))
    return {mean: float(np.exp(np.mean(values))) for mean, values in logs.items()}
