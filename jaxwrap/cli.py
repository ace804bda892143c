"""The `jaxwrap` command."""

import argparse
import math
import os
import sys
import time

import jax
import numpy as np
from tqdm import tqdm

import jaxwrap as jw
from jaxwrap.spaces.masks import mask_positions
from jaxwrap.suites.registry import SIMULATORS

# Observation elements for one compiled call to get through. Between calls the bar moves.
_ELEMENTS_PER_CALL = 2**24
# With fewer envs than this, another CPU device costs more than it saves.
_ENVS_PER_CORE = 8192
_JAX_ENVS, _SIMULATED_ENVS = 4096, 32


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="jaxwrap",
        usage="jaxwrap [ENV] [-n NUM_ENVS] [-s STEPS]\n       jaxwrap check ENV",
        description="Build a pipeline and time a random rollout, or check an env's conformance.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("env", nargs="?", default="CartPole-v1", help="a name for jw.make")
    parser.add_argument(
        "-n",
        "--num-envs",
        type=int,
        default=argparse.SUPPRESS,
        help=f"the batch size (default: {_JAX_ENVS}, or {_SIMULATED_ENVS} outside JAX)",
    )
    parser.add_argument("-s", "--steps", type=int, default=1000, help="steps of each env")
    checking = argv[:1] == ["check"]
    arguments = parser.parse_args(argv[checking:])
    usual = _SIMULATED_ENVS if _is_simulated(arguments.env) else _JAX_ENVS
    num_envs = getattr(arguments, "num_envs", usual)
    if min(num_envs, arguments.steps) < 1:
        parser.error("--num-envs and --steps must be at least 1")
    try:
        if checking:
            print(jw.check(_make(arguments.env, 4)))
        else:
            run(arguments.env, num_envs, arguments.steps)
    except (ValueError, ImportError) as error:
        sys.exit(f"jaxwrap: {error}")


def _is_simulated(name: str) -> bool:
    return name.partition("/")[0] in SIMULATORS


def _make(name: str, num_envs: int) -> jw.Pipeline:
    return jw.make(name, num_envs=num_envs) if _is_simulated(name) else jw.make(name)


def _mesh(num_envs: int) -> jax.sharding.Mesh:
    """The accelerators, or else a CPU device for each core that the batch can keep busy."""
    cores = min(os.cpu_count() or 1, max(num_envs // _ENVS_PER_CORE, 1))
    jax.config.update("jax_num_cpu_devices", cores)
    return jax.make_mesh((math.gcd(num_envs, jax.device_count()),), ("envs",))


def _pipeline(env: jw.Env, num_envs: int, mesh: jax.sharding.Mesh) -> jw.Pipeline:
    """The usual stages. They pass an action mask by, so that random actions are legal."""
    flatten, normalize = [jw.flatten_observation()], [jw.normalize_observation()]
    if env.spec.action_mask is not None:
        masks = mask_positions(env.spec.observation, env.spec.action_mask).values()
        paths = [path for path, _ in jw.tree.named_leaves(env.spec.observation)]
        others = [path for position, path in enumerate(paths) if position not in masks]
        flatten = [jw.flatten_observation(fields=others)] if others else []
        normalize = [jw.normalize_observation(fields="vector")] if others else []
    batching = jw.vectorize(num_envs, mesh=mesh)
    return jw.pipe(env, *flatten, jw.record_episodes(), batching, *normalize)


def run(name: str, num_envs: int, num_steps: int) -> None:
    mesh = _mesh(1 if _is_simulated(name) else num_envs)
    env = _pipeline(_make(name, num_envs), num_envs, mesh)
    print(env, end="\n\n", flush=True)

    def advance(index: int, state: object, step: jw.TimeStep, length: int) -> tuple:
        key = jax.random.fold_in(jax.random.key(1), index)
        (state, step, _), trajectory = jw.rollout(
            env, None, key, state, step, length, keep=("done", "info")
        )
        stats = jw.episode_stats(trajectory)
        return state, step, (jw.tree.ravel(stats["episode_return"]).mean(), stats["num_episodes"])

    elements = sum(leaf.size for leaf in jax.tree.leaves(env.spec.observation))
    most = max(1, _ELEMENTS_PER_CALL // (num_envs * elements))
    lengths = [min(most, num_steps - first) for first in range(0, num_steps, most)]
    began = time.perf_counter()
    state, step = env.reset(jax.random.key(0))
    layout = jax.tree.map(lambda x: x.sharding, (state, step))
    jitted = jax.jit(advance, static_argnums=3, out_shardings=(*layout, None))
    compiled = {length: jitted.lower(0, state, step, length).compile() for length in set(lengths)}
    ready, results = time.perf_counter(), []
    with tqdm(total=num_steps, unit="step", delay=1, leave=False) as bar:
        for index, length in enumerate(lengths):
            state, step, result = compiled[length](index, state, step)
            results.append(jax.device_get(result))
            bar.update(length)
    seconds = time.perf_counter() - ready
    env.close()

    means, counts = np.array(results, float).T
    returns = "none finished; try more --steps"
    if counts.any():
        returns = (
            f"{np.nansum(means * counts) / counts.sum():.2f} over {counts.sum():,.0f} episodes"
        )
    print(f"device               {mesh.size} x {jax.devices()[0].device_kind}")
    print(f"compile time         {ready - began:.2f} s")
    print(f"steps per second     {num_envs * num_steps / seconds:,.0f}")
    print(f"mean episode return  {returns}")
