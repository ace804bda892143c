import re
import subprocess
import sys

import pytest

from jaxwrap.cli import main


def test_the_main_job(capsys):
    main(["-n", "64", "-s", "200"])
    out = capsys.readouterr().out
    assert all(
        word in out for word in ("normalize_observation", "compile time", "steps per second", "cpu")
    )
    assert (
        18 < float(re.search(r"mean episode return +([\d.]+)", out)[1]) < 26
    )  # a random CartPole's


def test_check(capsys):
    main(["check", "Pendulum-v1"])
    assert "ok    values stay inside the spec" in capsys.readouterr().out


def test_an_unknown_name_gets_near_misses_and_no_traceback():
    with pytest.raises(SystemExit, match="did you mean Pendulum-v1"):
        main(["pendulum"])


IMPORT = """
import sys, jax, jaxwrap
heavy = {"gymnax", "gymnasium", "matplotlib", "PIL", "brax", "ale_py", "jumanji", "jax_tqdm"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # refused once a backend has started
"""


def test_importing_loads_no_suite_and_starts_no_backend():
    assert subprocess.run([sys.executable, "-c", IMPORT]).returncode == 0
