"""Brax's and Playground's params are the physics model."""

import copy
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from brax import envs
from mujoco_playground import registry, wrapper

import jaxwrap as jw
from tests.suites.support import QUICKLY, assert_checkpoints, default_config  # noqa: F401

quickly = functools.partial(jax.jit, compiler_options=QUICKLY)


@pytest.fixture(scope="module")
def own():
    return envs.get_environment("inverted_pendulum", backend="spring")


@pytest.fixture(scope="module")
def env(own):
    return jw.from_brax(own)


class Probe(envs.Env):
    """Observes its gravity, through the kinds of attribute that keep hold of an env."""

    observation_size, action_size, backend = 6, 1, "none"

    def __init__(self, sys):
        self.sys, self.read, self.scaled = sys, self._gravity, functools.partial(self._gravity, 1)

    def _gravity(self, scale=1):
        return scale * self.sys.gravity

    def reset(self, rng):
        return envs.State(None, jnp.concatenate([self.read(), self.scaled()]), 0.0, 0.0)

    def step(self, state, action):
        return self.reset(None).replace(reward=self.sys.link.inertia.mass.sum())


@pytest.fixture(scope="module")
def probe(own):
    return jw.from_brax(envs.Wrapper(Probe(own.sys)), episode_length=2)


def heavier(key, model):
    mass = model.link.inertia.mass * jax.random.uniform(key, minval=1, maxval=2)
    return model.tree_replace({"link.inertia.mass": mass})


def size(tree):
    return sum(x.size for x in jax.tree.leaves(tree))


def assert_as_in_the_suite(env, fields, randomizer, key):
    """A batch that scales two fields, beside the suite's wrapper on the same models and keys."""
    model = env.default_params
    usual = {path: functools.reduce(getattr, path.split("."), model) for path in fields}

    def changes(scales):
        return {
            path: usual[path] * scale + more for (path, more), scale in zip(fields.items(), scales)
        }

    def draw(key, model):
        scales = jax.random.uniform(key, (2,), minval=0.5, maxval=2)
        return model.tree_replace(changes(scales)), scales

    ours = jw.pipe(env, jw.randomize(draw, "info/scales"), jw.vectorize(3))
    push = jnp.ones((3, *env.spec.action.shape))

    @quickly
    def run():
        state, first = ours.reset(key)
        axes = jax.tree.map(lambda _: None, model).tree_replace(dict.fromkeys(fields, 0))
        models = model.tree_replace(jax.vmap(changes)(first.info["scales"]))
        theirs = randomizer(lambda _: (models, axes))

        def advance(states, _):
            state, step = ours.step(key, states[0], push)
            after = theirs.step(states[1], push)
            return (state, after), ((step.observation, step.reward), (after.obs, after.reward))

        start = theirs.reset(jax.random.split(key, 3))
        return jax.lax.scan(advance, (state, start), length=4)[1]

    mine, suites = run()
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5, rtol=1e-4), mine, suites)
    assert np.ptp(mine[0][-1], axis=0).max() > 0.1  # far more than the starts differ by

    plain, _ = jax.eval_shape(jw.pipe(env, jw.vectorize(3)).reset, key)
    assert size(jax.eval_shape(ours.reset, key)[0]) - size(plain) == 3 * (size(usual) + 2)


def test_mass_and_damping_give_what_braxs_randomisation_does(env, own, key):
    model = own.sys
    randomizer = functools.partial(envs.training.DomainRandomizationVmapWrapper, own)
    assert_as_in_the_suite(env, {"link.inertia.mass": 0, "dof.damping": 0}, randomizer, key)
    assert own.sys is model


def test_mass_and_damping_give_what_playgrounds_randomisation_does(key):
    own = registry.load("CartpoleBalance", config_overrides={"impl": "jax"})
    randomizer = functools.partial(wrapper.BraxDomainRandomizationVmapWrapper, own)
    env, model = jw.from_playground(own), own.mjx_model
    assert_as_in_the_suite(env, {"body_mass": 0, "dof_damping": 0.01}, randomizer, key)
    assert own.mjx_model is model
    assert not any(x.committed for x in jax.tree.leaves(env.default_params))  # so a mesh takes it


def test_the_gradient_in_the_mass_is_the_slope(env, key):
    def speed(scale):
        mass = env.default_params.link.inertia.mass * scale
        model = env.default_params.tree_replace({"link.inertia.mass": mass})
        return env.step(key, env.reset(key, model)[0], jnp.ones(1), model)[1].observation[2]

    both = quickly(jax.value_and_grad(speed))
    (low, _), (_, gradient), (high, _) = np.array(list(map(both, (0.98, 1.0, 1.02))))
    assert gradient < -0.1 and gradient == pytest.approx((high - low) / 0.04, rel=0.02)


@pytest.mark.parametrize("given", [list, np.array, jnp.array])
def test_a_model_reaches_wrappers_and_bound_methods(probe, own, key, given):
    moon = probe.default_params.replace(gravity=given([0, 0, -2]))
    assert probe.reset(key, moon)[1].observation.tolist() == [0, 0, -2] * 2
    np.testing.assert_array_equal(probe.reset(key)[1].observation[:3], own.sys.gravity)


def test_params_for_each_env(probe, key):
    gravities = np.arange(6.0).reshape(2, 3)
    model = probe.default_params.replace(gravity=jw.per_env(gravities))
    _, step = jw.pipe(probe, jw.vectorize(2)).reset(key, model)
    np.testing.assert_array_equal(step.observation[:, :3], gravities)


def test_make_takes_changes_and_a_config_keeps_them():
    env = jw.make("brax/inverted_pendulum", {"link.inertia.mass": [3, 4]}, backend="spring")
    again = jw.from_config(jw.to_config(env))
    assert again.default_params.link.inertia.mass.tolist() == [3, 4] and again == env


@pytest.mark.parametrize("how", ["plain", "jitted", "closed over"])
def test_only_the_drawn_arrays_are_stored_and_each_episode_has_its_own(probe, key, how):
    model = probe.default_params
    draws = {"plain": heavier, "jitted": jax.jit(heavier)}
    draw = draws.get(how, lambda key, _: heavier(key, model))
    env = jw.pipe(probe, jw.randomize(draw), jw.vectorize(2))
    moon = model.replace(gravity=jnp.array([0, 0, -2.0]))
    (state, *_), steps = jw.rollout(env, None, key, *env.reset(key, moon), 4, params=moon)
    assert list(state.layers.memory) == ["link.inertia.mass"]
    assert (steps.reward[0::2] == steps.reward[1::2]).all() and len(np.unique(steps.reward)) == 4
    gravity = model.gravity[2] if how == "closed over" else -2
    assert (steps.next_observation[..., 2] == gravity).all()


def test_draws_nest_and_take_tunables_and_last_for_a_trial(probe, key, tmp_path):
    @jw.register
    def physics_test_gravity(value):
        return jw.randomize(lambda key, model: model.replace(gravity=value))

    gravity = physics_test_gravity(jw.tunable("g", np.array(probe.default_params.gravity)))
    env = jw.pipe(probe, jw.randomize(heavier), gravity, jw.trials(2), jw.vectorize(1))
    state, step = env.reset(key, tuned={"g": [0, 0, -1]})
    _, steps = jw.rollout(env, None, key, jw.tune(state, g=[0, 0, -3]), step, 6)
    assert steps.next_observation[:, 0, 2].tolist() == [-1] * 4 + [-3] * 2
    assert len(np.unique(steps.reward[:4])) == 1 and steps.reward[4] != steps.reward[3]
    assert_checkpoints(env, tmp_path)


def test_a_wrappers_own_params_are_stored_whole(probe, key):
    class Boosted(jw.Wrapper):
        default_params = (1.0, 2.0)

        def reset(self, key, params=None):
            return self.env.reset(key)

        def step(self, key, state, action, params=None):
            return self.env.step(key, state, action * params[0])

    env = jw.pipe(probe, Boosted, jw.randomize(lambda key, params: (3.0, params[1])))
    assert env.reset(key)[0].layers.memory == (3.0, 2.0)


def test_gymnax_params_stay_hashable_and_can_be_changed(probe, key):
    env = jw.to_gymnax(probe)
    assert hash(env.default_params) == hash(env.default_params)
    moon = env.default_params.replace(gravity=env.default_params.gravity * 0 - 2)
    assert env.reset(key, moon)[0].tolist() == [-2] * 6 and moon.max_steps_in_episode == 2


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda key, model: (model, None), "one physics model, a System, not a tuple"),
        (lambda key, model: model.replace(gravity=-9.0), r"'gravity' has shape \(3,\), not \(\)"),
        (lambda key, model: model.replace(solver_iterations=1), "only the model's JAX arrays"),
    ],
)
def test_a_bad_draw_is_refused(probe, draw, message):
    with pytest.raises((TypeError, ValueError), match=f"randomize.*{message}"):
        jw.pipe(probe, jw.randomize(draw))


def test_a_randomiser_written_for_the_suites_can_be_reused(probe, key):
    def domain_randomize(model, keys):
        axes = jax.tree.map(lambda _: None, model).replace(gravity=0)
        return model.replace(gravity=jax.vmap(lambda k: jax.random.normal(k, (3,)))(keys)), axes

    def draw(key, model):
        models, axes = domain_randomize(model, key[None])
        return jax.tree.map(lambda x, axis: x if axis is None else x[0], models, axes)

    state, step = jw.pipe(probe, jw.randomize(draw)).reset(key)
    assert list(state.layers.memory) == ["gravity"] and len(np.unique(step.observation)) == 3


def test_an_unknown_field_is_refused(own):
    with pytest.raises(ValueError, match=r"did you mean link\.inertia\.mass"):
        jw.from_brax(own, params={"link.inertia.masses": [1, 2]})


@pytest.mark.parametrize("method", ["pipeline_step", "pipeline_init"])
def test_an_env_that_would_keep_its_old_model_is_refused(own, key, method):
    stale = copy.copy(own)
    setattr(stale, method, jax.jit(getattr(own, method)))
    env, message = jw.from_brax(stale), r"does not use the model.*self\.sys"
    jax.eval_shape(env.reset, key)
    with pytest.raises(ValueError, match=message):
        env.reset(key, heavier(key, own.sys))
    with pytest.raises(ValueError, match=message):
        jw.pipe(env, jw.randomize(heavier))


def test_an_env_that_steps_another_is_refused(own):
    outer = Probe(own.sys)
    outer.step = Probe(own.sys).step
    with pytest.raises(ValueError, match=r"Probe\.step does not use the model"):
        jw.from_brax(outer, params={"gravity": [0, 0, -1]})


def test_a_change_that_nothing_reads_is_refused(own, probe):
    def draw(key, model):
        return model.replace(body_mass=2 * model.body_mass, gravity=2 * model.gravity)

    with pytest.raises(ValueError, match=r"'body_mass'; change 'link\.inertia\.mass'"):
        jw.pipe(probe, jw.randomize(draw))
    with pytest.raises(ValueError, match=r"never reads the model's \['init_q'\]"):
        jw.from_brax(Probe(own.sys), params={"init_q": [1, 0]})
