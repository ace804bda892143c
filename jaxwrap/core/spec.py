"""What is known of an environment before it runs: its spaces, and a few facts."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxwrap.core import options
from jaxwrap.spaces import Box, Leaf, Space
from jaxwrap.spaces.masks import mask_fits
from jaxwrap.spaces.table import Description, Line, Row, lines_of
from jaxwrap.tree import named_leaves

_SPACES = ("observation", "action", "reward", "info")
_BOOKKEEPING = ("step_limit", "variants", "lost_mask")


class StepLimit(NamedTuple):
    """How `max_steps` follows from the innermost env's limit, which its params may change."""

    param: str | None = None
    """The field of the params that holds that limit, if one does."""
    frames_per_step: int | None = 1
    """The fewest frames of the innermost env in a whole step; `None` if its limit is hidden."""
    most: int | None = None
    """The limit that the stages set by themselves."""

    def steps(self, frames: Any) -> Any:
        """`max_steps`, were the innermost limit `frames`. That may be traced, or `None`."""
        if frames is None or self.frames_per_step is None:
            return self.most
        return _least(_divided(frames, self.frames_per_step), self.most)


class AgentAxis(NamedTuple):
    path: str
    """From the step, as in `"observation/agents"`."""
    axis: int
    padding: Leaf | None = None
    """If there is any, a `Box` in the leaf's shape whose `high` is true for it."""


@dataclasses.dataclass(frozen=True)
class Spec:
    """The spaces of one environment, and the facts that stages and trainers go by.

    Args:
        observation: The space of what the agent sees.
        action: The space of what it gives.
        reward: The reward's space, which a pipeline infers.
        info: The spaces of `info`, which a pipeline infers.
        max_steps: A length that no episode exceeds under the default params, or `None`.
        agents: The agents' names, if there are several.
        action_mask: The path of the observation's bools that say which actions are legal.
        clips_actions: Whether actions outside their bounds are welcome, as after `clip_action`.
        rejects_nan: Whether a NaN action raises outside `jit`.
        agent_fields: If the agents' observations come as arrays, the paths of those whose first
            axis is the agents. `None` stands for every array whose first axis is that long.
        agent_axes: After `stack_agents`, where each leaf has its agents and its padding.
        resumes_games: Whether an episode may start mid-game, as after `episodic_life`.
        step_limit: How `max_steps` follows from the params. A pipeline fills it in, so it is
            `None` in a spec that was written anew.
        variants: The specs at the ends of a tunable's range. A pipeline fills them in.
        lost_mask: Whether some actions are illegal, though no field says which any more.

    >>> jw.Spec(observation={"x": jw.Box(0, 1)}, action=jw.Discrete(2), max_steps=50).reward
    Box(-inf, inf, (), float32)
    """

    observation: Space
    action: Space
    reward: Space = dataclasses.field(default_factory=Box)
    info: Space = dataclasses.field(default_factory=dict)
    _: dataclasses.KW_ONLY
    max_steps: int | None = None
    agents: tuple[str, ...] = ()
    action_mask: str | None = None
    clips_actions: bool = False
    rejects_nan: bool = False
    agent_fields: tuple[str, ...] | None = None
    agent_axes: tuple[AgentAxis, ...] = ()
    resumes_games: bool = False
    step_limit: StepLimit | None = None
    variants: tuple["Spec", ...] = ()
    lost_mask: bool = False

    def __post_init__(self) -> None:
        for path, leaf in named_leaves(self.spaces):
            if not isinstance(leaf, Leaf):
                raise ValueError(
                    f"{path!r} of the spec is {leaf!r}; build spaces from jw.Box and jw.Discrete, "
                    "in plain dicts and tuples"
                )
        if self.max_steps is not None:
            object.__setattr__(self, "max_steps", options.whole("max_steps", self.max_steps))
        if isinstance(self.agents, str | int):
            raise ValueError(f"agents is a list of names, got {self.agents!r}")
        object.__setattr__(self, "agents", tuple(self.agents))
        if self.agent_fields is not None:
            object.__setattr__(self, "agent_fields", tuple(self.agent_fields))
        mask = self.action_mask
        if mask is not None and not mask_fits(self.observation, self.action, mask):
            raise ValueError(
                f"action_mask={mask!r} is no mask for {self.action}; give the path of a bool field "
                "of the observation that has a flag for each category, nested like the action"
            )

    @property
    def spaces(self) -> dict[str, Space]:
        """The four spaces by name, without the facts."""
        return {name: getattr(self, name) for name in _SPACES}

    def replace(self, **changes: Any) -> Self:
        """A copy with other spaces or facts. Facts of fields that are gone are forgotten.

        Args:
            **changes: Arguments of `Spec`.
        """
        if self.action_mask and "action_mask" not in changes:
            spaces = self.spaces | changes
            if not mask_fits(spaces["observation"], spaces["action"], self.action_mask):
                changes["action_mask"] = None
        if "action_mask" in changes and (self.action_mask or changes["action_mask"]):
            changes["lost_mask"] = changes["action_mask"] is None
        if self.agent_axes and "agent_axes" not in changes:
            changes["agent_axes"] = self._surviving_axes(self.spaces | changes)
        if self.variants and "variants" not in changes:
            changes["variants"] = tuple(variant.replace(**changes) for variant in self.variants)
        if self.step_limit and changes.get("max_steps", self.max_steps) != self.max_steps:
            changes.setdefault("step_limit", StepLimit(None, None, changes["max_steps"]))
        return dataclasses.replace(self, **changes)

    def with_time_limit(self, steps: options.Count) -> Self:
        """The spec of episodes that also end after `steps` steps. A tunable limit tells nothing.

        Args:
            steps: The new limit.
        """
        if options.is_tuned(steps):
            return self
        limit = self.step_limit or StepLimit()
        limit = limit._replace(most=_least(steps, limit.most))
        return self.replace(max_steps=_least(steps, self.max_steps), step_limit=limit)

    def without_time_limit(self) -> Self:
        """The spec of episodes that go on past the ends reported so far."""
        return self.replace(max_steps=None, step_limit=StepLimit(frames_per_step=None))

    def with_repeats(self, frames: int) -> Self:
        """The spec of steps that each play `frames` of these, unless the episode ends.

        Args:
            frames: How many of these steps make one.
        """
        limit = self.step_limit or StepLimit()
        each, most = limit.frames_per_step, _divided(limit.most, frames)
        limit = limit._replace(frames_per_step=each and each * frames, most=most)
        return self.replace(max_steps=_divided(self.max_steps, frames), step_limit=limit)

    def inheriting(self, inner: "Spec") -> "Spec":
        """A stage's spec. One that was written anew gets the inner facts that it does not state.

        Args:
            inner: The spec that the stage was given.
        """
        return self if self.step_limit else inner.replace(**self.spaces, **self._stated_facts())

    def table(self) -> Description:
        """The table that it prints as."""
        parts = {name: lines_of(space) for name, space in self.spaces.items()}
        facts = {name: [Line("", str(value))] for name, value in self._stated_facts().items()}
        return Description([Row("", parts | facts)])

    def _surviving_axes(self, parts: dict[str, Any]) -> tuple[AgentAxis, ...]:
        before, after = (
            dict(named_leaves({k: x[k] for k in _SPACES})) for x in (self.spaces, parts)
        )

        def survives(path: str, axis: int, padding: Leaf | None) -> bool:
            if path not in after or after[path].ndim != before[path].ndim:
                return False
            same_padding = padding is None or padding.shape == after[path].shape
            return same_padding and after[path].shape[axis] == len(self.agents)

        return tuple(each for each in self.agent_axes if survives(*each))

    def _stated_facts(self) -> dict[str, Any]:
        fields = (field for field in dataclasses.fields(self) if field.kw_only)
        facts = {
            field.name: getattr(self, field.name)
            for field in fields
            if getattr(self, field.name) != field.default
        }
        return {name: value for name, value in facts.items() if name not in _BOOKKEEPING}

    def _identity(self) -> tuple:
        # As pytrees, since a dict equals an OrderedDict that flattens in another order.
        leaves, containers = jax.tree.flatten(self.spaces)
        facts = tuple(self._stated_facts().items())
        return tuple(leaves), containers, facts, self.step_limit or StepLimit()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(tuple(jax.tree.leaves(self.spaces)))

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def _divided(frames: Any, each: int) -> Any:
    return None if frames is None else -(-frames // each)


def _least(steps: Any, other: int | None) -> Any:
    if other is None:
        return steps
    return jnp.minimum(steps, other) if isinstance(steps, jax.Array) else min(steps, other)
