"""Short rollouts, counting compilations, and watching objects go."""

import contextlib
import gc

import jax
import numpy as np

import jaxwrap as jw
from tests.support import KEY, Drift

ENV = jw.pipe(Drift(hazard=0.0))
START = ENV.reset(KEY)


def run(policy, carry=None, steps=2):
    return jw.rollout(ENV, policy, KEY, *START, steps, carry=carry)


def actions(fn):
    """What `fn(key, observation)` plays."""
    return run(jw.policy(fn))[1].action


def by_hand(fn):
    (state, step), played = START, []
    for policy_key, env_key in jax.random.split(KEY, (2, 2)):
        played.append(fn(policy_key, step.observation))
        state, step = ENV.step(env_key, state, played[-1])
    return np.array(played)


@contextlib.contextmanager
def compilations():
    """A list that gets an entry for each program that JAX lowers."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def alive(references):
    """How many of these weak references still have their objects."""
    jax.effects_barrier()
    while gc.collect():  # one of JAX's caches lets go only after another has
        pass
    return sum(reference() is not None for reference in references)
