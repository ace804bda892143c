"""Each built-in transform beside what a user would write. See also `images`, `recorded`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxwrap as jw
from benchmarks.harness import Row, close
from benchmarks.images import LUMA, to_pixels
from benchmarks.replay import Plain, Replay, seeing, similar

_BOX = jw.Box(-2, 2, (16,))
_FLAT = Replay(jw.Spec(_BOX, _BOX), 4096)
_NESTED = Replay(jw.Spec({"a": _BOX, "b": {"c": _BOX}}, {"u": _BOX, "v": _BOX}), 4096)
_PIXELS = Replay(jw.Spec(jw.Box(shape=(80, 80, 3), dtype=np.uint8), jw.Discrete(2)), 32)


def _action(step: jw.TimeStep, action: Any) -> Any:
    return action


def _flags(step: jw.TimeStep, action: Any) -> Any:
    return step.terminated, step.truncated


def _reward(step: jw.TimeStep, action: Any) -> Any:
    return step.reward


def _info(step: jw.TimeStep, action: Any) -> Any:
    return step.info


def _acting(fn: Callable[[Any], Any]) -> Plain:
    return lambda key, memory, step, action: (None, fn(action))


def _stepping(fn: Callable[[jw.TimeStep], Any]) -> Plain:
    return lambda key, memory, step, action: (None, fn(step))


def _own(key: jax.Array) -> jax.Array:
    """A wrapper that draws must split its key from the env's, as a transform does."""
    return jax.random.split(key)[0]


def _stack(key: jax.Array, frames: Any, step: jw.TimeStep, action: Any) -> tuple:
    x = step.observation
    frames = jnp.stack([x] * 4) if frames is None else jnp.concatenate([frames[1:], x[None]])
    return frames, frames


def _delay_observation(key: jax.Array, queue: Any, step: jw.TimeStep, action: Any) -> tuple:
    queue = jnp.zeros((2, 16)) if queue is None else queue
    return jnp.concatenate([queue[1:], step.observation[None]]), queue[0]


def _delay_action(key: jax.Array, queue: Any, step: jw.TimeStep, action: Any) -> tuple:
    if queue is None:
        return jnp.zeros((2, 16)), action
    return jnp.concatenate([queue[1:], action[None]]), queue[0]


def _sticky(key: jax.Array, last: Any, step: jw.TimeStep, action: Any) -> tuple:
    if last is not None:
        action = jnp.where(jax.random.bernoulli(_own(key), 0.25), last, action)
    return action, action


def _relative(key: jax.Array, origin: Any, step: jw.TimeStep, action: Any) -> tuple:
    return step.observation, action if origin is None else (origin + action).clip(-2, 2)


def _ensemble(key: jax.Array, memory: Any, step: jw.TimeStep, chunk: Any) -> tuple:
    if memory is None:
        return (jnp.int32(0), jnp.zeros_like(chunk[1:])), chunk[0]
    count, sums = (
        jnp.minimum(memory[0] + 1, 4),
        jnp.concatenate([memory[1] + chunk[:-1], chunk[-1:]]),
    )
    return (count, sums[1:]), sums[0] / count


def _timed(fn: Callable[[jw.TimeStep, jax.Array], Any]) -> Plain:
    def plain(key: jax.Array, time: Any, step: jw.TimeStep, action: Any) -> tuple:
        time = jnp.int32(0) if time is None else time + 1
        return time, fn(step, time)

    return plain


def _record(key: jax.Array, totals: Any, step: jw.TimeStep, action: Any) -> tuple:
    if totals is None:
        return (jnp.int32(0), jnp.float32(0)), None
    totals = totals[0] + 1, totals[1] + step.reward
    return totals, totals


def _noise(key: jax.Array, memory: None, step: jw.TimeStep, action: Any) -> tuple:
    return None, step.observation + 0.1 * jax.random.normal(_own(key), (16,))


def _random_crop(key: jax.Array, corner: Any, step: jw.TimeStep, action: Any) -> tuple:
    corner = jax.random.randint(_own(key), (2,), 0, 17) if corner is None else corner
    return corner, jax.lax.dynamic_slice(step.observation, (*corner, 0), (64, 64, 3))


def _random_flip(key: jax.Array, flips: Any, step: jw.TimeStep, action: Any) -> tuple:
    flips = jax.random.bernoulli(_own(key), 0.5, (2,)) if flips is None else flips
    x = jnp.where(flips[0], step.observation[::-1], step.observation)
    return flips, jnp.where(flips[1], x[:, ::-1], x)


def _last_action(key: jax.Array, memory: None, step: jw.TimeStep, action: Any) -> tuple:
    return None, step.observation | {"last_action": action}


def _is_far(step: jw.TimeStep) -> jax.Array:
    return step.observation[0] > 1


def _case(replay: Replay, name: str, args: tuple, plain: Plain, *rest: Any, **more: Any) -> Row:
    return replay.row(name, lambda: getattr(jw, name)(*args), plain, *rest, **more)


def rows() -> Iterator[Row]:
    flat, nested, pixels = (partial(_case, replay) for replay in (_FLAT, _NESTED, _PIXELS))
    clip = partial(jnp.clip, min=-1, max=1)

    yield flat("scale_observation", (3,), seeing(lambda x: x / 3))
    yield flat("clip_observation", (-1, 1), seeing(clip))
    yield flat("rescale_observation", (0, 1), seeing(lambda x: (x + 2) / 4))
    yield flat("standardize_observation", (1, 3), seeing(lambda x: (x - 1) / 3))
    yield flat("cast_observation", (np.float16,), seeing(jnp.float16))
    yield flat("map_observation", (jnp.tanh,), seeing(jnp.tanh))
    yield flat("add_noise", (0.1,), _noise, agree=similar)

    yield flat("scale_action", (3,), _acting(lambda a: a * 3), _action)
    yield flat("clip_action", (), _acting(lambda a: a.clip(-2, 2)), _action)
    yield flat("rescale_action", (), _acting(lambda a: 2 * clip(a)), _action)
    binned = _acting(lambda a: (a + 0.5) / 2 - 2)
    discretize = partial(jw.discretize_action, 8, multidiscrete=True)
    yield _FLAT.row("discretize_action", discretize, binned, _action)
    yield flat("map_action", (jnp.tanh, _BOX), _acting(jnp.tanh), _action)
    yield flat("standardize_action", (1, 3), _acting(lambda a: 1 + a * 3), _action)
    yield flat("relative_action", ("",), _relative, _action)
    yield flat("ensemble_action", (4,), _ensemble, _action)
    yield nested("flatten_action", (), _acting(lambda a: (a[:16], a[16:])), _action)

    yield flat("clip_reward", (-1, 1), _stepping(lambda s: clip(s.reward)), _reward)
    yield flat("map_reward", (jnp.sign,), _stepping(lambda s: jnp.sign(s.reward)), _reward)

    yield nested("flatten_observation", (), seeing(lambda x: jnp.hstack([x["a"], x["b"]["c"]])))
    yield nested("flatten_keys", (), seeing(lambda x: {"a": x["a"], "b/c": x["b"]["c"]}))
    yield nested("select", ("a",), seeing(lambda x: x["a"]))
    yield nested("rename", ({"a": "z"},), seeing(lambda x: {"b": x["b"], "z": x["a"]}))
    yield nested("copy_field", ("a", "z"), seeing(lambda x: x | {"z": x["a"]}))
    widen = _stepping(lambda s: jnp.broadcast_to(s.terminated, (16,)))
    yield nested("expand_as", ("terminated", "observation/a"), widen, _info)
    yield flat("expand_done", (), _stepping(lambda s: (s.done, s.terminated, s.truncated)), _info)

    yield pixels("frame_stack", (4,), _stack)
    yield flat("delay_observation", (2,), _delay_observation)
    yield flat("delay_action", (2,), _delay_action, _action)
    yield flat("sticky_action", (0.25,), _sticky, _action, similar)
    yield nested("last_action", (), _last_action)
    yield nested("time_aware", (), _timed(lambda s, time: s.observation | {"time": time}))

    yield flat(
        "time_limit", (9,), _timed(lambda s, t: (s.terminated, s.truncated | (t >= 9))), _flags
    )
    ended = _stepping(lambda s: (s.terminated | _is_far(s), s.truncated))
    yield flat("terminate_when", (_is_far,), ended, _flags)
    yield flat("non_episodic", (), _stepping(lambda s: (False, False)), _flags)
    yield flat("record_episodes", (), _record, _info)

    gray = seeing(lambda x: to_pixels(x @ LUMA)[..., None])
    yield pixels("grayscale", (), gray, agree=partial(close, tolerance=1))
    yield pixels("crop", (8, 8, 64, 64), seeing(lambda x: x[8:72, 8:72]))
    yield pixels("channels_first", (), seeing(lambda x: x.transpose(2, 0, 1)))
    yield pixels("random_crop", (0.8,), _random_crop, agree=similar)
    yield pixels("random_flip", (), _random_flip, agree=similar)
