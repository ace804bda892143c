"""No program ends the process, and each gives what the plain definition does.

`JAXWRAP_PROGRAMS` is how many to run, and `JAXWRAP_FIRST_SEED` is the first of their seeds.
"""

import os
import pathlib
import subprocess
import sys

import pytest

COUNT = int(os.environ.get("JAXWRAP_PROGRAMS", 10))
FIRST = int(os.environ.get("JAXWRAP_FIRST_SEED", 0))
PER_PROCESS = 40


def processes(first, count, devices):
    end = first + count
    return [
        (seed, min(PER_PROCESS, end - seed), devices) for seed in range(first, end, PER_PROCESS)
    ]


SHARDED = COUNT // 5
PROCESSES = processes(FIRST, COUNT - SHARDED, 1) + processes(FIRST + COUNT - SHARDED, SHARDED, 2)


@pytest.mark.parametrize(("first", "count", "devices"), PROCESSES)
def test_generated_programs(first, count, devices):
    command = [sys.executable, "-m", "tests.compiler.programs", str(first), str(count)]
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    root = pathlib.Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
    last = done.stdout.strip().rpartition("\n")[2]
    assert done.returncode == 0, f"on {devices} device(s): {last}\n{done.stderr[-6000:]}"
    assert last != "0 kernels"
