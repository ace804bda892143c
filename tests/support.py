"""Small envs whose right answers can be worked out by hand, and ways to compare results."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxwrap as jw

KEY = jax.random.key(0)


class Script(jw.Env):
    """Shows `observe(t)`, pays `reward(t)`, ends at `t == end`, and reports the action it got."""

    def __init__(self, observe=None, space=None, action=None, reward=None, end=None):
        self.observe = observe or (lambda t: t.astype("float32"))
        self.reward = reward or (lambda t: t.astype("float32"))
        self.end = end
        space = jw.spaces.infer(self.observe(jnp.int32(0))) if space is None else space
        self.spec = jw.Spec(space, jw.Discrete(5) if action is None else action)

    def reset(self, key, params=None):
        return jnp.int32(0), jw.TimeStep(self.observe(jnp.int32(0)))

    def step(self, key, t, action, params=None):
        t = t + 1
        ended = self.end is not None and t == self.end
        return t, jw.TimeStep(self.observe(t), self.reward(t), ended, info={"action": action})


class Drift(jw.Env):
    """Starts uniform in [0, scale], moves by the action, and ends with probability `hazard`."""

    spec = jw.Spec(jw.Box(), jw.Box(-1, 1))

    def __init__(self, hazard=0.3):
        self.default_params = {"scale": 1.0, "hazard": hazard}

    def reset(self, key, params=None):
        x = params["scale"] * jax.random.uniform(key, dtype="float32")
        return x, jw.TimeStep(x)

    def step(self, key, x, action, params=None):
        x = x + action
        return x, jw.TimeStep(x, -(x**2), jax.random.uniform(key) < params["hazard"])


def showing(value, space=None):
    """An env that always shows one value."""
    return Script(lambda t: value, space)


def first(env, *stages):
    """A pipeline's observation space and first observation, which must lie inside it."""
    env = jw.pipe(env, *stages)
    observation = env.reset(KEY)[1].observation
    jw.spaces.validate(jw.spaces.batch(env.spec.observation, *env.batch_shape), observation)
    return env.spec.observation, observation


def play(env, actions, key=KEY):
    """The reset and each step, from a Python loop. A number of steps means that many zeros."""
    if isinstance(actions, int):
        actions = [
            jw.spaces.placeholder(jw.spaces.batch(env.spec.action, *env.batch_shape))
        ] * actions
    state, step = env.reset(key)
    steps = [step]
    for index, action in enumerate(actions):
        state, step = env.step(jax.random.fold_in(key, index), state, action)
        steps.append(step)
    return steps


def received(space, stage, action):
    """What an env with this action space gets for the agent's action."""
    return play(jw.pipe(Script(action=space), stage), [action])[1].info["action"]


def column(steps, name):
    return [np.asarray(getattr(step, name)).tolist() for step in steps]


def assert_same(actual, expected, tolerance=0.0):
    """Equal structure, shapes and values; floats up to a tolerance."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected)):
        if jnp.issubdtype(getattr(a, "dtype", int), jax.dtypes.prng_key):
            a, b = jax.random.key_data(a), jax.random.key_data(b)
        a, b = np.asarray(a), np.asarray(b)
        assert a.shape == b.shape
        if tolerance and a.dtype.kind == "f":
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(a, b)


class Team(jw.Env):
    """Two unlike agents. The scout ends after two steps, and the episode after four."""

    spec = jw.Spec(
        {"scout": jw.Box(0, 99, (1,)), "base": jw.Box(0, 99, (2,)), "weather": jw.Box()},
        {"scout": jw.Discrete(2), "base": jw.Discrete(3)},
        agents=["scout", "base"],
    )

    def reset(self, key, params=None):
        return self.step(key, jnp.int32(-1), {"scout": 0, "base": 0})

    def step(self, key, t, action, params=None):
        t = t + 1
        x = t.astype("float32")
        observation = {"scout": x[None], "base": jnp.stack([x + 10, x + 20]), "weather": -x}
        ended = {"scout": t >= 2, "base": t >= 4}
        info = {"agent_terminated": ended, "action": action, "lives": 9 - t // 3}
        return t, jw.TimeStep(observation, {"scout": x, "base": 2 * x}, t >= 4, info=info)
