"""Checkpoints and exports."""

import subprocess
import sys
from collections import OrderedDict

import chex
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import serialization

import jaxwrap as jw
from tests.strategies import ChexPair
from tests.support import KEY, assert_same


def keep_a_key(spec, key, memory, step):
    return key, step


ENV = jw.pipe(
    jw.make("Pendulum-v1"),
    jw.rescale_action(),
    jw.frame_stack(2),
    jw.time_limit(4),
    jw.record_episodes(),
    jw.vectorize(3),
    jw.normalize_observation(),
    jw.normalize_reward(),
)


def through_flax(tree, target, directory):
    return serialization.from_bytes(target, serialization.to_bytes(tree))


def through_orbax(tree, target, directory):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(directory, tree)
        checkpointer.wait_until_finished()
        return checkpointer.restore(directory, target)


def trained(env):
    return jw.rollout(env, None, KEY, *env.reset(KEY), 6)[0][:2]


@pytest.mark.parametrize("restore", [through_flax, through_orbax])
def test_a_resumed_run_continues_exactly(restore, tmp_path, key):
    env = jw.pipe(ENV, jw.Transform(obs_fn=keep_a_key))
    saved = trained(env)
    resumed = restore(saved, env.reset(jax.random.key(9)), tmp_path / "state")
    assert_same(jw.rollout(env, None, key, *resumed, 6), jw.rollout(env, None, key, *saved, 6))


def test_statistics_open_without_a_target(tmp_path, key):
    saved = jw.statistics(trained(ENV)[0])
    from_flax = serialization.msgpack_restore(serialization.to_bytes(saved))
    for loaded in from_flax, through_orbax(saved, None, tmp_path / "statistics"):
        assert_same(jw.statistics(jw.freeze(ENV).reset(key, statistics=loaded)[0]), saved)


LOADER = """
import pathlib, sys, jax, jax.export, numpy as np
folder = pathlib.Path(sys.argv[1])
start, advance = (jax.export.deserialize((folder / n).read_bytes()) for n in ("start", "advance"))
first, second = np.load(folder / "raw.npy")
memory, _ = start.call(first)
np.save(folder / "seen.npy", advance.call(memory, second)[1])
assert "jaxwrap" not in sys.modules
"""


def test_the_preprocessing_runs_in_a_process_without_jaxwrap(tmp_path, key):
    saved, raw = jw.statistics(trained(ENV)[0]), jw.pipe(jw.make("Pendulum-v1"), jw.vectorize(3))
    prepare = jw.as_transform(ENV, saved)

    def observe(memory, observation):
        memory, step = prepare.obs_fn(raw.spec, jax.random.key(0), memory, jw.TimeStep(observation))
        return memory, step.observation

    def idle(env, **options):
        state, step = env.reset(key, **options)
        return step.observation[0], env.step(key, state, np.zeros((3, 1)))[1].observation[0]

    first, second = idle(raw)
    np.save(tmp_path / "raw.npy", [first, second])
    start = jax.export.export(jax.jit(lambda x: observe(None, x)))(first)
    advance = jax.export.export(jax.jit(observe))(observe(None, first)[0], second)
    (tmp_path / "start").write_bytes(start.serialize())
    (tmp_path / "advance").write_bytes(advance.serialize())
    subprocess.run([sys.executable, "-c", LOADER, tmp_path], check=True)
    assert_same(np.load(tmp_path / "seen.npy"), idle(jw.freeze(ENV), statistics=saved)[1], 1e-5)


@chex.dataclass
class Foreign:
    nothing: jax.Array
    time: jax.Array


class Odd(jw.Env):
    """Has containers that flax does not know, and an array that Orbax cannot save."""

    spec = jw.Spec(OrderedDict(b=jw.Box(), a=ChexPair(a=jw.Box(), b=jw.Box())), jw.Discrete(2))

    def reset(self, key, params=None):
        return self.step(key, Foreign(nothing=jnp.zeros((0, 2), "int8"), time=0.0), 0)

    def step(self, key, state, action, params=None):
        state = state.replace(time=state.time + state.nothing.sum() + 1)
        return state, jw.TimeStep(jax.tree.map(lambda _: state.time, self.spec.observation))


@pytest.mark.parametrize("restore", [through_flax, through_orbax])
def test_any_pytree_is_saved(restore, tmp_path, key):
    env = jw.pipe(Odd(), jw.Wrapper, jw.time_limit(4), jw.vectorize(3))
    saved = trained(env)
    resumed = restore(saved, env.reset(key), tmp_path / "state")
    assert_same(jw.rollout(env, None, key, *resumed, 3), jw.rollout(env, None, key, *saved, 3))
    assert env.unwrap(resumed[0]).nothing.shape == (3, 0, 2)
    seeds, _ = jax.vmap(env.reset)(jax.random.split(key, 5))
    assert env.unwrap(seeds).nothing.shape == (5, 3, 0, 2)
