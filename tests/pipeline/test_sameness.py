"""A pipeline runs the code and the values that it was built from, and no other's."""

import argparse
import dataclasses
import functools
import gc
import pickle
import weakref

import attrs
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from tests.support import KEY, Drift, Script, assert_same, column, play


class Pays(jw.Env):
    __slots__ = ()
    spec = jw.Spec(jw.Box(), jw.Discrete(2))

    def reset(self, key, params=None):
        return jnp.float32(0), jw.TimeStep(0.0)

    def step(self, key, state, action, params=None):
        return state, jw.TimeStep(0.0, self.amount * (1 if params is None else params))


class Slotted(Pays):
    __slots__ = ("amount",)

    def __init__(self, amount):
        self.amount = amount


@attrs.frozen
class Attrs(Pays):
    amount: float


@dataclasses.dataclass
class Declared(Pays):
    size: int = 0


class Undeclared(Declared):
    def __init__(self, amount):
        super().__init__()
        self.amount = amount


class Circular(Slotted):
    def __init__(self, amount):
        super().__init__(amount)
        self.unwrapped = self


class Configured(Pays):
    def __init__(self, config):
        self.config = config

    @property
    def amount(self):
        return self.config.amount


def paid(env, **options):
    state, _ = env.reset(KEY, **options)
    return env.step(KEY, state, env.sample_action(KEY))[1].reward.mean().item()


@functools.partial(jax.jit, static_argnums=0)
def paid_under_jit(env):
    return env.step(KEY, env.reset(KEY)[0], env.sample_action(KEY))[1].reward.mean()


@pytest.mark.parametrize("kind", [Slotted, Attrs, Undeclared, Circular])
def test_any_kind_of_object_runs_its_own_values(kind):
    envs = [jw.pipe(kind(amount), jw.vectorize(2)) for amount in (1.0, 2.0)]
    assert list(map(paid, envs)) == list(map(paid_under_jit, envs)) == [1, 2]


CONFIG = argparse.Namespace(amount=0.0)
SOURCE = Configured(CONFIG)


def times_config(reward):
    return reward * CONFIG.amount


class TimesConfig(jw.Wrapper):
    def step(self, key, state, action, params=None):
        state, step = self.env.step(key, state, action, params)
        return state, step.replace(reward=times_config(step.reward))


SHARED_CHAIN = jw.chain(jw.map_reward(times_config))
WHOLE_CHAIN = jw.Transform(*SHARED_CHAIN)
READERS = {
    "env": lambda: jw.pipe(SOURCE),
    "function": lambda: jw.pipe(Slotted(1.0), jw.map_reward(times_config)),
    "built-in env": lambda: jw.pipe(jw.make("CartPole-v1"), jw.map_reward(times_config)),
    "chain": lambda: jw.pipe(Slotted(1.0), SHARED_CHAIN),
    "chain's functions": lambda: jw.pipe(Slotted(1.0), WHOLE_CHAIN),
    "wrapper": lambda: jw.pipe(Slotted(1.0), TimesConfig),
    "randomize": lambda: jw.pipe(Drawn(), jw.randomize(lambda key, p: times_config(p))),
    "stop_when": lambda: jw.pipe(
        Slotted(1.0), jw.frame_skip(2, stop_when=lambda step: step.reward >= CONFIG.amount)
    ),
}


class Drawn(Pays):
    amount, default_params = 1.0, 1.0


@pytest.mark.parametrize("name", READERS)
def test_a_sweep_over_a_config_runs_each_value_however_late(name):
    envs = []
    for CONFIG.amount in 1.0, 2.0:
        envs.append(jw.pipe(READERS[name](), jw.vectorize(2), jw.normalize_observation()))
    CONFIG.amount = 0.5
    assert list(map(paid, envs)) == list(map(paid_under_jit, envs)) == [1, 2]
    statistics = jw.statistics(envs[0].reset(KEY)[0])
    assert [paid(jw.freeze(env), statistics=statistics) for env in envs] == [1, 2]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "read",
    [
        lambda table, r: jnp.asarray(table)[r.astype(int)],
        lambda table, r: (r * table)[1],
        lambda table, r: jax.jit(lambda r: r * table)(r)[1],
        lambda table, r: r * table[1, ...],
    ],
)
def test_an_edit_in_place_reaches_only_later_pipelines(read, dtype):
    table = np.array([1, 2], dtype)
    before = jw.pipe(Slotted(1.0), jw.map_reward(functools.partial(read, table)))
    table[:] = 5
    after = jw.pipe(Slotted(1.0), jw.map_reward(functools.partial(read, table)))
    jax.clear_caches()
    assert [paid(before), paid(after)] == [2, 5]


def test_a_trace_that_would_see_a_changed_value_is_refused():
    source = Slotted(1.0)
    env, wrapped = jw.pipe(source), jw.pipe(Slotted(1.0), TimesConfig)
    assert env.step(KEY, env.reset(KEY)[0], 0, 3.0)[1].reward == 3
    source.amount, CONFIG.amount = 2.0, CONFIG.amount + 1
    assert paid(env) == 1 and paid(jw.pipe(source)) == 2
    with pytest.raises(ValueError, match=r"Slotted no longer computes.*Build the pipeline again"):
        env.step(KEY, env.reset(KEY)[0], 0, jnp.int32(3))
    with pytest.raises(ValueError, match="TimesConfig no longer computes"):
        jw.checked(wrapped)


def test_a_wrapper_that_computes_when_it_is_made_can_be_built_again():
    class Weighted(jw.Wrapper):
        def __init__(self, env):
            super().__init__(env)
            self.weight = jnp.ones(()) * 3

        def step(self, key, state, action, params=None):
            state, step = self.env.step(key, state, action, params)
            return state, step.replace(reward=self.weight * step.reward)

    def evaluated():
        env = jw.pipe(Slotted(1.0), jw.vectorize(2), jw.normalize_observation(), Weighted)
        state, _ = jw.freeze(env).reset(KEY, statistics=jw.statistics(env.reset(KEY)[0]))
        return jw.freeze(env).step(KEY, state, env.sample_action(KEY))[1].reward[0]

    assert evaluated() == jax.jit(evaluated)() == 3


@jw.register
def scaled_by_config():
    return jw.map_reward(times_config)


def test_equal_products_of_a_users_factory_share_no_code():
    envs = []
    for CONFIG.amount in 1.0, 2.0:
        envs.append(jw.pipe(jw.make("CartPole-v1"), scaled_by_config()))
    assert envs[0] == envs[1] and list(map(paid, envs)) == [1, 2]


@jw.register
def own_env(amount):
    return jw.pipe(Slotted(amount), jw.time_limit(3))


def test_pipelines_are_equal_when_they_are_sure_to_be():
    source = Slotted(1.0)
    assert jw.pipe(source, jw.map_reward(abs)) == jw.pipe(source, jw.map_reward(abs))
    assert jw.pipe(source) != jw.pipe(Slotted(1.0))
    assert own_env(1.0) == pickle.loads(pickle.dumps(own_env(1.0))) != own_env(2.0)
    assert paid(pickle.loads(pickle.dumps(jw.pipe(Undeclared(2.0), TimesConfig)))) == times_config(
        2
    )


def test_built_in_pipelines_share_their_code_and_a_freeze_is_made_once():
    def build():
        return jw.pipe(jw.make("CartPole-v1"), jw.clip_reward(0, 0.5), jw.vectorize(2))

    assert build().cached("mark", object) is build().cached("mark", object)
    own = jw.pipe(Drift(), jw.vectorize(2), jw.normalize_reward())
    assert jw.freeze(own) is jw.freeze(own)


def test_a_discarded_env_goes():
    source = Drift()
    env = jw.pipe(source, TimesConfig, jw.map_reward(abs), jw.vectorize(2), jw.normalize_reward())
    play(env, 1)
    references = list(map(weakref.ref, (source, env)))
    del source, env
    for _ in range(4):  # each of JAX's caches lets go of the next
        gc.collect()
    assert [reference() for reference in references] == [None, None]


def renamed(name, stage):
    def factory():
        return stage

    factory.__name__ = name
    return jw.register(factory)()


def test_a_registered_stage_behaves_as_itself():
    limited = jw.pipe(jw.make("CartPole-v1"), renamed("short", jw.time_limit(50)))
    assert limited.spec.max_steps == 50
    clipped = jw.checked(jw.pipe(Drift(), renamed("safe", jw.clip_action())))
    jw.raise_if_invalid(clipped.step(KEY, clipped.reset(KEY)[0], 9.0)[0])
    with pytest.raises(ValueError, match="NaN"):
        clipped.step(KEY, clipped.reset(KEY)[0], np.nan)

    parts = jw.frame_stack(2), jw.normalize_observation()
    batch = jw.pipe(Script(end=2), jw.vectorize(2))
    named, plain = jw.pipe(batch, renamed("both", jw.chain(*parts))), jw.pipe(batch, *parts)
    assert_same(play(named, 3), play(plain, 3))


def test_a_built_in_name_gives_a_users_stage_nothing():
    env = jw.pipe(
        Drift(), renamed("clip_action", jw.Transform()), renamed("time_limit", jw.chain())
    )
    assert env.spec.max_steps is None
    watched = jw.checked(env)
    with pytest.raises(ValueError, match="'action' outside"):
        jw.raise_if_invalid(watched.step(KEY, watched.reset(KEY)[0], 9.0)[0])
    with pytest.raises(ValueError, match="a name of its own"):
        jw.to_config(env)


def test_an_edited_built_in_is_the_users():
    def doubled(spec, key, memory, step):
        return memory, step.replace(reward=2 * step.reward)

    stages = jw.non_episodic(), dataclasses.replace(jw.non_episodic(), obs_fn=doubled)
    envs = [jw.pipe(jw.make("CartPole-v1"), stage) for stage in stages]
    assert [column(play(env, 1), "reward") for env in envs] == [[0, 1], [0, 2]]


def test_a_jitted_method_sees_the_value_of_each_build():
    class Jitted(Slotted):
        step = jax.jit(Pays.step, static_argnums=0)

    source, envs = Jitted(0.0), []
    for source.amount in 1.0, 2.0, 3.0:
        envs.append(jw.pipe(source))
    assert list(map(paid, envs)) == [1, 2, 3]


def test_editing_the_default_params_changes_no_pipeline():
    env = jw.pipe(Drift())
    params = env.default_params
    params["scale"] = 0.0
    assert env.reset(KEY, params)[1].observation == 0 < env.reset(KEY)[1].observation
    assert env.default_params["scale"] == 1


def test_a_wrapper_gets_the_default_params_and_may_hand_them_on_as_constants():
    class Sized(Pays):
        amount, default_params = 1.0, 3

        def reset(self, key, params=None):
            return jnp.zeros(params).sum(), jw.TimeStep(0.0)

    class Doubling(jw.Wrapper):
        def step(self, key, state, action, params=None):
            return self.env.step(key, state, action, 2 * params)

    assert paid(jw.pipe(Drawn(), Doubling)) == 2
    env = jw.pipe(Sized(), jw.Wrapper)
    assert env.unwrap(env.reset(KEY)[0]) == 0


@pytest.mark.parametrize(
    "use",
    [
        jw.freeze,
        lambda env: env.reset(KEY, statistics={"normalize_reward": {}}),
        lambda env: jw.evaluate(env, None, KEY),
    ],
)
def test_a_stage_inside_a_wrapper_made_by_hand_is_never_passed_over(use):
    env = jw.pipe(jw.Wrapper(jw.pipe(Drift(), jw.vectorize(2), jw.normalize_reward())))
    with pytest.raises(ValueError, match=r"normalize_reward\(\) is inside Wrapper\(env\)"):
        use(env)


def test_freeze_refuses_a_normaliser_that_a_stage_keeps_to_itself():
    env = jw.pipe(Drift(), jw.vectorize(2), lambda env: jw.Wrapper(jw.normalize_reward()(env)))
    with pytest.raises(ValueError, match="cannot be held still"):
        jw.freeze(env)
