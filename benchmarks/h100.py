"""What XLA makes of a loop for an NVIDIA H100. It needs `jax[cuda12]`, but no GPU.

These are counts, not times. A small step takes about as long as its kernel launches, and a loop
or branch that depends on data also waits for a round trip to the host.
"""

import functools
import math
import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

from benchmarks.harness import peak_bytes

_CARD = {
    "cuda_compute_capability": "{ major: 9 }",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "l2_cache_size": 50 * 2**20,
    "memory_bandwidth": 3_352_320_000_000,
    "device_memory_size": 84_929_347_584,
}
_OPERATION = re.compile(r"\s+(ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\(([^)]*)\)(.*)")
_ARRAY = re.compile(r"(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_VIEWS = {"bitcast", "get-tuple-element", "tuple", "opt-barrier", "add-dependency", "after-all"}
_NO_KERNEL = _VIEWS | {"parameter", "constant", "fusion-done", "async-done"}
_READS_A_PART = {"dynamic-slice", "gather", "slice"}
_WRITES_A_PART = {"dynamic-update-slice": 1, "scatter": 2}  # the position of the update


class Counts(NamedTuple):
    """For each step. A loop of unknown length counts as one turn, and a branch as its longest."""

    launches: float = 0
    round_trips: float = 0
    bytes_moved: float = 0

    def plus(self, other: "Counts", times: float = 1) -> "Counts":
        return Counts(*(a + times * b for a, b in zip(self, other)))


class Cost(NamedTuple):
    launches: float
    round_trips: float
    bytes_moved: float
    peak_bytes: int
    compile_seconds: float


class Operation(NamedTuple):
    kind: str
    size: int
    operands: list[str]
    options: str


Computation = dict[str, Operation]


@functools.cache
def _device() -> jax.NamedSharding:
    card = " ".join(f"{name}: {value}" for name, value in _CARD.items())
    target = f"""platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
        dnn_version_info {{ major: 9 minor: 7 }} runtime_version {{ major: 12 minor: 8 }}
        gpu_device_info {{ {card} }}"""
    topology = topologies.get_topology_desc(platform="cuda", target_config=target, topology="1x1x1")
    return jax.NamedSharding(topologies.make_mesh(topology, (1,), ("device",)), jax.P())


def compile_for_h100(fn: Callable, *arguments: Any) -> jax.stages.Compiled:
    """The arguments may be shapes."""
    shapes = jax.tree.map(
        lambda x: x.update(sharding=_device()), jax.eval_shape(lambda *x: x, *arguments)
    )
    return jax.jit(fn).lower(*shapes).compile()


def cost(fn: Callable, *arguments: Any, steps: int) -> Cost:
    _device()
    began = time.process_time()  # of all threads, which other jobs disturb less
    executable = compile_for_h100(fn, *arguments)
    seconds = time.process_time() - began
    each_step = Counts().plus(count(executable.as_text()), 1 / steps)
    return Cost(*each_step, peak_bytes(executable), seconds)


def count(text: str) -> Counts:
    """The totals of one run of a compiled program."""
    program = parse(text)

    def called(operation: Operation, option: str) -> list[Counts]:
        names = re.search(rf"{option}=(\{{.*?\}}|\S+)", operation.options)[1]
        return [of_all(name) for name in re.findall(r"%([\w.-]+)", names)]

    def of_one(operation: Operation, around: Computation) -> Counts:
        if operation.kind == "while":
            (body,), (test,) = called(operation, "body"), called(operation, "condition")
            if turns := re.search(r'known_trip_count":\{"n":"(\d+)"', operation.options):
                return Counts().plus(body, int(turns[1]))
            return body.plus(test.plus(Counts(round_trips=1)), times=2)
        if operation.kind == "conditional":
            return max(called(operation, "branch_computations")).plus(Counts(round_trips=1))
        if operation.kind == "call":
            return called(operation, "to_apply")[0]
        if operation.kind in _NO_KERNEL or "AllocateBuffer" in operation.options:
            return Counts()
        return Counts(1, 0, _traffic(operation, around, program))

    def of_all(name: str) -> Counts:
        each = (of_one(operation, program[name]) for operation in program[name].values())
        return functools.reduce(Counts.plus, each, Counts())

    return of_all(re.search(r"^ENTRY %(\S+)", text, re.MULTILINE)[1])


def parse(text: str) -> dict[str, Computation]:
    program: dict[str, Computation] = {}
    for line in text.splitlines():
        if header := re.match(r"(?:ENTRY )?%(\S+) \(.*\{$", line):
            computation = program[header[1]] = {}
        elif found := _OPERATION.match(line):
            _, name, types, kind, operands, options = found.groups()
            names = re.findall(r"%([\w.-]+)", operands) if kind != "parameter" else []
            computation[name] = Operation(kind, _size(types), names, options)
    return program


def _size(types: str) -> int:
    return sum(
        int(bits or 8) // 8 * math.prod(int(n) for n in shape.split(",") if n)
        for bits, shape in _ARRAY.findall(types)
    )


def _traffic(operation: Operation, around: Computation, program: dict[str, Computation]) -> int:
    """What a kernel reads and writes. A slice or an update in place touches only its part."""
    if operation.kind.startswith("fusion"):
        inside = program[re.search(r"calls=%([\w.-]+)", operation.options)[1]]
    else:
        inputs = {x: around[x]._replace(kind="parameter", operands=[]) for x in operation.operands}
        inside = inputs | {"": operation}

    def read(name: str) -> int:
        total = 0
        for user_name, user in inside.items():
            if name not in user.operands:
                continue
            is_source = user.operands[0] == name
            if user.kind == "bitcast":
                total += read(user_name)
            elif not (is_source and user.kind in _WRITES_A_PART):
                total += (
                    user.size if is_source and user.kind in _READS_A_PART else inside[name].size
                )
        return min(total, inside[name].size)

    def written(result: Operation) -> int:
        if result.kind in _VIEWS:
            return sum(written(inside[name]) for name in result.operands)
        if result.kind in _WRITES_A_PART:
            return inside[result.operands[_WRITES_A_PART[result.kind]]].size
        return result.size

    reads = sum(read(name) for name, each in inside.items() if each.kind == "parameter")
    return reads + written([*inside.values()][-1])
