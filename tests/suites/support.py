"""What the tests of the suite adapters share."""

import sys
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import serialization

import jaxwrap as jw

# These programs run for a few steps only, so optimising them would be most of the test.
QUICKLY = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}


@pytest.fixture(scope="module", autouse=True)
def default_config():
    """Import this where the suite itself cannot run in 64 bits, or without rank promotion."""
    with jax.enable_x64(False), jax.numpy_rank_promotion("allow"):
        yield


class Episode(NamedTuple):
    first: jw.TimeStep
    steps: jw.TimeStep
    own_first: Any
    own_steps: Any


def side_by_side(env, reset, step, num_steps, policy=None):
    """`play(seed, mode)`: an episode of `env` and of the suite, given the same keys and actions.

    `reset(key)` and `step(key, state, action)` are the suite's, and return `(state, record)`.
    The `mode` of `policy(key, observation, mode)` is traced, so that `play` compiles once.
    """

    def advance(carry, key):
        state, observation, own_state, mode = carry
        choice, key = jax.random.split(key)
        action = policy(choice, observation, mode) if policy else env.sample_action(choice)
        state, ours = env.step(key, state, action)
        own_next, own = step(key, own_state, action)
        own_next = jax.tree.map(keep_type, own_next, own_state)
        return (state, ours.observation, own_next, mode), (ours, own)

    def run(seed, mode):
        start, key = jax.random.split(jax.random.key(seed))
        (state, first), (own_state, own_first) = env.reset(start), reset(start)
        carry = state, first.observation, own_state, mode
        return (first, own_first), jax.lax.scan(advance, carry, jax.random.split(key, num_steps))[1]

    run = jax.jit(run, compiler_options=QUICKLY)

    def play(seed=0, mode=0):
        (first, own_first), records = jax.device_get(run(seed, mode))
        done = records[0].terminated | records[0].truncated
        length = done.argmax() + 1 if done.any() else num_steps
        steps, own_steps = jax.tree.map(lambda x: x[:length], records)
        return Episode(first, steps, own_first, own_steps)

    return play


def keep_type(new, old):
    return new if jax.typeof(new).dtype == jax.typeof(old).dtype else new.astype(old.dtype)


def assert_same(ours, theirs):
    """The same values under the same names, whatever the containers."""
    ours, theirs = (dict(jw.tree.flatten_keys(tree)) for tree in (ours, theirs))
    assert ours.keys() == theirs.keys()
    for name, value in ours.items():
        assert value.shape == np.shape(theirs[name]), name
        np.testing.assert_allclose(value, theirs[name], rtol=1e-5, atol=1e-6, err_msg=name)


def ending(episode):
    """How the episode ended, and after how many steps."""
    steps = episode.steps
    kinds = [kind for kind in ("terminated", "truncated") if getattr(steps, kind)[-1]]
    return " and ".join(kinds), len(steps.terminated)


def batched_rollout(env, num_steps, policy=None, params=None):
    """A trajectory of four envs, in which each has ended an episode and begun another."""
    env = jw.pipe(env, jw.vectorize(4))

    def run(key):
        return jw.rollout(env, policy, key, *env.reset(key, params), num_steps, params=params)[1]

    trajectory = jax.device_get(jax.jit(run, compiler_options=QUICKLY)(jax.random.key(0)))
    space = jw.spaces.batch(env.spec.observation, num_steps, 4)
    jw.spaces.validate(space, trajectory.observation)
    assert trajectory.done[:-1].any(axis=0).all()
    return trajectory


def assert_legal(trajectory):
    """Every action was one that its mask allowed, though the masks forbade some."""
    masks = jw.tree.flatten_keys(trajectory.observation)
    masks = [mask for path, mask in dict(masks).items() if path.startswith("action_mask")]
    for mask, action in zip(masks, jax.tree.leaves(trajectory.action), strict=True):
        assert np.take_along_axis(mask, action[..., None].astype(int), -1).all()
    assert not all(mask.all() for mask in masks)


def assert_checkpoints(env, folder):
    """flax and Orbax give back a `(state, step)`. Numbered arrays stand for it, to compile less."""

    def filled(shape, number):
        if jax.dtypes.issubdtype(shape.dtype, jax.dtypes.prng_key):
            return jnp.broadcast_to(jax.random.key(number), shape.shape)
        return jax.device_put(np.full(shape.shape, number % 100).astype(shape.dtype))

    def data(tree):
        is_key = jw.spaces.sampling.is_key
        return jax.tree.map(lambda x: jax.random.key_data(x) if is_key(x) else x, tree)

    shapes, containers = jax.tree.flatten(jax.eval_shape(env.reset, jax.random.key(0)))
    saved = containers.unflatten(filled(shape, i + 1) for i, shape in enumerate(shapes))
    target = containers.unflatten(filled(shape, 0) for shape in shapes)
    with ocp.StandardCheckpointer() as orbax:
        orbax.save(folder / "checkpoint", saved)
        orbax.wait_until_finished()
        by_orbax = orbax.restore(folder / "checkpoint", target)
    for restored in by_orbax, serialization.from_bytes(target, serialization.to_bytes(saved)):
        assert jax.tree.structure(restored) == containers
        chex.assert_trees_all_equal(*jax.device_get((data(restored), data(saved))))


def assert_suggests(name, meant):
    with pytest.raises(ValueError, match=f"unknown name .* did you mean {meant}"):
        jw.make(name)


def assert_says_how_to_install(monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModuleNotFoundError, match=rf'pip install "\.\[{name.split("/")[0]}\]"'):
        jw.make(name)
