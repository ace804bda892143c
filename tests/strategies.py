"""Hypothesis strategies for spaces and stages."""

from collections import OrderedDict, namedtuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from hypothesis import strategies as st

import jaxwrap as jw

Pair = namedtuple("Pair", "b a")


class FlaxPair(struct.PyTreeNode):
    b: object
    a: object


@chex.dataclass(frozen=True)
class ChexPair:
    b: object
    a: object


SHAPES = st.sampled_from([(), (1,), (3,), (2, 3), (5, 4), (4, 6, 3)])
DTYPES = [
    "float32",
    "float32",
    "float32",
    "float16",
    "float64",
    "uint8",
    "int8",
    "int32",
    "uint32",
    "bool",
]


@st.composite
def boxes(draw):
    dtype, shape = jax.dtypes.canonicalize_dtype(draw(st.sampled_from(DTYPES))), draw(SHAPES)
    least, most = jw.spaces.dtype_bounds(dtype)
    ends = [0, 1, -1, 3, 100, -7, least, most]
    if dtype.kind == "f":
        ends += [0.1, -1 / 3, 1e-3, 1e4, most / 3, least / 3]
    ends = [end for end in ends if least <= end <= most]
    low, high = sorted([draw(st.sampled_from(ends)), draw(st.sampled_from(ends))])
    if shape and draw(st.booleans()):  # bounds that differ along the last axis
        high = np.where(np.arange(shape[-1]) % 2, np.array(low, dtype), np.array(high, dtype))
    open_low, open_high = (draw(st.integers(0, 5)) == 5 for _ in range(2))
    return jw.Box(None if open_low else low, None if open_high else high, shape, dtype)


DISCRETES = st.builds(
    jw.Discrete,
    st.sampled_from([1, 4, [2, 3]]),
    dtype=st.sampled_from(["int32", "uint8"]),
    start=st.integers(0, 2),
)
CONTAINERS = [
    lambda a, b: {"b": b, "a": a},
    lambda a, b: OrderedDict(b=b, a=a),
    lambda a, b: (a, b),
    lambda a, b: [a, b],
    lambda a, b: {"a": a, "none": None, "empty": {}},
    *(Pair, FlaxPair, ChexPair),
]
SPACES = st.recursive(
    st.one_of(boxes(), boxes(), boxes(), DISCRETES),
    lambda inner: st.builds(
        lambda make, a, b: make(a=a, b=b), st.sampled_from(CONTAINERS), inner, inner
    ),
    max_leaves=4,
)


def selectors(space):
    paths = list(jw.tree.flatten_keys(space))
    return st.sampled_from(paths + [path.split("/")[0] for path in paths] + [f"{paths[0]}[0]"])


class Tally(jw.Wrapper):
    """Keeps a count beside the inner state, and halves the reward."""

    def __init__(self, env):
        super().__init__(env)
        self.spec = env.spec.replace(reward=jax.tree.map(unbounded, env.spec.reward))

    def reset(self, key, params=None):
        state, step = self.env.reset(key, params)
        return {"count": 0, "inner": state}, step

    def step(self, key, state, action, params=None):
        inner, step = self.env.step(key, state["inner"], action, params)
        reward = jax.tree.map(lambda x: x / 2, step.reward)
        return {"count": state["count"] + 1, "inner": inner}, step.replace(reward=reward)


def unbounded(leaf):
    return jw.Box(shape=leaf.shape)


class Numbered(Tally):
    """Its count outlives episodes, and every fourth step ends one."""

    def restart(self, key, ended, params=None):
        state, step = super().restart(key, ended, params)
        return state | {"count": ended["count"]}, step

    def step(self, key, state, action, params=None):
        state, step = super().step(key, state, action, params)
        return state, step.replace(truncated=step.truncated | (state["count"] % 4 == 0))


class Impatient(jw.Wrapper):
    def step(self, key, state, action, params=None):
        state, step = self.env.step(key, state, action, params)
        return state, step.replace(terminated=step.terminated | ~step.info["legal"])


@jw.register
def registered(stage):
    return stage


SIZE = jw.tunable("size", 0.5, 0.1, 3)
TUNED = st.sampled_from(
    [
        *(jw.add_noise(SIZE), jw.sticky_action(jw.tunable("chance", 0.5))),
        *(jw.time_limit(jw.tunable("steps", 2)), jw.clip_reward(-1, SIZE), jw.clip_action(0, SIZE)),
        *(jw.clip_observation(0, SIZE), jw.scale_observation(SIZE), jw.scale_action(SIZE)),
        *(jw.rescale_observation(0, SIZE), jw.rescale_action(0, SIZE)),
        *(jw.standardize_observation(SIZE, SIZE), jw.standardize_action(SIZE, SIZE)),
        *(jw.ensemble_action(2, SIZE), jw.random_shift(jw.tunable("pad", 1))),
    ]
)


def shown_shift(key, params):
    shift = jax.random.randint(key, (), 0, 8)
    return shift, shift


TASKS = [
    *(jw.trials(2), jw.episodic_life(), jw.record_episodes({"lives": "sum", "legal": "last"})),
    *(jw.randomize(shown_shift, into) for into in ("info/shift", "observation/shift")),
]


def stages(spec):
    """Built-in stages, users' wrappers, and either as the product of a user's factory."""
    built_in = built_in_stages(spec)
    wrappers = st.sampled_from([jw.Wrapper, Tally, Numbered, Impatient])
    triples = built_in.filter(lambda stage: isinstance(stage, jw.Transform))
    running = st.sampled_from([jw.normalize_observation(), jw.normalize_reward(0.9, None)])
    kinds = [built_in] * 7 + [wrappers, running, built_in.map(registered), wrappers.map(registered)]
    kinds.append(st.builds(jw.chain, triples, triples).map(registered))
    kinds += [TUNED, st.sampled_from(TASKS)] + [st.just(jw.stack_agents())] * 6 * bool(spec.agents)
    return st.sampled_from(kinds).flatmap(lambda kind: kind)


def built_in_stages(spec):
    """Stages that often suit the spec, and sometimes do not."""
    field, size = selectors(spec.observation), st.integers(1, 3)
    fields = st.one_of(st.none(), st.none(), field)
    number = st.sampled_from([3, 0.1, -0.7, 255, 1e-3, 2])
    ranges = st.sampled_from([(-1, 1), (0, 1), (0.1, 0.7), (2, 200)])
    latency = st.one_of(size, st.tuples(st.integers(0, 1), size))
    distribution = st.sampled_from(["normal", "uniform"])
    return st.one_of(
        st.builds(jw.scale_observation, number, fields=fields),
        st.builds(jw.scale_action, number),
        st.builds(jw.standardize_action, number, number.map(abs)),
        st.builds(jw.relative_action, field),
        st.builds(jw.chunk_action, size, st.sampled_from([None, 1])),
        st.builds(jw.ensemble_action, size, number),
        st.builds(jw.random_shift, size, fields=fields),
        st.builds(jw.standardize_observation, number, number.map(abs), fields=fields),
        *(
            st.builds(lambda ends, fields, make=make: make(*ends, fields=fields), ranges, fields)
            for make in (jw.clip_observation, jw.rescale_observation)
        ),
        *(
            ranges.map(lambda ends, make=make: make(*ends))
            for make in (jw.clip_action, jw.rescale_action, jw.clip_reward)
        ),
        st.builds(jw.cast_observation, st.sampled_from(DTYPES), fields=fields),
        st.builds(jw.flatten_observation, fields=fields),
        st.builds(jw.select, field),
        st.builds(lambda old: jw.rename({old: "moved"}), field),
        st.builds(jw.copy_field, field, st.just("copy")),
        st.builds(lambda like: jw.expand_as("reward", f"observation/{like}"), field),
        st.builds(jw.frame_stack, size, st.sampled_from([None, 0, -1]), fields=fields),
        st.builds(jw.resize, st.integers(1, 7), st.integers(1, 7)),
        st.builds(jw.crop, st.just(1), st.just(0), size, size),
        st.builds(jw.delay_observation, latency, fields=fields),
        st.builds(jw.delay_action, latency),
        st.builds(jw.discretize_action, size, st.booleans()),
        st.builds(jw.time_limit, size),
        st.builds(jw.frame_skip, size, st.booleans()),
        st.builds(jw.noop_reset, size),
        st.builds(jw.add_noise, number.map(abs), distribution, fields=fields),
        st.builds(jw.normalize_observation, fields=fields),
        *map(st.just, PLAIN),
    )


PLAIN = [
    *(
        jw.flatten_action(),
        jw.flatten_keys(),
        jw.expand_done(),
        jw.grayscale(),
        jw.channels_first(),
    ),
    *(jw.random_crop(), jw.random_flip(), jw.sticky_action(0.5), jw.last_action(), jw.time_aware()),
    *(jw.record_episodes(), jw.non_episodic(), jw.normalize_reward()),
    jw.terminate_when(lambda step: jnp.any(jw.tree.ravel(step.reward) > 1)),
]
