"""Random stacks on random spaces. JAXWRAP_STACKS and JAXWRAP_SEED set a longer or another run."""

import functools
import itertools
import os

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import HealthCheck, Phase, event, given, seed, settings
from hypothesis import strategies as st

import jaxwrap as jw
from jaxwrap._compiler import lanes
from jaxwrap.spaces.fields import NUMBERS, resolve
from tests import strategies
from tests.support import KEY, assert_same

STACKS, SEED = int(os.environ.get("JAXWRAP_STACKS", 12)), int(os.environ.get("JAXWRAP_SEED", 0))
ENVS, STEPS = 3, 5
RANDOM = ("add_noise", "random_", "sticky_action", "noop_reset", "randomize", "n((0, ", "n((1, ")
ENDING = ("time_limit", "terminate_when", "non_episodic")  # a recording has fixed the ends
WRAPPERS = ("Wrapper", "Tally", "Numbered", "Impatient")


def examples(count):
    options = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    return lambda test: seed(SEED)(
        settings(max_examples=count, phases=[Phase.generate], **options)(test)
    )


class Table(jw.Env):
    """Shows values on its bounds and between them, and tells whether its action was legal."""

    default_params = 0

    def __init__(self, observation, action, agents=()):
        if agents:
            observation, action = (dict.fromkeys(agents, space) for space in (observation, action))
        self.spec = jw.Spec(observation, action, jw.Box(-2, 2), agents=agents)
        self.values = values(observation, 8)

    def reset(self, key, params=None):
        row = (jax.random.key_data(key)[0] + jnp.uint32(params)) % 8
        return row, self.showing(row).replace(info={"lives": jnp.int32(4)})

    def step(self, key, row, action, params=None):
        row, legal = (row + 3) % 8, jw.spaces.contains(self.spec.action, action)
        info = {"legal": legal, "lives": jnp.int32(row // 2)}
        return row, self.showing(row).replace(
            reward=row / 2 - 2, terminated=row % 3 == 0, info=info
        )

    def showing(self, row):
        return jw.TimeStep(jax.tree.map(lambda x: jnp.asarray(x)[row], self.values))


def values(space, *shape):
    """Finite values of a space, two thirds of them on a bound."""
    random = np.random.default_rng(0)

    def of_leaf(leaf):
        full = shape + leaf.shape
        low, high = (
            np.clip(b, *np.array(jw.spaces.dtype_bounds(leaf.dtype), leaf.dtype))
            for b in leaf.bounds
        )
        between = np.clip(
            random.normal(0, 3, full), 0 if leaf.dtype.kind in "ub" else -9, 9
        ).astype(leaf.dtype)
        return np.choose(random.integers(0, 3, full), [low, high, np.clip(between, low, high)])

    return jax.tree.map(of_leaf, space)


def build(data):
    """A random batched pipeline. Each stage that is refused must say so by name."""
    agents = data.draw(st.sampled_from([()] * 7 + [("red", "blue")]))
    actions = st.one_of(strategies.boxes(), strategies.DISCRETES) if agents else strategies.SPACES
    env = jw.pipe(Table(data.draw(strategies.SPACES), data.draw(actions), agents))
    count = data.draw(st.integers(1, 6))
    batch_at = data.draw(st.integers(0, count))
    for index in range(count + 1):
        stage = jw.vectorize(ENVS) if index == batch_at else data.draw(strategies.stages(env.spec))
        try:
            env = jw.pipe(env, stage)
        except ValueError as error:
            assert str(error).startswith(getattr(stage, "__name__", repr(stage))), error
            event("a stage was refused")
    return env


def run(env, actions):
    """The reset, and the steps under `scan`, with other params in each env."""
    params = jw.per_env(np.arange(ENVS))

    def advance(state, inputs):
        return env.step(inputs[0], state, inputs[1], params)

    state, start = env.reset(KEY, params)
    return start, jax.lax.scan(advance, state, (jax.random.split(KEY, STEPS), actions))[1]


def assert_close(actual, expected):
    """Equal up to rounding, which differs with what XLA fuses and can tip a cast to integers."""
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        tolerance = 4e-3 if a.dtype == np.float16 else 1e-4
        # Next to the largest float, rounding also decides between it and infinity.
        a, b = (np.clip(np.asarray(x, float), *jw.spaces.dtype_bounds(x.dtype)) for x in (a, b))
        np.testing.assert_allclose(a, b, tolerance, tolerance)


@examples(STACKS)
@given(st.data())
def test_a_stack_is_refused_or_right(data):
    lanes_before, lanes.CPU = lanes.CPU, lanes.Tuning(0, 1)
    try:
        check_stack(build(data))
    finally:
        lanes.CPU = lanes_before
        if STACKS > 100:
            jax.clear_caches()


def check_stack(env):
    spec, actions = env.spec, values(env.spec.action, STEPS, ENVS)
    start, steps = jax.jit(lambda actions: run(env, actions))(actions)

    jw.spaces.validate(jw.spaces.batch(spec.observation, ENVS), start.observation)
    outputs = jw.spaces.batch(
        (spec.observation, spec.observation, spec.reward, spec.info), STEPS, ENVS
    )
    jw.spaces.validate(
        outputs, (steps.observation, steps.final_observation, steps.reward, steps.info)
    )
    assert steps.info["legal"].all()

    links = env.lineage()
    running = [i for i, stage in enumerate(env.stages) if named([stage], "normalize_")]
    for index in running:
        event("with running statistics")
        check_normaliser(links[index], links[index + 1])
    if running:
        return
    if len(env.stages) % 3 == 0:
        event("reset where")
        check_reset_where(env, actions)

    batch_at = env.stages.index(jw.vectorize(ENVS))
    single = jw.pipe(links[batch_at], *env.stages[batch_at + 1 :])
    on_the_batch = list(itertools.dropwhile(is_triple, env.stages[batch_at + 1 :]))
    if named(on_the_batch, *RANDOM):  # it splits its own key, not the env's
        return
    event("with a user's wrapper" if named(env.stages, *WRAPPERS) else "by definition")
    assert_close((start, steps), by_definition(single, actions))
    if all(map(is_triple, single.stages)) and not named(single.stages, *RANDOM, *ENDING, "'lives'"):
        event("replayed")
        check_replay(single, env, start, steps, actions)


def is_triple(stage):
    return isinstance(stage, jw.Transform)


def named(stages, *names):
    return any(name in repr(stage) for stage in stages for name in names)


def check_reset_where(env, actions):
    """The masked env goes on as from `reset`, and the others as if nothing had happened."""
    mask, key = np.arange(ENVS) == 1, jax.random.key(1)
    action = jax.tree.map(lambda x: x[0], actions)

    @jax.jit
    def results():
        running = env.step(KEY, env.reset(KEY)[0], action)
        starts = running, env.reset(key), env.reset_where(key, *running, mask)
        return [(step, env.step(key, state, action)[1]) for state, step in starts]

    kept, fresh, got = jax.device_get(results())
    pick = lambda old, new: np.stack([old[0], new[1], old[2]])  # noqa: E731
    assert_close(got, jax.tree.map(pick, kept, fresh))


def check_normaliser(before, after):
    """Against means and variances of all the samples so far, in float64."""
    actions = values(after.spec.action, STEPS, ENVS)
    (raw_start, raw), (start, steps) = jax.jit(lambda a: (run(before, a), run(after, a)))(actions)
    options = after.stages[-1].recipe.given()
    part = "reward" if "gamma" in options else "observation"
    kept = "observation" if part == "reward" else "reward"
    assert_close(*((getattr(x, kept), x.done, x.info) for x in (steps, raw)))

    def leaf(tree, field):
        return np.asarray(jax.tree.leaves(tree)[field.position], float)

    for field in resolve(getattr(before.spec, part), options.get("fields"), NUMBERS, blocks=True):
        axes = {each.path: each.axis for each in before.spec.agent_axes}
        axis = axes.get(f"{part}/{field.path}".rstrip("/"))
        field = field._replace(option=axis)
        if part == "reward":
            rewards, returns = leaf(raw.reward, field), []
            ends = np.asarray(raw.done).reshape(STEPS, ENVS, *[1] * field.space.ndim)
            total = np.zeros_like(rewards[0])
            for t in range(STEPS):
                returns.append(options["gamma"] * total + rewards[t])
                total = np.where(ends[t], 0, returns[-1])
                got = leaf(steps.reward, field)[t]
                assert_normalised(got, rewards[t], returns, options["clip"], field, False)
            continue
        seen = [leaf(raw_start.observation, field)]
        assert_normalised(leaf(start.observation, field), seen[0], seen, options["clip"], field)
        for t in range(STEPS):
            seen.append(leaf(raw.observation, field)[t])
            for name in "observation", "final_observation":
                got, given = (leaf(getattr(x, name), field)[t] for x in (steps, raw))
                assert_normalised(got, given, seen, options["clip"], field)


@np.errstate(all="ignore")
def assert_normalised(got, given, batches, clip, field, centred=True):
    samples, over = np.concatenate(batches), {"axis": 0, "keepdims": True}
    if field.option is not None:  # the axis of the agents, which are pooled
        over["axis"] = 0, field.option + 1
    samples = np.ma.masked_where(~(abs(samples) < 1e15), samples)
    mean, variance = np.ma.filled(samples.mean(**over), 0), np.ma.filled(samples.var(**over), 1)
    # Float32 holds the samples and their mean to about this, which bounds the right answer.
    blur, spread = 1e-6 * np.ma.filled(abs(samples).max(**over), 0), np.sqrt(variance + 1e-8)
    ends = [
        (given - centred * (mean + shift)) / np.maximum(spread + wider, 1e-4)
        for shift in (-blur, blur)
        for wider in (-blur, blur)
    ]
    ends = np.where(field.selected, np.clip(ends, -(clip or np.inf), clip or np.inf), given)
    assert_close(got, np.clip(got, ends.min(0), ends.max(0)))


def by_definition(env, actions):
    """`vectorize` spelled out, from a Python loop: no auto-reset inside, and a plain `where`.

    Episodes start from `reset` alone unless a stage has a restart, which rules out leaks.
    """

    @jax.jit
    @jax.vmap
    def advance(params, key, state, action, is_first):
        step_key, reset_key = jax.random.split(key)
        state, step = env.step(step_key, state, action, params)
        fresh, first = env.reset(jnp.where(is_first, key, reset_key), params)
        if named(env.stages, "Numbered", "episodic_life"):
            pick = functools.partial(jnp.where, is_first)
            fresh, first = jax.tree.map(pick, (fresh, first), env.restart(reset_key, state, params))
        state, observation = jax.tree.map(
            lambda new, old: jnp.where(step.done | is_first, new, old),
            (fresh, first.observation),
            (state, step.observation),
        )
        return (
            state,
            step.replace(observation=observation, final=step.observation),
            first.replace(final=first.observation),
        )

    advance, keys = functools.partial(advance, np.arange(ENVS)), jax.random.split(KEY, ENVS)
    blank = jax.tree.map(
        lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(jax.vmap(env.reset), keys)[0]
    )
    state, _, start = advance(
        keys, blank, jax.tree.map(lambda x: x[0], actions), np.ones(ENVS, bool)
    )
    steps = []
    for t, key in enumerate(jax.random.split(KEY, STEPS)):
        action = jax.tree.map(lambda x, t=t: x[t], actions)
        state, step, _ = advance(jax.random.split(key, ENVS), state, action, np.zeros(ENVS, bool))
        steps.append(step)
    return start, jax.tree.map(lambda *xs: np.stack(xs), *steps)


def as_trajectory(start, steps, actions):
    seen = jax.tree.map(
        lambda a, b: np.concatenate([np.asarray(a)[None], np.asarray(b)[:-1]]),
        start.observation,
        steps.observation,
    )
    return jw.Trajectory(
        seen,
        actions,
        steps.reward,
        steps.terminated,
        steps.truncated,
        next_observation=steps.final_observation,
    )


def check_replay(single, env, start, steps, actions):
    raw = jw.pipe(env.source, jw.vectorize(ENVS))
    recorded = as_trajectory(
        *jax.jit(lambda a: run(raw, a))(values(raw.spec.action, STEPS, ENVS)), actions
    )
    replayed = jw.apply(single, raw.spec, recorded, actions="agent")
    replayed = replayed.replace(action=None, info=None)
    assert_close(replayed, as_trajectory(start, steps, None))


@examples(max(STACKS // 4, 10))
@given(strategies.SPACES)
def test_samples_are_contained_and_flatten_there_and_back(space):
    @jax.jit
    def there_and_back(key):
        value = jw.spaces.sample(space, key, 5)
        return (
            value,
            (vector := jw.spaces.flatten(space, value)),
            jw.spaces.unflatten(space, vector),
        )

    value, vector, back = there_and_back(KEY)
    for example in value, back:
        jw.spaces.validate(jw.spaces.batch(space, 5), example)
    jw.spaces.validate(jw.spaces.batch(jw.spaces.flatten_space(space), 5), vector)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(value))
    for a, b in zip(jax.tree.leaves(value), jax.tree.leaves(back)):
        exact = abs(np.asarray(a, float)) <= 2**24  # all that float32 can promise for integers
        assert_same(np.asarray(a)[exact], np.asarray(b)[exact])


SPACE = {"a": {"b": jw.Box(shape=(3, 4)), "0": jw.Box()}, "b": (jw.Box(shape=(2,)), jw.Discrete(2))}
INDICES = st.one_of(st.integers(-5, 5), st.slices(4), st.just(...))
PARTS = st.one_of(
    st.sampled_from(["a", "b", "*", "", None, 1.5, (), [(0, 2), ()], [[]], 10**30]), INDICES
)


@examples(max(10 * STACKS, 500))
@given(
    st.one_of(
        st.text("ab01*/.[]:, -", max_size=12),
        st.text(max_size=5),
        st.lists(PARTS, max_size=4).map(tuple),
    )
)
def test_any_selector_resolves_or_is_refused(selector):
    try:
        fields = resolve(SPACE, selector, blocks=True)
    except ValueError as error:
        assert len(str(error)) > 30
    else:
        assert fields and all(field.mask is None or field.mask.any() for field in fields)


@examples(max(STACKS, 200))
@given(st.lists(st.one_of(st.integers(-3, 2), st.slices(3)), min_size=1, max_size=2))
def test_a_written_block_selects_what_numpy_does(index):
    def written(dim):
        parts = (dim.start, dim.stop, dim.step) if isinstance(dim, slice) else (dim,)
        return ":".join("" if part is None else str(part) for part in parts)

    expected = np.zeros((3, 4), bool)
    expected[tuple(index)] = True
    if expected.any():
        (field,) = resolve(SPACE, f"a/b[{', '.join(map(written, index))}]", blocks=True)
        assert_same(np.broadcast_to(field.mask, (3, 4)), expected)
