"""What a simulator cannot do is an error, and its failures leave nothing behind."""

import functools
import gc
import multiprocessing
import os
import signal
import subprocess
import sys

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest

import jaxwrap as jw
from jaxwrap.suites.simulators import vector as vector_envs
from tests.simulators.support import Counter, killing, random_play, vector

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:.*ERROR")


@pytest.fixture(scope="module")
def pendulum():
    return jw.make("gymnasium/Pendulum-v1", num_envs=2)


def test_a_stale_state_is_refused_and_the_latest_goes_on(pendulum, key):
    action = np.zeros((2, 1))
    old, _ = pendulum.reset(key)
    new, _ = pendulum.step(key, old, action)
    with pytest.raises(ValueError, match=r"^this state is stale.*make a second env"):
        pendulum.step(key, old, action)
    with pytest.raises(Exception, match="this state is stale"):
        jax.block_until_ready(jax.jit(pendulum.step)(key, old, action))
    pendulum.step(key, new, action)
    others, _ = jw.make("gymnasium/Pendulum-v1", num_envs=2).reset(key)
    with pytest.raises(ValueError, match="stale"):
        pendulum.step(key, others, action)


def test_vmap_and_gradients_are_refused(pendulum, key):
    with pytest.raises(ValueError, match=r"cannot be vmapped.*num_envs="):
        jax.vmap(pendulum.reset)(jax.random.split(key))
    state, _ = pendulum.reset(key)

    def reward(action):
        return pendulum.step(key, state, action)[1].reward.sum()

    with pytest.raises(ValueError, match="cannot be vmapped"):
        jax.vmap(reward)(jnp.zeros((3, 2, 1)))
    with pytest.raises(ValueError, match=r"no gradient.*stop_gradient"):
        jax.grad(reward)(jnp.zeros((2, 1)))
    assert jax.grad(lambda x: x * reward(jax.lax.stop_gradient(jnp.full((2, 1), x))))(1.0) < 0


class LookAhead(jw.Wrapper):
    def step(self, key, state, action, params=None):
        _, other = self.env.step(key, state, -action, params)
        state, step = self.env.step(key, state, action, params)
        return state, step.replace(reward=step.reward - other.reward)


def test_a_wrapper_that_replays_a_step_is_stopped(pendulum):
    with pytest.raises(ValueError, match="to branch or replay"):
        random_play(jw.pipe(pendulum, LookAhead), 2)


@pytest.mark.parametrize(
    ("stages", "words"),
    [
        ([jw.frame_skip(2)], "cannot replay a step"),
        ([jw.noop_reset()], "cannot replay a step"),
        ([jw.trials(2)], "cannot replay a step"),
        ([jw.time_limit(5)], "max_episode_steps="),
        ([jw.vectorize(3)], "make it with num_envs=3"),
        ([jw.vectorize(2, autoreset=False)], "resets itself"),
        ([jw.normalize_reward(), jw.episodic_life()], "before the normalisers"),
    ],
)
def test_stages_that_cannot_work_are_refused(pendulum, stages, words):
    with pytest.raises(ValueError, match=words):
        jw.pipe(pendulum, *stages)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: gym.make_vec("CartPole-v1", 2), 'ignores reset_mask.*"sync"'),
        (lambda: vector([Counter] * 2, "async", shared_memory=False), "shared_memory=True"),
        (
            lambda: gym.wrappers.vector.NormalizeObservation(vector([Counter] * 2)),
            "jaxwrap's stage",
        ),
        (lambda: "CartPole-v1", "use jw.make"),
    ],
)
def test_sources_that_cannot_work_are_refused(build, words):
    source = build()
    with pytest.raises(Exception, match=words):
        jw.from_gymnasium(source)
    if not isinstance(source, str):
        source.close()


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("gymnasium/CartPol-v1", {}, "Did you mean: `CartPole`"),
        ("gymnasium/CartPole-v1", {"num_envs": 0}, "at least 1"),
        ("gymnasium/CartPole-v1", {"num_envs": 10**9}, "at most 65,536"),
        ("gymnasium/CartPole-v1", {"info": {"x": 1}}, "info must be like"),
        ("envpool/CartPole-v1", {"seed": 1}, "the key of reset"),
        ("envpool/CartPole-v1", {"num_envs": 4, "batch_size": 2}, "leave batch_size out"),
        ("ale/Joust", {"num_envs": 2}, "for one player"),
        ("ale/Pong", {"num_envs": 2, "stack_num": 0}, "stack_num must be"),
        ("ale/Pong", {"num_envs": 2, "episodic_life": True}, r"add jw.episodic_life\(\)"),
    ],
)
def test_bad_options_are_refused(name, options, words):
    with pytest.raises(ValueError, match=words):
        jw.make(name, **options)


def raising(error):
    def fail():
        raise error

    return fail


def unpicklable():
    class Local(Exception):
        pass

    raise Local


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "fault", "error", "words"),
    [
        ("sync", raising(LookupError("no ground")), LookupError, "no ground"),
        ("async", raising(LookupError("no ground")), LookupError, "no ground"),
        ("async", unpicklable, RuntimeError, "cannot be pickled"),
        ("async", killing(), RuntimeError, "has died"),
        ("sync", lambda: {"observation": np.zeros(1, "float32")}, ValueError, "shape"),
        ("async", lambda: {"observation": np.zeros(3, "float32")}, ValueError, "shape"),
        ("async", "interrupt", KeyboardInterrupt, None),
    ],
)
def test_a_failure_reaches_the_caller_and_ends_the_workers(kind, fault, error, words, monkeypatch):
    if fault is unpicklable:
        monkeypatch.setattr(vector_envs, "_SECONDS_FOR_AN_ERROR", 0.1)
    fault = killing(os.getpid(), signal.SIGINT) if fault == "interrupt" else fault
    before = set(multiprocessing.active_children())
    env = jw.from_gymnasium(vector([Counter, functools.partial(Counter, fault)], kind))
    with pytest.raises(error, match=words):
        random_play(env, 5)
    assert set(multiprocessing.active_children()) <= before
    with pytest.raises(ValueError, match="make a new one"):
        random_play(env, 5)


def test_a_vector_envs_observation_is_never_broadcast():
    class Shrinking(gym.vector.VectorWrapper):
        def step(self, action):
            observation, *rest = self.env.step(action)
            return observation[:, :1], *rest

    with pytest.raises(ValueError, match=r"'observation' has shape \(2, 1\), not \(2, 2\)"):
        random_play(jw.from_gymnasium(Shrinking(vector([Counter] * 2))), 1)


def test_close_ends_the_workers_even_if_one_has_died():
    source = vector([Counter] * 2, "async")
    env = jw.pipe(jw.from_gymnasium(source), jw.normalize_observation())
    source.processes[0].kill()
    source.processes[0].join()
    env.close()
    env.close()
    assert not any(process.is_alive() for process in source.processes)


TRAINING = """
import gymnasium as gym, jax, jax.numpy as jnp, jaxwrap as jw

class Announcing(gym.Wrapper):
    steps = 0
    def step(self, action):
        self.steps += 1
        if self.steps == 20:
            print("running", flush=True)
        return self.env.step(action)

env = jw.make("gymnasium/CartPole-v1", vectorization_mode="async", wrappers=[Announcing])
def policy(weights, key, step):  # so large that XLA goes on in another thread
    weights = jnp.tanh(weights @ weights) + jnp.sin(weights.T @ weights)
    return weights, (weights[0, :1] > 0).astype(int), None
@jax.jit
def train(key):
    return jw.rollout(env, policy, key, *env.reset(key), 10**6, carry=jnp.eye(512), keep="done")
try:
    jax.block_until_ready(train(jax.random.key(0)))
except KeyboardInterrupt:
    print("interrupted")
"""


def test_an_interrupt_stops_a_program_under_the_users_own_jit():
    with subprocess.Popen([sys.executable, "-c", TRAINING], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"running\n"
            workers = psutil.Process(process.pid).children()
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=600)[0] == b"interrupted\n"
        finally:
            process.kill()
    assert workers and not any(worker.is_running() for worker in workers)


def test_memory_stays_flat(key):
    env = jw.from_gymnasium(Counter())

    def run(start):
        return jw.rollout(env, None, key, *start, 1000, keep=())[0][:2]

    start = run(run(env.reset(key)))
    gc.collect()
    before = sys.getallocatedblocks()
    run(run(run(start)))
    gc.collect()
    assert sys.getallocatedblocks() - before < 300  # in 3,000 steps
