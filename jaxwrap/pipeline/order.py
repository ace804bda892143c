"""Finding an order of stages that works, for the error that refuses one."""

import collections
from collections.abc import Iterator, Sequence

from jaxwrap.core.errors import NeedsBatch, NeedsSingleEnv, NeedsWholeGames
from jaxwrap.core.stage import Stage
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.pipeline.registry import FACTORIES

_MOST_ATTEMPTS = 24


def advice(built: Pipeline, pending: Sequence[Stage]) -> str:
    """The remedy when `pending[0]` may not follow `built`. Any order that it names was built."""
    batch = FACTORIES["vectorize"].build(1)
    orders = collections.deque([[*built.stages, *pending]])
    tried: list[list[int]] = []
    while orders and len(tried) < _MOST_ATTEMPTS:
        order = orders.popleft()
        if (ids := list(map(id, order))) in tried:
            continue
        tried.append(ids)
        links, error = _attempt(built.lineage()[0], order)
        if error is None:
            names = ("vectorize(num_envs)" if stage is batch else repr(stage) for stage in order)
            return f"Use pipe(env, {', '.join(names)})"
        orders.extendleft(reversed(list(_repairs(order, links, error, batch))))
    if built.host_simulator:
        return (
            "But a simulator is a batch that resets itself, and it cannot replay a step. Do this "
            "inside it, by its own options (such as max_episode_steps=) or Gymnasium's wrappers"
        )
    return "No other order of these stages was found to work, so change or remove this one"


def _attempt(bare: Pipeline, order: Sequence[Stage]) -> tuple[list[Pipeline], Exception | None]:
    """The pipeline after each stage, as far as they can be built."""
    links = [bare]
    try:
        for stage in order:
            links.append(links[-1].then(stage))
    except Exception as error:  # a user's function may raise anything on another spec
        return links, error
    return links, None


def _repairs(
    order: list[Stage], links: list[Pipeline], error: Exception, batch: Stage
) -> Iterator[list[Stage]]:
    """Orders that put right the stage at which `links` stopped."""
    failed = len(links) - 1
    if isinstance(error, NeedsSingleEnv):
        kinds = [(link.num_envs, link.autoresets) for link in links]
        if batching := [index for index in range(failed) if kinds[index] != kinds[index + 1]]:
            yield _moved(order, [failed], batching[0])
            yield _moved(order, batching, failed + 1)
    elif isinstance(error, NeedsWholeGames):
        if first := next(index for index, link in enumerate(links) if link.spec.resumes_games):
            yield _moved(order, [failed], first - 1)
    elif isinstance(error, NeedsBatch):
        for index in range(failed + 1, len(order)):
            if _attempt(links[-1], [order[index]])[0][-1].num_envs:
                yield _moved(order, [index], failed)
                yield _moved(order, [failed], index + 1)
                return
        yield [*order[:failed], batch, *order[failed:]]


def _moved(order: list[Stage], indices: list[int], before: int) -> list[Stage]:
    staying = [(index, stage) for index, stage in enumerate(order) if index not in indices]
    return [
        *(stage for index, stage in staying if index < before),
        *(order[index] for index in indices),
        *(stage for index, stage in staying if index >= before),
    ]
