"""The one protocol that everything given to `pipe` implements."""

import collections
import copy
import dataclasses
import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self, TypeVar

import chex
import jax
import numpy as np

from jaxwrap.core.env import Env
from jaxwrap.core.errors import NeedsSingleEnv
from jaxwrap.core.recipe import HasRecipe, Recipe, fingerprint

Product = TypeVar("Product")


@dataclasses.dataclass(frozen=True, eq=False)
class StageContext:
    """What a pipeline tells one of its stages."""

    name: str
    """Unique in the pipeline. It tags the stage's keys and names its statistics."""
    below: Any = None
    """The pipeline up to this stage."""
    traced: list = dataclasses.field(default_factory=list)

    def key(self, key: chex.PRNGKey, use: int = 0) -> chex.PRNGKey:
        """The stage's own key. The inner env gets `key` itself, so its draws never change."""
        # The top bit keeps the tag clear of the small integers that `split` folds in.
        tag = zlib.crc32(f"{self.name}/{use}".encode()) | 1 << 31
        return jax.random.fold_in(key, np.uint32(tag))

    def once(self, trace: Callable[[], Product]) -> Product:
        """`trace()`, or its first result if the stage is built again, as by `freeze`."""
        if not self.traced:
            self.traced.append(trace())
        return self.traced[0]

    def part(self, name: str) -> "StageContext":
        """The context of a stage inside this one."""
        return StageContext(f"{self.name}/{name}")


class Stage(HasRecipe):
    """One link of a pipeline. Implement it as a frozen dataclass with `eq=False, repr=False`."""

    shown = True
    """Whether it has a row in a pipeline's table."""

    def wrap(self, env: Env, context: StageContext) -> Env:
        """The env seen through this stage.

        Where it may not stand, it raises `NeedsSingleEnv` or `NeedsBatch` with the reason.
        """
        raise NotImplementedError

    def without_env(self, context: StageContext) -> "Stage | None":
        """The `Transform` that it is on recorded data or a robot, or `None` if it is nothing.

        A stage that steps the env has no such form.
        """
        raise NotImplementedError

    def starting_from(self, statistics: Mapping | None) -> "Stage":
        """This stage, with any values that it keeps across episodes taken from `statistics`."""
        return self

    @property
    def parts(self) -> Sequence["Stage"]:
        """The stages that take its place in a pipeline."""
        return (self,)

    @property
    def is_certain(self) -> bool:
        """Whether equal stages are certain to compute the same, and may share compiled code."""
        return self.recipe is not None and self.recipe.is_certain

    def with_recipe(self, recipe: Recipe) -> "Stage":
        stage = copy.copy(self)
        object.__setattr__(stage, "recipe", recipe)
        return stage

    def identity(self) -> Hashable:
        if self.recipe:
            return self.recipe.identity
        own: Any = self
        return fingerprint([type(self), *(getattr(self, f.name) for f in dataclasses.fields(own))])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stage) and self.identity() == other.identity()

    def __hash__(self) -> int:
        return hash(self.identity())

    def __repr__(self) -> str:
        return self.recipe.text() if self.recipe else f"{type(self).__name__}()"

    def __copy__(self) -> Self:
        stage = object.__new__(type(self))  # the default would call the factory again
        stage.__dict__.update(self.__dict__)
        return stage

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (self.recipe.build, ()) if self.recipe else super().__reduce_ex__(protocol)


def unique_names(stages: Sequence[Stage]) -> list[str]:
    """Name each stage after its factory: `add_noise`, then `add_noise_2`."""
    seen: collections.Counter[str] = collections.Counter()
    names = []
    for stage in stages:
        name = stage.recipe.name if stage.recipe else "custom"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return names


def require_single(env: Env, reason: str) -> None:
    if env.num_envs is not None or env.autoresets:
        raise NeedsSingleEnv(f"{reason}, so it goes before vectorize and autoreset")
