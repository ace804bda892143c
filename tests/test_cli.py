import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

import jaxwrap as jw
from jaxwrap import cli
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


def test_a_simulator(monkeypatch, capsys):
    monkeypatch.setattr(cli, "_mesh", lambda num_envs: jax.make_mesh((1,), ("envs",)))
    main(["gymnasium/CartPole-v1", "--steps", "300"])
    out = capsys.readouterr().out
    assert "num_envs=32" in out and 19 < float(re.search(r"return +([\d.]+)", out)[1]) < 24


class OneLegalMove(jw.Env):
    """Pays 1 for each of its four moves that is legal."""

    def __init__(self, others):
        self.others = others
        spaces = jw.spaces.infer(others) | {"legal": jw.Box(shape=(5,), dtype=bool)}
        self.spec = jw.Spec(spaces, jw.Discrete(5), action_mask="legal")

    def reset(self, key, params=None):
        return self.step(key, jnp.int32(-1), 0)

    def step(self, key, t, action, params=None):
        observation = self.others | {"legal": jnp.arange(5) == t + 1}
        return t + 1, jw.TimeStep(observation, 1.0 * (action == t), t == 3)


@pytest.mark.parametrize("others", [{"board": {"x": 1.0, "turn": True}}, {}])
def test_only_legal_actions_are_played(others, monkeypatch, capsys):
    monkeypatch.setattr(jw, "make", lambda name: OneLegalMove(others))
    monkeypatch.setattr(cli, "_mesh", lambda num_envs: jax.make_mesh((1,), ("envs",)))
    main(["OneLegalMove", "-n", "4", "-s", "8"])
    assert "mean episode return  4.00 over 8 episodes" in capsys.readouterr().out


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
