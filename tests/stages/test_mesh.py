"""Several devices need a process of their own, so that every other test runs on the usual one."""

import os
import socket
import subprocess
import sys

import pytest

import jaxwrap as jw
from tests.stages.on_four_devices import pipeline, run


def test_on_four_devices(request):
    command = [sys.executable, "-m", "pytest", "-q", "tests/stages/on_four_devices.py"]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    assert subprocess.run(command, env=environment, cwd=request.config.rootpath).returncode == 0


WORKER = """
import sys, jax
jax.config.update("jax_platforms", "cpu")
jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1])
from tests.stages.on_four_devices import jw, pipeline, run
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
