import re
import subprocess
import sys

from jaxwrap.cli import main


def command(*arguments):
    """In a process of its own, since it chooses the devices."""
    words = [sys.executable, "-m", "jaxwrap", *arguments]
    return subprocess.run(words, capture_output=True, text=True)


def test_the_main_job():
    out = command("--steps", "1100").stdout
    for words in "normalize_observation", "compile time", "steps per second", "device":
        assert words in out
    assert 21 < float(re.search(r"mean episode return +([\d.]+)", out)[1]) < 23  # at random


def test_check(capsys):
    main(["check", "Pendulum-v1"])
    assert "ok    values stay inside the spec" in capsys.readouterr().out


def test_an_unknown_name_gets_near_misses_and_no_traceback():
    result = command("pendulum")
    assert result.returncode == 1
    assert "did you mean Pendulum-v1" in result.stderr and "Traceback" not in result.stderr


IMPORT = """
import sys, jax, jaxwrap
heavy = {"gymnax", "gymnasium", "matplotlib", "PIL", "brax", "ale_py", "jumanji", "jax_tqdm"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # refused once a backend has started
"""


def test_importing_loads_no_suite_and_starts_no_backend():
    assert subprocess.run([sys.executable, "-c", IMPORT]).returncode == 0
