"""A pipeline with `chunk_action` as one triple, whose caller plays the chunks."""

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler.dependence import reads
from jaxwrap._compiler.tracing import abstract
from jaxwrap.core.env import Action, TimeStep, blank_step
from jaxwrap.core.errors import blame
from jaxwrap.core.spec import Spec
from jaxwrap.core.stage import Chunk, Stage
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory, TypedTransform
from jaxwrap.pipeline.cache import BoundedCache
from jaxwrap.spaces import placeholder
from jaxwrap.stages.frames import FRAMES
from jaxwrap.transforms.chain import chain


def split_at_chunk(parts: Sequence[Stage]) -> tuple[Transform, Stage, Transform]:
    """What is inside the one stage that takes chunks, that stage, and what is outside it."""
    links = links_of(parts)
    found = [index for index, link in enumerate(links) if link.chunk]
    if len(found) > 1:
        names = " and ".join(repr(links[index]) for index in found)
        raise ValueError(f"{names} make chunks of chunks, which only work live; keep one of them")
    return chain(*links[: found[0]]), links[found[0]], chain(*links[found[0] + 1 :])


def links_of(parts: Sequence[Stage]) -> list[Stage]:
    return [x for part in parts for x in (part.links if isinstance(part, Transform) else [part])]


def whole_chunks(inner: Transform, stage: Stage, outer: Transform) -> Transform:
    """`inner` sees each of the env's steps, and `outer` only the last before each chunk.

    The caller does not say which step is the last. So `outer` looks at each one from the memory
    that it had when the chunk was chosen, and keeps what it made of the latest when it next acts.
    """
    chunk, specs = cast(Chunk, stage.chunk), BoundedCache(8)

    def chunked(spec: Spec) -> Spec:
        return specs.get(spec, lambda: chunk.spec_fn(_planning_ahead(inner, spec)))

    def spec_fn(spec: Spec) -> Spec:
        return outer.spec_fn(chunked(spec))

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        if memory is None:
            own, step = inner.obs_fn(spec, key, None, step)
            memory = _new_chunk(chunked(spec), None, placeholder(chunked(spec).action))
        else:
            due = jax.tree.map(
                lambda x: jnp.take(x, memory["played"], 0, mode="clip"), memory["chunk"]
            )
            own, _ = inner.act_fn(spec, key, memory["inner"], due)
            own, step = inner.obs_fn(spec, key, own, step)
            reward = jax.tree.map(jnp.add, memory["reward"], step.reward)
            memory = memory | {"played": memory["played"] + 1, "reward": reward}
        step = step.replace(reward=memory["reward"], info=step.info | {FRAMES: memory["played"]})
        latest, step = outer.obs_fn(chunked(spec), key, memory["outer"], step)
        kept = latest if memory["outer"] is None else memory["outer"]
        return memory | {"inner": own, "outer": kept, "latest": latest}, step

    def act_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
        own, latest = (None, None) if memory is None else (memory["inner"], memory["latest"])
        latest, actions = outer.act_fn(chunked(spec), key, latest, action)
        _, played = jax.lax.scan(lambda own, x: inner.act_fn(spec, key, own, x), own, actions)
        return memory and memory | _new_chunk(chunked(spec), latest, actions), played

    stages = (*inner.links, stage, *outer.links)
    return _WholeChunks(spec_fn, obs_fn, act_fn, stages)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _WholeChunks(Transform):
    """Given an env, or recorded data, it is its stages again."""

    stages: tuple[Stage, ...] = ()

    @property
    def parts(self) -> Sequence[Stage]:
        return self.stages

    def __repr__(self) -> str:
        return f"deployed({list(self.stages)})"


def _new_chunk(spec: Spec, outer: Memory, actions: Action) -> dict[str, Any]:
    """A plain dict, which a process without jaxwrap can take from an exported function."""
    reward = jax.tree.map(jnp.zeros_like, placeholder(spec.reward))
    return {
        "outer": outer,
        "latest": outer,
        "chunk": actions,
        "played": jnp.int32(0),
        "reward": reward,
    }


def _planning_ahead(inner: Transform, spec: Spec) -> Spec:
    """The spec after `inner`, whose links must be able to map a chunk before it is played."""
    for link in inner.links:
        with blame(link):
            typed = TypedTransform(link, spec)
            if _acts_on_what_it_sees(typed):
                raise ValueError(
                    "it needs each step's observation to make that step's action, so no chunk can "
                    "come out whole; put it after chunk_action"
                )
        spec = typed.outer
    return spec


def _acts_on_what_it_sees(typed: TypedTransform) -> bool:
    key, blank = jax.random.key(0), blank_step(typed.inner)

    def advance(memory: Memory, step: TimeStep) -> tuple[Memory, Action]:
        memory, action = typed.act(key, memory, placeholder(typed.takes))
        return typed.observe(key, memory, step)[0], action

    def actions(steps: TimeStep) -> Action:
        return jax.lax.scan(advance, typed.start(key, blank)[0], steps)[1]

    return bool(reads(actions, steps=abstract(blank, (2,))))
