"""Playing a chunk of actions as one step."""

import dataclasses

import jax

from jaxwrap.core import options
from jaxwrap.core.env import Action, Env
from jaxwrap.core.spec import Spec
from jaxwrap.core.stage import Chunk, StageContext
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces.limits import MOST_HISTORY
from jaxwrap.spaces.values import coerce
from jaxwrap.stages.base import CallableStage
from jaxwrap.stages.skip import FrameSkip, with_frames
from jaxwrap.transforms.ensemble import with_chunks


@builtin
def chunk_action(size: int, execute: int | None = None) -> CallableStage:
    """Take `size` actions at once, and play them in turn, up to an episode's end.

    Rewards are summed, and `info["num_env_frames"]` counts the actions played. It goes before
    `vectorize`.

    Args:
        size: How many actions the agent gives, along a new first axis.
        execute: How many of them are played before it is asked again; by default all.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.chunk_action(4, execute=3))
    >>> float(env.step(key, env.reset(key)[0], [0, 1, 0, 1])[1].reward)
    3.0
    """
    options.whole("size", size, most=MOST_HISTORY)
    played = size if execute is None else options.whole("execute", execute, most=size)

    def spec_fn(spec: Spec) -> Spec:
        return with_chunks(with_frames(spec.with_repeats(played), played), size)

    return _ChunkStage(Chunk(size, played, spec_fn))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _ChunkStage(CallableStage):
    chunk: Chunk = dataclasses.field()

    def wrap(self, env: Env, context: StageContext) -> Env:
        return _Chunked(env, context, self.chunk)


class _Chunked(FrameSkip):
    def __init__(self, env: Env, context: StageContext, chunk: Chunk):
        super().__init__(env, context, chunk.execute, None, None)
        self.spec = chunk.spec_fn(env.spec)

    def action_at(self, action: Action, index: jax.Array) -> Action:
        return jax.tree.map(lambda x: x[index], coerce(self.spec.action, action, path="action"))
