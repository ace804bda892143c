import re
import socket
import subprocess
import sys

import jax
import pytest

import jaxwrap as jw
from tests.support import assert_same


def pipeline(devices, *tail):
    mesh = devices and jax.make_mesh((devices,), ("envs",), devices=jax.devices("cpu")[:devices])
    stages = jw.time_limit(9), jw.frame_stack(2), jw.vectorize(512, mesh=mesh or None)
    return jw.pipe(jw.make("CartPole-v1"), *stages, *tail)


def run(env, key):
    (state, _, _), trajectory = jw.rollout(env, None, key, *env.reset(key), 20)
    return jw.statistics(state), trajectory


@pytest.mark.parametrize("devices", [1, 2, 4])
def test_draws_and_statistics_do_not_depend_on_the_device_count(key, devices):
    tail = jw.normalize_observation(), jw.normalize_reward(), jw.delay_observation(1)
    (ours, trajectory), (theirs, expected) = (run(pipeline(n, *tail), key) for n in (devices, 0))
    assert len(trajectory.observation.sharding.device_set) == devices
    assert_same(trajectory, expected, 1e-3)
    assert_same(ours, theirs, 1e-4)


def collectives(env, key):
    text = (
        jax.jit(env.step).lower(key, env.reset(key)[0], env.sample_action(key)).compile().as_text()
    )
    return set(re.findall(r"(all-\w+|collective-permute|reduce-scatter)(?:-start)?\(", text))


def test_only_the_statistics_communicate(key):
    assert collectives(pipeline(4), key) == set()
    tail = jw.normalize_observation(), jw.frame_stack(2), jw.add_noise(0.1)
    assert collectives(pipeline(4, *tail), key) == {"all-reduce"}


def test_a_batch_must_divide():
    with pytest.raises(ValueError, match=r"10 envs do not divide over 4 devices.*12"):
        jw.vectorize(10, mesh=jax.make_mesh((4,), ("envs",), devices=jax.devices("cpu")))


WORKER = """
import sys, jax
jax.config.update("jax_platforms", "cpu")
jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1])
from tests.batch.test_mesh import jw, pipeline, run
statistics, trajectory = run(pipeline(2, jw.normalize_observation()), jax.random.key(0))
assert not trajectory.observation.is_fully_addressable
moments = statistics["normalize_observation"]["observation"]
print("variance", *moments.variance.addressable_data(0).ravel())
"""


def test_two_processes(key, request):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, "-c", WORKER, address]
    options = {"stdout": subprocess.PIPE, "text": True, "cwd": request.config.rootpath}
    workers = [subprocess.Popen([*command, str(rank)], **options) for rank in range(2)]
    try:
        outputs = [worker.communicate(timeout=240)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    expected = run(pipeline(0, jw.normalize_observation()), key)[0]["normalize_observation"]
    for output in outputs:
        variance = [float(word) for word in output.split("variance")[1].splitlines()[0].split()]
        assert variance == pytest.approx(
            expected["observation"].variance.ravel().tolist(), rel=1e-4
        )
