"""Simulated latency."""

from collections.abc import Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.core import options
from jaxwrap.core.env import Action, TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces import placeholder
from jaxwrap.spaces.fields import Field, Fields, resolve
from jaxwrap.spaces.limits import MOST_HISTORY
from jaxwrap.spaces.values import coerce
from jaxwrap.transforms.history import remembered, slide
from jaxwrap.transforms.leafwise import with_leaves
from jaxwrap.transforms.mask_fact import after_changing, is_mask


@builtin
def delay_observation(steps: options.Latency, *, fields: Fields = None) -> Transform:
    """Show the observation from `steps` steps ago, and the value nearest zero until there is one.

    Args:
        steps: A number, or `(least, most)` to draw one for each episode, both ends included.
        fields: What is delayed, all by the same time. An action mask stays current unless named.

    >>> env = jw.pipe(jw.make("Pendulum-v1"), jw.delay_observation((1, 3)))
    >>> env.reset(key)[1].observation.tolist()
    [0.0, 0.0, 0.0]
    """
    delay = _Delay.of(steps)

    def spec_fn(spec: Spec) -> Spec:
        chosen = remembered(spec.observation, fields, delay.most)
        return spec if fields is None or not delay.most else after_changing(spec, chosen)

    def blanks(field: Field, first: jax.Array) -> tuple[jax.Array, ...]:
        return (placeholder(field.space),) * delay.most

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        in_mask = is_mask(spec)
        queues, draw = (None, delay.draw(key)) if memory is None else delay.unpack(memory)

        # A mask is remembered like the rest, so that a checkpoint's layout does not depend on it.
        def show(field: Field, frames: tuple[jax.Array, ...]) -> jax.Array:
            return frames[-1] if fields is None and in_mask(field) else delay.due(frames, draw)

        chosen = remembered(spec.observation, fields, delay.most)
        queues, step = slide(spec, queues, step, chosen, blanks, show)
        return delay.pack(queues, draw), step

    return Transform(spec_fn, obs_fn, deployed=Transform())


@builtin
def delay_action(steps: options.Latency, *, fields: Fields = None) -> Transform:
    """Play each action `steps` steps late, and the action nearest zero until the first is due.

    Args:
        steps: A number, or `(least, most)` to draw one for each episode, both ends included.
        fields: What is delayed, all by the same time.

    >>> delay, spec = jw.delay_action(1), jw.Spec(jw.Box(), jw.Discrete(5))
    >>> memory, _ = delay.obs_fn(spec, key, None, jw.TimeStep(0.0))
    >>> memory, first = delay.act_fn(spec, key, memory, 3)
    >>> memory, second = delay.act_fn(spec, key, memory, 4)
    >>> int(first), int(second)
    (0, 3)
    """
    delay = _Delay.of(steps)

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        if memory is None:
            chosen = remembered(spec.action, fields, delay.most)
            queues = [(placeholder(field.space),) * delay.most for field in chosen]
            memory = delay.pack(queues, delay.draw(key))
        return memory, step

    def act_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
        action = coerce(spec.action, action, path="action")
        (queues, draw), leaves = delay.unpack(memory), jax.tree.leaves(action)
        positions = [field.position for field in resolve(spec.action, fields)]
        queues = [(*queue, leaves[position]) for queue, position in zip(queues, positions)]
        due = zip(positions, (delay.due(queue, draw) for queue in queues))
        return delay.pack([queue[1:] for queue in queues], draw), with_leaves(action, due)

    return Transform(obs_fn=obs_fn, act_fn=act_fn, deployed=Transform())


class _Delay(NamedTuple):
    """A range of latencies. One that is fixed draws nothing, and its memory is only the queues."""

    least: int
    most: int

    @classmethod
    def of(cls, steps: options.Latency) -> "_Delay":
        ends = list(steps) if isinstance(steps, tuple | list | np.ndarray) else [steps] * 2
        counts = [options.whole("steps", end, least=0, most=MOST_HISTORY) for end in ends]
        if len(counts) != 2 or counts[0] > counts[1]:
            raise ValueError(f"steps must be a number or the pair (least, most), got {steps!r}")
        return cls(*counts)

    @property
    def choices(self) -> int:
        return self.most - self.least + 1

    def draw(self, key: chex.PRNGKey) -> jax.Array | None:
        """How much less than the most an episode's latency is."""
        return jax.random.randint(key, (), 0, self.choices, jnp.int32) if self.choices > 1 else None

    def due(self, queue: Sequence[jax.Array], draw: jax.Array | None) -> jax.Array:
        """The value to hand on, of those in a queue whose oldest is first."""
        return queue[0] if draw is None else jax.lax.select_n(draw, *queue[: self.choices])

    def pack(self, queues: Memory, draw: jax.Array | None) -> Memory:
        return (queues, draw) if self.choices > 1 else queues

    def unpack(self, memory: Memory) -> tuple[Memory, jax.Array | None]:
        return memory if self.choices > 1 else (memory, None)
