"""The steps of recorded data: how many there are, and where episodes end."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.run.recordings import Aside
from jaxwrap.run.transitions import FLAGS, Record
from jaxwrap.spaces import Space
from jaxwrap.spaces.values import pair_up
from jaxwrap.tree import PyTree, named_leaves


def leading_shape(spaces: dict[str, Space], given: Record) -> tuple[int, ...]:
    """The dimensions before a step's, by the first of these spaces whose field was given."""
    for name, space in spaces.items():
        for _, leaf, part in pair_up(space, given[name], name) if name in given else ():
            return np.shape(part)[: max(np.ndim(part) - leaf.ndim, 0)]
    raise ValueError("the data has no observation, action, reward or flag to take its shape from")


def without_columns(spaces: dict[str, Space], given: Record, rank: int) -> Record:
    """Flags and rewards of shape `(T, 1)` as `(T,)`."""

    def is_column(name: str) -> bool:
        shapes = (getattr(x, "shape", None) for x in (spaces[name], given[name]))
        return next(shapes) == () and (next(shapes) or ())[rank:] == (1,)

    names = [name for name in (*FLAGS, "reward") if name in given and is_column(name)]
    return given | {name: given[name][..., 0] for name in names}


def aligned(given: Record, axis: int) -> tuple[Record, bool]:
    """Fields of one length, and whether that took making a last observation the last next one."""
    lengths = {path: np.shape(x)[axis] for path, x in named_leaves(given) if np.ndim(x) > axis}
    if len(set(lengths.values())) < 2:
        return given, False
    least = min(lengths.values())
    is_extra = all(
        n == least + (path.split("/")[0] == "observation") for path, n in lengths.items()
    )
    if not is_extra or "next_observation" in given:
        raise ValueError(
            f"the fields differ in length along axis {axis}: {lengths}. Give each one entry for "
            "every step, or the observation one more; anything else goes in extras"
        )
    for flag in (given[name] for name in FLAGS if name in given):
        if not isinstance(flag, jax.core.Tracer) and np.any(cut(np.asarray(flag), axis, 0, -1)):
            raise ValueError(
                "there is one more observation than steps, but also an end before the last step, "
                "whose final observation is missing; drop the last one, or pass a list of episodes"
            )
    seen = given["observation"]
    pair = {"observation": cut(seen, axis, 0, -1), "next_observation": cut(seen, axis, 1, None)}
    return given | pair, True


def without_last(aside: Aside, axis: int, length: int) -> Aside:
    """`aside`, with the arrays that have one entry more than `length` cut to that."""

    def shortened(x: Any) -> Any:
        return cut(x, axis, 0, length) if np.shape(x)[axis : axis + 1] == (length + 1,) else x

    return {keys: jax.tree.map(shortened, value) for keys, value in aside.items()}


def with_every_end(given: Record) -> Record:
    """Data sets often mean by `done` only a termination, and keep their timeouts beside it."""
    for name in ("terminated", "truncated"):
        done, flag = given.get("done"), given.get(name)
        if done is None or flag is None or np.shape(done) != np.shape(flag):
            continue
        if isinstance(done, jax.core.Tracer) or isinstance(flag, jax.core.Tracer):
            given = given | {"done": jnp.logical_or(done, flag)}
        elif np.any((either := np.logical_or(done, flag)) != np.asarray(done, bool)):
            given = given | {"done": either}
    return given


def missing_end(given: Record, lead: tuple[int, ...], axis: int) -> Record:
    """The `done` of a whole episode, unless its own flags say when it ends."""
    if "done" in given or given.keys() >= {"terminated", "truncated"}:
        return {}
    done = np.zeros(lead, bool)
    np.moveaxis(done, axis, 0)[-1:] = True
    for name in given.keys() & set(FLAGS):
        flag = given[name]
        done = (jnp if isinstance(flag, jax.core.Tracer) else np).logical_or(done, flag)
    return {"done": done}


def cut(tree: PyTree, axis: int, start: int, stop: int | None) -> PyTree:
    index = (*[slice(None)] * axis, slice(start, stop))
    return jax.tree.map(lambda x: x[index] if np.ndim(x) > axis else x, tree)
