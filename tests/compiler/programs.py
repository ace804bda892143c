"""Seeded random programs that tempt XLA to leave a kernel's parameter unused.

`python -m tests.compiler.programs FIRST COUNT` runs some. Each is printed before it starts, so the
last line names the one that ended the process. With `JAX_NUM_CPU_DEVICES=2`, most use a mesh.
"""

import functools
import random
import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxwrap as jw
from tests.compiler import hlo
from tests.support import assert_same


def draw(key, shape=()):
    return jax.random.uniform(key, shape, "float32")


def pick(key, table):
    return jnp.asarray(table)[(draw(key) * len(table)).astype("int32")]


# A number from a key and a table.
RESETS = {
    "uniform": lambda key, table: draw(key),
    "normal": lambda key, table: jax.random.normal(jax.random.split(key)[1], (), "float32"),
    "no key": lambda key, table: jnp.float32(1),
    "a fixed key": lambda key, table: draw(jax.random.key(3)),
    "the first entry": lambda key, table: table[0] + draw(key),
    "a random entry": pick,
    "one entry twice": lambda key, table: pick(key, table) - pick(key, table) / 2,
    "a jitted constant": lambda key, table: jax.jit(
        lambda key: pick(key, np.linspace(0, 1, len(table), dtype="float32"))
    )(key),
    "a table of keys": lambda key, table: draw(
        pick(key, jax.random.wrap_key_data(np.ones((len(table), 2), "uint32")))
    ),
    "times zero": lambda key, table: pick(key, table).astype("int32") * 0 + draw(key),
    "a constant choice": lambda key, table: jnp.where(jnp.ones((), bool), table[0], draw(key)),
    "a slice of a join": lambda key, table: jnp.concatenate([draw(key, (1,)), table[:9]])[0],
    "an empty slice": lambda key, table: jnp.concatenate([table[:0], draw(key, (1,))])[0],
    "a branch": lambda key, table: jax.lax.cond(table[0] > 0.5, draw, lambda _: table[-1], key),
    "a sine": lambda key, table: jnp.sin(pick(key, table)),
    "narrow types": lambda key, table: (
        (8 * pick(key, table)).astype("int8").astype("bfloat16").astype("float16") / 8
    ),
    "a sum": lambda key, table: (table[:40] * draw(key)).sum(),
}
TABLES = 1, 7, 2_500, 2_501, 4_096, 70_000, 600_000
BATCHES = 1, 2, 3, 17, 64, 100, 700, 1_300, 2_600, 4_096, 5_001
INPUTS = "key", "state", "action", "params"
CONTEXTS = "jit", "jit", "scan", "vmap", "cond", "grad", "reset", "rollout"


class Walk(jw.Env):
    """Starts where `start` says, moves by the action, and keeps some `extras` in its state."""

    def __init__(self, start, table, table_in_params, width, extras):
        self.spec = jw.Spec(jw.Box(shape=(width,)), jw.Box(-1, 1))
        self.start, self.table, self.width, self.extras = start, table, width, extras
        self.default_params = {"hazard": np.float32(0.3), "unused": table + 1}
        if table_in_params:
            self.default_params["table"] = table

    def reset(self, key, params=None):
        table = jnp.asarray(params.get("table", self.table))
        x = jnp.full(self.width, self.start(key, table), "float32")
        extras = {"key": key, "twin": x, "count": jnp.int32(0), "flag": jnp.array(True)}
        return {"x": x} | {name: extras[name] for name in self.extras}, jw.TimeStep(x)

    def step(self, key, state, action, params=None):
        x = state["x"] + action * jnp.cos(draw(state.get("key", key)))
        moved = {name: x for name in ("x", "twin") if name in state}
        return state | moved, jw.TimeStep(x, x[0], draw(key) < params["hazard"])


class Program(NamedTuple):
    seed: int
    env: str
    table: int
    table_in_params: bool
    width: int
    extras: list
    num_envs: int
    batching: str
    context: str
    constants: list
    result: str


def generate(seed):
    rng = random.Random(seed)
    devices = jax.device_count()
    batching = rng.choice(["vectorize", "vectorize", "vmap"] + ["mesh"] * 9 * (devices > 1))
    context = rng.choice(CONTEXTS)
    names = [*RESETS, *["CartPole-v1", "Pendulum-v1"] * (context != "grad")]
    return Program(
        seed,
        env=rng.choice(names),
        table=rng.choice(TABLES),
        table_in_params=rng.random() < 0.5,
        width=rng.choice([1, 1, 3, 4, 64]),
        extras=[name for name in ("key", "twin", "count", "flag") if rng.random() < 0.3],
        num_envs=rng.choice(BATCHES) * (devices if batching == "mesh" else 1),
        batching="vectorize" if (batching, context) == ("vmap", "rollout") else batching,
        context=context,
        constants=[name for name in INPUTS if rng.random() < 0.6],
        result=rng.choice(["all", "all", "state", "observation"]),
    )


def plain_step(env, key, state, action, params):
    """One env's step and reset, by definition."""
    step_key, reset_key = jax.random.split(key)
    ended, step = env.step(step_key, state, action, params)
    fresh, first = env.reset(reset_key, params)
    state, observation = jax.tree.map(
        functools.partial(jnp.where, step.done),
        (fresh, first.observation),
        (ended, step.observation),
    )
    return state, step.replace(observation=observation)


class Batch:
    """A `vmap` of one env's functions over `split(key, num_envs)`."""

    def __init__(self, reset, step, num_envs, unwrap):
        def batched(fn, axes):
            return lambda key, *rest: jax.vmap(fn, axes)(jax.random.split(key, num_envs), *rest)

        self.reset, self.step = batched(reset, (0, None)), batched(step, (0, 0, 0, None))
        self.unwrap = unwrap


def build(program, inner):
    if program.batching == "vmap":
        env = jw.pipe(inner, jw.autoreset())
        return Batch(env.reset, env.step, program.num_envs, env.unwrap)
    mesh = jax.make_mesh((jax.device_count(),), ("envs",)) if program.batching == "mesh" else None
    return jw.pipe(inner, jw.vectorize(program.num_envs, mesh=mesh))


def play(program, env, key, state, action, params):
    def step(key, state, action=action):
        state, step = env.step(key, state, action, params)
        results = {"state": env.unwrap(state), "observation": step.observation, "done": step.done}
        return state, results.get(program.result, results)

    match program.context:
        case "jit":
            return step(key, state)[1]
        case "scan":
            return jax.lax.scan(lambda s, k: step(k, s), state, jax.random.split(key, 3))[1]
        case "vmap":
            return jax.vmap(step, (0, None))(jax.random.split(key, 2), state)[1]
        case "cond":
            pair = (lambda: step(key, state)[1]), (lambda: step(key, state, action * 0)[1])
            return jax.lax.cond(action.ravel()[0] > 0, *pair)
        case "grad":
            return jax.grad(lambda a: (env.unwrap(step(key, state, a)[0])["x"] ** 2).sum())(action)
        case "reset":
            return step(key, env.reset(jax.random.fold_in(key, 9), params)[0])[1]
        case "rollout":
            first = env.reset(key, params)[1]
            return jw.rollout(env, None, key, state, first, 3, params=params)[1].observation


def filled(shapes, rng):
    """Random arrays like `shapes`, which cost no compilation."""

    def fill(x):
        if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
            return jax.random.wrap_key_data(rng.integers(0, 2**32, (*x.shape, 2), "uint32"))
        high = 0.3 if jnp.issubdtype(x.dtype, jnp.floating) else 2
        return jax.device_put(rng.uniform(0, high, x.shape).astype(x.dtype))

    return jax.tree.map(fill, shapes)


def run(program):
    """Check a program, and return the number of kernels in it."""
    rng = np.random.default_rng(program.seed)
    if program.env in RESETS:
        table = rng.random(program.table, "float32")
        start = RESETS[program.env]
        inner = Walk(start, table, program.table_in_params, program.width, program.extras)
    else:
        inner = jw.make(program.env)
    env, key, params = build(program, inner), jax.random.key(program.seed), inner.default_params
    space = inner.spec.action
    action = jax.ShapeDtypeStruct((program.num_envs, *space.shape), space.dtype)
    state, action = filled((jax.eval_shape(env.reset, key, params)[0], action), rng)

    inputs = dict(zip(INPUTS, (key, state, action, params)))
    constants = {name: inputs.pop(name) for name in program.constants}
    ours = jax.jit(functools.partial(play, program, env, **constants))
    compiled = ours.lower(**inputs).compile()
    actual, text = jax.block_until_ready(compiled(**inputs)), compiled.as_text()
    assert not hlo.unused_parameters(text)

    if program.context == "rollout":  # its use of keys is its own
        assert np.isfinite(actual).all()
    else:
        step = functools.partial(plain_step, inner)
        plain = Batch(inner.reset, step, program.num_envs, inner.unwrap)
        structure = jax.tree.structure(jax.eval_shape(inner.reset, key, params)[0])
        state = jax.tree.unflatten(structure, jax.tree.leaves(env.unwrap(state)))
        quickly = {"xla_backend_optimization_level": 0}
        theirs = jax.jit(functools.partial(play, program, plain), compiler_options=quickly)
        assert_same(actual, theirs(key, state, action, params), 1e-4)
    return len(hlo.kernels(text))


def main(first, count):
    kernels = 0
    for seed in range(first, first + count):
        program = generate(seed)
        print(program, flush=True)
        kernels += run(program)
    print(f"{kernels} kernels")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
