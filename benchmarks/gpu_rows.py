"""The programs that `benchmarks.launches` compiles: each job, in jaxwrap and in its peers."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import jaxwrap as jw
from benchmarks import atari, cheap, craftax, learning, plain
from benchmarks.harness import OURS
from benchmarks.job import Batch, Job, Outcome, from_jaxwrap, pipeline, vmapped
from benchmarks.peers import LIBRARIES
from examples import ppo
from jaxwrap.envs.arm import PlanarArm

SCAN, ROLLOUT = "in a scan", "through rollout"
SIZES = 1024, 16384, 10**6
_BY_HAND = "by hand"


class Program(NamedTuple):
    fn: Callable
    arguments: tuple
    steps: int


class Case(NamedTuple):
    work: str
    ours: Mapping[str, Callable[[], Program]]
    peers: Mapping[str, Callable[[], Program]]


class Sensors(jw.Env):
    """An env that is nearly free, with an observation of many small leaves."""

    def __init__(self, leaves: int):
        shapes = [(3,), (4,), (), (2, 3), (7,)]
        observation = {f"s{i:02}": jw.Box(shape=shapes[i % 5]) for i in range(leaves)}
        self.spec = jw.Spec(observation, jw.Box(-1, 1))

    def reset(self, key: jax.Array, params: Any = None) -> tuple[jax.Array, jw.TimeStep]:
        position = jax.random.uniform(key)
        return position, jw.TimeStep(self._read(position))

    def step(self, key: jax.Array, position: jax.Array, action: Any, params: Any = None) -> tuple:
        position += action
        return position, jw.TimeStep(self._read(position), position, abs(position) > 3)

    def _read(self, position: jax.Array) -> dict:
        return {
            name: position * (i + jnp.arange(leaf.size, dtype=float).reshape(leaf.shape))
            for i, (name, leaf) in enumerate(self.spec.observation.items(), 1)
        }


def _program(job: Job, space: Any, rollout: Callable, start: Callable) -> Program:
    def actions(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((job.steps, job.num_envs, *leaf.shape), leaf.dtype)

    return Program(rollout, (jax.eval_shape(start), jax.tree.map(actions, space)), job.steps)


def scanned(job: Job, space: Any, batch: Batch) -> Program:
    return _program(job, space, job.rollout(batch), lambda: job.start(batch))


def _case(job: Job, build: Callable[[], jw.Pipeline], peers: Mapping[str, Callable]) -> Case:
    def in_a_scan(make: Callable[[], Batch]) -> Program:
        return scanned(job, build().spec.action, make())

    def through_rollout() -> Program:
        env = build()
        return _program(job, env.spec.action, *job.through_rollout(env))

    ours = {SCAN: partial(in_a_scan, lambda: from_jaxwrap(build())), ROLLOUT: through_rollout}
    return Case(str(job), ours, {name: partial(in_a_scan, make) for name, make in peers.items()})


def _gymnax(name: str, num_envs: int) -> Case:
    peers = {k: partial(library, name, num_envs) for k, library in LIBRARIES.items() if k != OURS}
    job = Job(name, num_envs, steps=32)
    return _case(job, lambda: pipeline(jw.make(name), num_envs), peers)


def with_both_normalisers(env: jw.Env, num_envs: int) -> jw.Pipeline:
    return jw.pipe(pipeline(jw.pipe(env, jw.rescale_action()), num_envs), jw.normalize_reward())


def _nested(name: str, env: jw.Env, num_envs: int) -> Case:
    def reset(key: jax.Array) -> tuple:
        state, step = env.reset(key)
        return state, step.observation

    def step(key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        action = jax.tree.map(lambda x: x.clip(-1, 1), action)
        state, step = env.step(key, state, action)
        return state, Outcome(step.observation, step.reward, step.done)

    def by_hand() -> Batch:
        _, shapes = jax.eval_shape(jax.vmap(reset), jax.random.split(jax.random.key(0), num_envs))
        batch = plain.normalized(vmapped(plain.with_resets(reset, step), num_envs), shapes)
        return plain.with_scaled_rewards(batch, num_envs)

    job = Job(f"{name}, both normalisers", num_envs, steps=32)
    return _case(job, partial(with_both_normalisers, env, num_envs), {_BY_HAND: by_hand})


def added_by_normalisers(leaves: int, measure: Callable) -> float:
    """The launches that both normalisers add to a step."""
    env, job = Sensors(leaves), Job("", SIZES[1], steps=32)
    both = with_both_normalisers(env, job.num_envs)
    after, before = (
        measure(partial(scanned, job, env.spec.action, from_jaxwrap(each))).launches
        for each in (both, both.parent.parent)
    )
    return after - before


def _pixels(num_envs: int) -> Case:
    peers = {_BY_HAND: lambda: vmapped(atari.usual(), num_envs)}
    return _case(Job("Pixel stack", num_envs, steps=8), partial(atari.pixel_stack, num_envs), peers)


def _craftax(num_envs: int) -> Case:
    job = Job(craftax.NAME, num_envs, steps=32)
    peers = {"its auto-reset": lambda: craftax.own(num_envs, auto_reset=True)[1]}
    return _case(
        job, lambda: jw.pipe(jw.make(f"craftax/{job.name}"), jw.vectorize(num_envs)), peers
    )


def _brax(num_envs: int) -> Case:
    """Brax's own wrappers go back to one cached start, so they are no exact peer."""

    def by_hand() -> Batch:
        from brax import envs

        env = envs.get_environment("ant", backend="spring")

        def reset(key: jax.Array) -> tuple:
            state = env.reset(key)
            return (state, 0), state.obs

        def step(key: jax.Array, state: tuple, action: Any) -> tuple[tuple, Outcome]:
            state, time = env.step(state[0], action), state[1] + 1
            return (state, time), Outcome(
                state.obs, state.reward, (state.done != 0) | (time >= 1000)
            )

        return vmapped(plain.with_resets(reset, step), num_envs)

    def ours() -> jw.Pipeline:
        env = jw.make("brax/ant", backend="spring")
        return jw.pipe(env, jw.record_episodes(), jw.vectorize(num_envs))

    return _case(Job("brax/ant", num_envs, steps=32), ours, {_BY_HAND: by_hand})


def _ppo(num_envs: int) -> Case:
    name, config = "CartPole-v1", ppo.Config(num_envs, num_updates=10)
    arguments, steps = (jax.random.key(0),), config.num_updates * config.num_steps

    def ours() -> Program:
        env = ppo.prepare(jw.make(name), config)
        return Program(lambda key: ppo.train(env, key, config), arguments, steps)

    def theirs() -> Program:
        return Program(lambda key: learning.train_on_gymnax(name, key, config), arguments, steps)

    return Case(f"PPO on {name}, {num_envs:,} envs", {ROLLOUT: ours}, {"gymnax": theirs})


def cases() -> Iterator[Case]:
    for num_envs in SIZES:
        yield from (_gymnax(name, num_envs) for name in cheap.ENVS)
        yield _nested("PlanarArm", PlanarArm(None), num_envs)
        yield _nested("50 leaves", Sensors(50), num_envs)
        yield _ppo(num_envs)
        if num_envs < SIZES[-1]:  # a million of these do not fit
            yield _gymnax("Breakout-MinAtar", num_envs)
            yield from (_pixels(num_envs), _craftax(num_envs), _brax(num_envs))
