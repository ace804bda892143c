"""Mistakes that a newcomer makes. Each message must say where, and what to do."""

import gymnax
import jax
import jax.numpy as jnp
import pytest

import jaxwrap as jw
from tests.support import KEY, Script

ARM = jw.make("PlanarArm", camera=8)
POLE = jw.pipe(jw.make("CartPole-v1"), jw.vectorize(2))


class NoSpec(jw.Env):
    pass


class Backwards(Script):
    def reset(self, key, params=None):
        return super().reset(key)[::-1]


class Growing(Script):
    def step(self, key, t, action, params=None):
        return jnp.stack([t, t]), jw.TimeStep(0.0)


def rollout(policy=None, **options):
    return jw.rollout(POLE, policy, KEY, *POLE.reset(KEY), 3, **options)[1]


def triple(**functions):
    return jw.pipe(ARM, jw.Transform(**functions))


MISTAKES = {
    "did you mean CartPole-v1": lambda: jw.make("cartpole"),
    "did you mean brax": lambda: jw.make("brx/ant"),
    "did you mean gravity": lambda: jw.make("CartPole-v1", params={"gravty": 1}),
    "jw.from_gymnax": lambda: jw.pipe(gymnax.make("CartPole-v1")[0]),
    r"write flatten_observation\(...\)": lambda: jw.pipe(ARM, jw.flatten_observation),
    "each its own argument": lambda: jw.pipe(ARM, [jw.flatten_observation()]),
    r"frame_stack: .*jw.pipe\(env, jw.frame_stack": lambda: jw.frame_stack(ARM, 4),
    "frame_stack: size must be a whole number": lambda: jw.frame_stack(0),
    r"select\('camra'\): .*nearest are \['camera'": lambda: jw.pipe(ARM, jw.select("camra")),
    r"grayscale\(\): needs a Box with 3 colour": lambda: jw.pipe(POLE, jw.grayscale()),
    "rescale_observation.*put clip_observation": lambda: jw.pipe(
        POLE, jw.rescale_observation(0, 1)
    ),
    "clip_observation.*field 'camera'.*fields=": lambda: jw.pipe(
        ARM, jw.clip_observation([0, 0], 1)
    ),
    "clip_reward: give low, high or both": lambda: jw.clip_reward(),
    "autoreset.*remove this stage": lambda: jw.pipe(POLE, jw.autoreset()),
    "for more axes, such as seeds, use vmap": lambda: jw.pipe(POLE, jw.vectorize(3)),
    "give it to jw.pipe instead": lambda: jw.chain(jw.vectorize(2)),
    "NoSpec: .*spec = jw.Spec": lambda: jw.pipe(NoSpec()),
    r"Backwards: .*\(state, jw.TimeStep": lambda: jw.pipe(Backwards()),
    r"Growing: .*has shape \(2,\), not \(\)": lambda: jw.pipe(Growing()),
    r"Script: .*'observation'.*shape \(3,\)": lambda: jw.pipe(Script(space=jw.Box(shape=(3,)))),
    r"spec_fn must return spec.replace": lambda: triple(spec_fn=lambda spec: spec.observation),
    r"\(memory, jw.TimeStep": lambda: triple(obs_fn=lambda spec, key, memory, step: step),
    "does not match the spec.*spec_fn": lambda: triple(
        obs_fn=lambda s, k, m, step: (m, step.replace(observation=0.0))
    ),
    "memory must keep the structure": lambda: triple(
        act_fn=lambda spec, key, memory, action: (1, action)
    ),
    r"such as jax.random.key\(0\)": lambda: POLE.reset(0),
    "pass one key": lambda: POLE.reset(jax.random.split(KEY)),
    "must be a PRNG key": lambda: POLE.step(POLE.reset(KEY)[0], KEY, jnp.zeros(2, int)),
    r"pass jw.policy\(fn\)": lambda: rollout(lambda key, observation: observation[:, 0] > 0),
    "cannot keep.*choose from": lambda: rollout(keep=["obs"]),
    "add jw.record_episodes": lambda: jw.episode_stats(rollout()),
    "pipeline that has normalize_observation": lambda: jw.statistics(POLE.reset(KEY)[0]),
    "statistics=jw.statistics": lambda: jw.freeze(jw.pipe(POLE, jw.normalize_reward())).reset(KEY),
    "order is step": lambda: POLE.step(KEY, jnp.zeros(2, int), POLE.reset(KEY)[0]),
    "default_params.replace": lambda: POLE.reset(KEY, {"gravity": 1.0}),
    "'gravity' has a value for each env.*jw.randomize": lambda: POLE.reset(
        KEY, POLE.default_params.replace(gravity=jnp.ones(2))
    ),
    r"params are statistics; call reset": lambda: jw.pipe(POLE, jw.normalize_reward()).reset(
        KEY, {"normalize_reward": {}}
    ),
    "pass it as info=": lambda: triple(obs_fn=lambda s, k, m, x: (m, x.replace(truncated={}))),
    "use jw.map_observation": lambda: jw.pipe(ARM, lambda observation: observation["goal"]),
    "crop.*'camera'.*before frame_stack": lambda: jw.pipe(
        ARM, jw.frame_stack(4), jw.crop(0, 0, 2, 2)
    ),
    "resize.*set channel_order": lambda: jw.pipe(
        jw.make("PlanarArm"), jw.channels_first(), jw.resize(8, 8)
    ),
    "random_flip.*one channels_first image": lambda: jw.pipe(
        jw.make("PlanarArm"), jw.random_flip(channel_order="channels_first")
    ),
    "outside jit": lambda: jax.jit(jw.scale_observation)(2.0),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_the_message_gives_the_remedy(message):
    with pytest.raises((ValueError, TypeError), match=message):
        MISTAKES[message]()
