"""Stages that are not triples, and where a stage stands in its pipeline."""

import collections
import dataclasses
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import chex
import jax
import numpy as np

from jaxwrap.core.env import Env
from jaxwrap.core.recipe import Built


class Place(NamedTuple):
    """A stage's unique name in its pipeline, and the statistics to start it from."""

    name: str
    saved: Any = None

    def key(self, key: chex.PRNGKey, use: int = 0) -> chex.PRNGKey:
        """The stage's own key. The inner env gets `key` itself, so its draws never change."""
        # The top bit keeps the tag clear of the small integers that `split` folds in.
        tag = zlib.crc32(f"{self.name}/{use}".encode()) | 1 << 31
        return jax.random.fold_in(key, np.uint32(tag))


def places(stages: Sequence[Any]) -> list[Place]:
    """Name each stage after its factory: `add_noise`, then `add_noise_2`."""
    seen: collections.Counter[str] = collections.Counter()
    names = []
    for stage in stages:
        name = stage.recipe.name if getattr(stage, "recipe", None) else "custom"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return [Place(name) for name in names]


@dataclasses.dataclass(frozen=True, eq=False)
class Stage(Built):
    """A built-in `Env -> Env` stage. Like a transform, it is given to `pipe`."""

    wrap: Callable[[Env, Place], Env]
    batching: bool = False
    """Whether it is `autoreset` or `vectorize`."""
    preprocesses: bool = True
    """Whether a policy that was trained with it needs it outside the simulator too."""
    fixed: Callable[[Place], Any] | None = None
    """For a stage with running statistics: the `Transform` that it is when they are fixed."""
    frozen: bool = False

    def __call__(self, env: Env) -> Env:
        from jaxwrap.pipeline.pipe import pipe

        return pipe(env, self)

    def __repr__(self) -> str:
        return self.recipe.text() if self.recipe else "Stage()"


def stage_name(stage: Any, without: Sequence[str] = ()) -> str:
    if getattr(stage, "recipe", None):
        return stage.recipe.text(without)
    if callable(stage):
        return getattr(stage, "__name__", type(stage).__name__)
    return repr(stage)


class GoesBefore(ValueError):
    """The stage must come before `autoreset` and `vectorize`."""


class GoesAfter(ValueError):
    """The stage must come after `vectorize`."""


def require_single(env: Env, reason: str) -> None:
    if env.num_envs is not None or env.autoresets:
        raise GoesBefore(f"{reason}, so it goes before vectorize and autoreset")
