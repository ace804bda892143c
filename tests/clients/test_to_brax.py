import jax
import jax.numpy as jnp
import numpy as np
import pytest
from brax import envs
from brax.training import acting

import jaxwrap as jw

pytestmark = pytest.mark.usefixtures("default_config")


@pytest.fixture
def key():
    return jax.random.PRNGKey(0)  # the only kind that Brax's own wrappers take


class Walk(envs.Env):
    """Ends past 3, and starts at 0 or anywhere near it."""

    observation_size, action_size, backend = 1, 1, "none"

    def __init__(self, spread=0.0):
        self.spread = spread

    def reset(self, rng):
        x = self.spread * jax.random.uniform(rng, (1,))
        return envs.State(x, x, jnp.zeros(()), jnp.zeros(()), {"speed": jnp.zeros(())})

    def step(self, state, action):
        x, metrics = state.pipeline_state + action, state.metrics | {"speed": action[0]}
        done = (x[0] > 3).astype(float)
        return state.replace(pipeline_state=x, obs=x, reward=x[0], done=done, metrics=metrics)


# They end early, on the last step allowed, and never.
ACTIONS = jnp.array([[2.0], [0.9], [0.1]])


def play(env, keys, num_steps=9):
    def advance(state, _):
        state = env.step(state, ACTIONS)
        return state, state

    return jax.lax.scan(advance, env.reset(keys), length=num_steps)[1]


def test_it_reports_what_braxs_own_wrappers_do(key):
    keys = jax.random.split(key, 3)
    ours = play(jw.to_brax(jw.from_brax(Walk(), 4)), keys)
    theirs = play(envs.training.wrap(Walk(), 4), keys)

    def read(state):
        info = [state.info[k] for k in ("steps", "truncation", "episode_done", "episode_metrics")]
        return state.obs, state.reward, state.done, state.metrics, info

    jax.tree.map(np.testing.assert_allclose, read(ours), read(theirs))
    assert ours.info["time_out"][3].tolist() == [0, 0, 1] and ours.done[3].all()
    np.testing.assert_allclose(ours.info["final_observation"][3, :, 0], [4, 3.6, 0.4], rtol=1e-6)


def test_braxs_evaluator_scores_it_as_it_scores_the_suites(key):
    def score(env):
        def policy(_):
            return lambda observation, key: (ACTIONS, {})

        metrics = acting.Evaluator(env, policy, 3, 4, 1, key).run_evaluation(None, {})
        return {k: x for k, x in metrics.items() if "episode" in k}

    ours = jw.to_brax(jw.pipe(jw.from_brax(Walk(), 4), jw.record_episodes()))
    assert score(ours) == pytest.approx(score(envs.training.wrap(Walk(), 4)))


def test_every_episode_has_a_fresh_start_under_either_kind_of_key(key):
    env, keys = jw.to_brax(jw.from_brax(Walk(spread=1.0), 1)), jax.random.split(key, 3)
    starts = play(env, keys).obs
    assert len(np.unique(starts)) == starts.size
    np.testing.assert_array_equal(play(env, jax.random.wrap_key_data(keys)).obs, starts)


@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_the_batch_has_the_shape_of_the_keys(key, shape):
    env = jw.to_brax(jw.make("Pendulum-v1"))
    state = env.step(env.reset(jax.random.split(key, shape)), np.zeros((*shape, 1)))
    assert state.obs.shape == (*shape, env.observation_size) == (*shape, 3)


def test_observations_are_one_level_of_arrays_with_an_axis(key):
    def show(key, params):
        return params, 2.0

    arm = jw.pipe(
        jw.make("PlanarArm", camera=None),
        jw.map_action(lambda torque: {"torque": torque, "brake": 0}, jw.Box(-1, 1, (2,))),
        jw.randomize(show, "observation/level"),
    )
    env = jw.to_brax(arm)
    sizes = {"goal": (2,), "joints/position": (2,), "joints/velocity": (2,), "level": (1,)}
    assert (env.observation_size, env.action_size) == (sizes, 2)
    state = env.reset(key)
    assert {name: x.shape for name, x in state.obs.items()} == sizes
    assert env.render([state.pipeline_state] * 2, height=8, width=9).shape == (2, 8, 9, 3)


@pytest.mark.parametrize(
    ("name", "stages", "message"),
    [
        ("Pendulum-v1", [jw.vectorize(2)], "leave out vectorize"),
        ("CartPole-v1", [], "one vector of floats"),
        ("PlanarArm", [], "flatten_action"),
        ("Pendulum-v1", [jw.map_reward(lambda x: jnp.stack([x, x]))], "one number as the reward"),
    ],
)
def test_what_brax_cannot_train_is_refused(name, stages, message):
    with pytest.raises(ValueError, match=f"to_brax: .*{message}"):
        jw.to_brax(jw.pipe(jw.make(name), *stages))


def test_braxs_cached_resets_and_wrong_actions_are_refused(key):
    env, keys = jw.to_brax(jw.from_brax(Walk())), jax.random.split(key, 3)
    with pytest.raises(ValueError, match="wrap_env=False"):
        play(envs.training.wrap(env), keys)
    with pytest.raises(ValueError, match=r"actions of shape \(3, 1\), got \(3,\)"):
        env.step(env.reset(keys), jnp.zeros(3))
