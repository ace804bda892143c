"""The pipelines whose data is stored, written as a user would, with the public names alone.

Stored data depends on every line here. Add new pipelines, and leave these as they are.
"""

import jax
import jax.numpy as jnp
import numpy as np

import jaxwrap as jw


class Walk(jw.Env):
    """Episodes end at random, so the envs of a batch are at different points of theirs."""

    spec = jw.Spec(
        {"position": jw.Box(shape=(2,)), "wind": jw.Box(shape=(2,))}, jw.Box(-1, 1, (2,))
    )

    @property
    def default_params(self):
        return {"gain": 1.0, "risk": 0.2}

    def reset(self, key, params=None):
        position, wind = jax.random.uniform(key, (2, 2), minval=-1)
        return position, jw.TimeStep({"position": position, "wind": wind})

    def step(self, key, position, action, params=None):
        wind_key, end_key = jax.random.split(key)
        wind = jax.random.uniform(wind_key, (2,), minval=-1)
        position = position + params["gain"] * action + wind
        ended = jax.random.uniform(end_key) < params["risk"]
        observation = {"position": position, "wind": wind}
        return position, jw.TimeStep(observation, 1 - abs(position).sum(), ended)


class KeyedWalk(Walk):
    """Draws from a typed key in its state, which also holds an array of the given size."""

    def __init__(self, size):
        self.size = size

    def reset(self, key, params=None):
        key, own = jax.random.split(key)
        position, step = super().reset(key, params)
        return {"position": position, "key": own, "items": jnp.ones((self.size, 2))}, step

    def step(self, key, state, action, params=None):
        key, own = jax.random.split(state["key"])
        position, step = super().step(key, state["position"], action, params)
        return state | {"position": position, "key": own}, step


class Game(jw.Env):
    """Has two lives and FIRE, and a screen that depends on every action of the episode."""

    spec = jw.Spec(jw.Box(shape=(12, 12, 3), dtype=np.uint8), jw.Discrete(4))
    action_meanings = ("NOOP", "FIRE", "LEFT", "RIGHT")

    def reset(self, key, params=None):
        state = {"code": jax.random.randint(key, (), 0, 251), "lives": jnp.int32(2)}
        return state, jw.TimeStep(self.screen(state), info={"lives": state["lives"]})

    def step(self, key, state, action, params=None):
        lives = state["lives"] - jax.random.bernoulli(key, 0.2)
        state = {"code": (3 * state["code"] + action + 1) % 251, "lives": lives}
        reward = state["code"] % 3 * 1.0
        return state, jw.TimeStep(self.screen(state), reward, lives <= 0, info={"lives": lives})

    def screen(self, state):
        y, x, channel = np.indices((12, 12, 3))
        return ((state["code"] + 17 * y + 5 * x + 40 * channel) % 256).astype(jnp.uint8)


class Tally(jw.Wrapper):
    """Adds to the reward a running sum of random numbers, which it keeps beside the inner state."""

    def reset(self, key, params=None):
        key, own = jax.random.split(key)
        inner, step = self.env.reset(key, params)
        return {"inner": inner, "sum": jax.random.uniform(own, self.batch_shape)}, step

    def step(self, key, state, action, params=None):
        key, own = jax.random.split(key)
        inner, step = self.env.step(key, state["inner"], action, params)
        total = state["sum"] + jax.random.uniform(own, self.batch_shape)
        return {"inner": inner, "sum": total}, step.replace(reward=step.reward + total)


def drifting():
    """An unregistered transform that draws on the way in and out, and remembers both."""

    def obs_fn(spec, key, drift, step):
        drift = (0.0 if drift is None else drift) + jax.random.uniform(key)
        return drift, step.replace(observation=jax.tree.map(lambda x: x + drift, step.observation))

    def act_fn(spec, key, drift, action):
        draw = jax.random.uniform(key)
        return drift - draw, action * draw

    return jw.Transform(obs_fn=obs_fn, act_fn=act_fn)


def noisy_history(env):
    return jw.pipe(env, jw.add_noise(0.2), jw.frame_stack(2))


@jw.register
def random_walk():
    return jw.pipe(Walk())


@jw.register
def tiny_game():
    return jw.pipe(Game())


@jw.register
def worn_hardware(std, lag=1):
    return jw.chain(
        jw.add_noise(std), jw.sticky_action(0.5), jw.delay_observation(lag), jw.add_noise(2 * std)
    )


@jw.register
def random_gain(most):
    def draw(key, params):
        return params | {"gain": params["gain"] * jax.random.uniform(key, maxval=most)}

    return jw.randomize(draw)


@jw.register
def whiten(clip):
    return jw.normalize_observation(clip)


@jw.register
def whiten_reward(gamma):
    return jw.normalize_reward(gamma)


@jw.register
def applied_twice(stage):
    return jw.chain(stage, stage)


@jw.register
def own_functions(bonus):
    """The stages that take a function, which a config holds only by way of a factory."""
    return jw.chain(
        jw.map_observation(jnp.tanh),
        jw.map_reward(lambda reward: reward + bonus),
        jw.map_action(lambda action: action / 2, jw.Box(-2, 2, (1,))),
        jw.terminate_when(lambda step: step.observation[0] > 0.7),
    )


def history():
    return jw.pipe(
        random_walk(),
        jw.delay_action(2),
        jw.sticky_action(0.5),
        jw.sticky_action(0.3),
        jw.add_noise(0.1),
        jw.add_noise(0.2, fields="wind"),
        jw.last_action(),
        jw.delay_observation(2, fields="position"),
        jw.frame_stack(2, axis=-1),
        jw.time_aware(),
        jw.frame_stack(3),
        jw.time_limit(5),
        jw.record_episodes(),
        jw.expand_done(),
        jw.vectorize(4),
    )


def images():
    return jw.pipe(
        tiny_game(),
        jw.random_crop(0.84),
        jw.random_flip(),
        jw.random_crop(0.8, shared=False),
        jw.random_flip(0.3, 0.7),
        jw.frame_stack(2, axis=-1),
        jw.time_limit(4),
        jw.vectorize(3),
    )


def atari():
    return jw.pipe(tiny_game(), jw.atari_preprocessing(2, 2, 8), jw.frame_stack(2), jw.vectorize(3))


def stepping():
    return jw.pipe(
        random_walk(),
        random_gain(2.0),
        random_gain(3.0),
        jw.noop_reset(2, np.array([0.5, -0.5], np.float32)),
        jw.frame_skip(2, max_pool="wind"),
        jw.vectorize(3),
    )


def randomized():
    def draw(key, params):
        return params.replace(strength=jax.random.uniform(key, minval=5, maxval=20))

    return jw.pipe(
        jw.make("PlanarArm", {"max_steps_in_episode": 4}, camera=None),
        jw.randomize(draw),
        jw.vectorize(3),
    )


def normalized():
    return jw.pipe(
        random_walk(),
        jw.vectorize(3),
        jw.add_noise(0.1),
        jw.normalize_observation(fields="position"),
        jw.normalize_reward(0.9),
        jw.frame_stack(2),
        jw.add_noise(0.3),
        jw.sticky_action(0.5),
        jw.record_episodes(),
        whiten(1.5),
        whiten_reward(0.5),
        jw.delay_action(1),
        jw.last_action(),
    )


def checked():
    return jw.checked(
        jw.pipe(
            random_walk(),
            jw.add_noise(0.1),
            jw.frame_stack(2),
            jw.vectorize(3),
            jw.normalize_observation(),
        )
    )


def faulty():
    """Gives NaN in the third step of an episode, which `checked` has seen before it is saved."""

    def obs_fn(spec, key, time, step):
        time = 0 if time is None else time + 1
        return time, step.replace(reward=jnp.where(time == 3, jnp.nan, step.reward))

    return jw.checked(jw.pipe(Walk(), jw.Transform(obs_fn=obs_fn), jw.vectorize(3)))


def own_transforms():
    return jw.pipe(
        Walk(),
        jw.add_noise(0.1),
        drifting(),
        worn_hardware(0.1),
        noisy_history,
        drifting(),
        jw.chain(jw.add_noise(0.3), jw.delay_action(1)),
        jw.vectorize(3),
    )


def own_wrappers():
    return jw.pipe(
        Walk(),
        jw.add_noise(0.1),
        jw.frame_stack(2),
        Tally,
        jw.add_noise(0.2),
        jw.vectorize(3),
        jw.normalize_observation(),
        Tally,
        jw.add_noise(0.3),
        jw.delay_observation(1),
        jw.normalize_reward(),
    )


def autoreset():
    return jw.pipe(jw.make("PlanarArm", {"max_steps_in_episode": 3}, camera=None), jw.autoreset())


def deep_sea():
    return jw.pipe(jw.make("DeepSea-bsuite", size=3), jw.record_episodes(), jw.vectorize(3))


def typed_key():
    return jw.pipe(KeyedWalk(1), jw.vectorize(3))


def empty_array():
    return jw.pipe(KeyedWalk(0), jw.frame_stack(2), jw.vectorize(3))


def layout():
    return jw.pipe(
        jw.make("PlanarArm", {"max_steps_in_episode": 4}, camera=None),
        jw.scale_observation({("joints", "velocity"): 2.0, "goal": -0.5}),
        jw.standardize_observation(np.array([0.5, -0.5], np.float32), 2.0, fields="goal"),
        jw.clip_observation(-np.inf, 0.5, fields=("joints", "position", np.s_[..., 1:])),
        jw.copy_field("goal", "target"),
        jw.rename({"joints/position": "angles"}),
        jw.select(["angles", "joints", "target"]),
        jw.flatten_keys(),
        jw.flatten_observation(fields=["angles", "target"]),
        jw.expand_as("done", like="observation/vector"),
        jw.clip_reward(-1.0, -0.5),
        jw.scale_action({"torque": 2.0}),
        jw.rescale_action(0.0, 3.0),
        jw.clip_action(0.5, 2.5),
        jw.discretize_action(3, multidiscrete=True),
        jw.flatten_action(),
        jw.vectorize(2),
    )


def pixels():
    """Has no batch and no auto-reset, and its episodes never end."""
    return jw.pipe(
        tiny_game(),
        jw.crop(1, 2, 10, 9),
        jw.resize(8, 8),
        jw.grayscale(),
        jw.channels_first(),
        jw.cast_observation(jnp.float32),
        jw.rescale_observation(-1, 1),
        jw.non_episodic(),
    )


def factories():
    params = jw.make("Pendulum-v1").default_params.replace(g=3.0, max_steps_in_episode=4)
    return jw.pipe(
        jw.make("Pendulum-v1", params),
        own_functions(0.5),
        applied_twice(jw.add_noise(0.1)),
        worn_hardware(0.2, lag=2),
        jw.vectorize(3),
    )


def smax():
    return jw.pipe(
        jw.make("jaxmarl/SMAX", num_allies=2, num_enemies=1, max_steps=3),
        jw.delay_observation(1),
        jw.vectorize(2),
    )


WITH_CONFIG = [history, images, atari, stepping, normalized, checked, autoreset, deep_sea]
WITH_CONFIG += [layout, pixels, factories]
WITH_CODE = [randomized, faulty, own_transforms, own_wrappers, typed_key, empty_array]
WITH_SUITE = [smax]
WITH_STATISTICS = [normalized, own_wrappers]
FLAX_ONLY = [empty_array]  # Orbax refuses an array of size zero
STATE_ALONE = [layout, smax]  # flax refuses their steps, which hold an OrderedDict

PIPELINES = {build.__name__: build for build in WITH_CONFIG + WITH_CODE + WITH_SUITE}
