"""`to_brax` with its fresh resets, beside Playground's cached resets and its `full_reset`.

All three randomise mass and friction. Episodes have the suite's length, and are staggered, so that
each call has its share of resets, and no two of those fall in one step if they need not.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

import jaxwrap as jw
from benchmarks.harness import OURS, Contender, Goal, Row, compiled, drawn, untimed
from benchmarks.job import Job, same_shapes

_CACHED, _FULL = "Playground, cached resets", "Playground, full_reset"
_EPISODE = 1000


def _changes(key: jax.Array, model: Any) -> dict[str, jax.Array]:
    mass, friction = jax.random.uniform(key, (2,), minval=0.8, maxval=1.2)
    return {"body_mass": model.body_mass * mass, "geom_friction": model.geom_friction * friction}


def _load(name: str) -> Any:
    from mujoco_playground import registry

    return registry.load(name, config_overrides={"impl": "jax"})


def _ours(job: Job) -> Contender:
    draw = jw.randomize(lambda key, model: model.tree_replace(_changes(key, model)))
    env = jw.to_brax(jw.pipe(jw.from_playground(_load(job.name), _EPISODE), draw))

    def stagger(state: Any, time: jax.Array) -> Any:
        layers = state.pipeline_state.layers
        layers = layers._replace(inner=layers.inner._replace(time=time))
        return state.replace(pipeline_state=state.pipeline_state.replace(layers=layers))

    return _contender(job, env, stagger)


def _theirs(job: Job, full_reset: bool) -> Contender:
    from mujoco_playground import wrapper

    def models(model: Any) -> tuple[Any, Any]:
        keys = jax.random.split(jax.random.key(1), job.num_envs)
        changes = jax.vmap(_changes, (0, None))(keys, model)
        axes = jax.tree.map(lambda _: None, model).tree_replace(dict.fromkeys(changes, 0))
        return model.tree_replace(changes), axes

    def stagger(state: Any, time: jax.Array) -> Any:
        return state.replace(info=state.info | {"steps": time.astype(float)})

    env = wrapper.wrap_for_brax_training(_load(job.name), _EPISODE, 1, models, full_reset)
    return _contender(job, env, stagger)


def _contender(job: Job, env: Any, stagger: Any) -> Contender:
    """Stores what Brax's PPO does."""

    def advance(state: Any, action: jax.Array) -> tuple[Any, tuple]:
        state = env.step(state, action)
        extras = [state.info[k] for k in ("truncation", "episode_done", "episode_metrics")]
        return state, (state.obs, state.reward, state.done, extras)

    state = untimed(env.reset)(jax.random.split(jax.random.PRNGKey(0), job.num_envs))
    state = stagger(state, jnp.arange(job.num_envs, dtype=jnp.int32) * _EPISODE // job.num_envs)
    actions = drawn(jw.Box(-1, 1, (env.action_size,)), job.steps, job.num_envs)
    rollout = partial(jax.lax.scan, advance)
    return compiled(rollout, state, actions, work=job.steps * job.num_envs)


def _row(job: Job, goal: float | None) -> Row:
    contenders = {
        OURS: partial(_ours, job),
        _CACHED: partial(_theirs, job, False),
        # Each of its steps costs the same, so fewer will do.
        _FULL: partial(_theirs, job._replace(steps=job.steps if goal else 1), True),
    }
    goals = [Goal(_CACHED, goal), Goal(_FULL, 1)]
    return Row(f"to_brax, {job}", contenders, goals, agree=same_shapes)


def rows() -> Iterator[Row]:
    yield _row(Job("CartpoleBalance", 1024, steps=50), 0.95)
    yield _row(Job("WalkerWalk", 125, steps=8), 0.95)
    # Its reset is 200 steps of physics, a fifth of an episode, which a cache never pays for.
    yield _row(Job("CheetahRun", 40, steps=50), None)
