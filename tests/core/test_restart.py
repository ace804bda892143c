import dataclasses
import functools

import jax
import jax.numpy as jnp
import pytest

import jaxwrap as jw
from jaxwrap._compiler import lanes
from tests.pipeline.test_pipeline import Counting
from tests.support import KEY, Script, column, play


class Levels(jw.Env):
    """Shows its level, ends after `length` steps, and goes on to the next level."""

    spec = jw.Spec(jw.Box(), jw.Discrete(2))

    def __init__(self, length=1):
        self.length = length

    def start(self, level):
        return (level, jnp.int32(0)), jw.TimeStep(level)

    def reset(self, key, params=None):
        return self.start(jnp.int32(0))

    def restart(self, key, ended, params=None):
        return self.start(ended[0] + 1)

    def step(self, key, state, action, params=None):
        level, time = state
        return (level, time + 1), jw.TimeStep(level, 0.0, time + 1 >= self.length)


class Shifted(jw.Wrapper):
    """Changes the first observation, and holds the inner state in one of its own."""

    def reset(self, key, params=None):
        state, step = self.env.reset(key, params)
        return {"first": state, "now": state}, step.replace(observation=step.observation + 0.5)

    def step(self, key, state, action, params=None):
        now, step = self.env.step(key, state["now"], action, params)
        return state | {"now": now}, step


class Delegating(jw.Wrapper):
    def __getattr__(self, name):
        return getattr(self.env, name)

    @functools.partial(jax.jit, static_argnums=0)
    def reset(self, key, params=None):
        return self.env.reset(key, params)


@dataclasses.dataclass(frozen=True)
class Frozen(jw.Wrapper):
    env: jw.Env

    @property
    def spec(self):
        return self.env.spec


def firsts(env, steps=3):
    return [jnp.ravel(step.observation)[-1].item() for step in play(env, steps)]


WAYS = {
    "bare": lambda: jw.pipe(Levels()),
    "stages": lambda: jw.pipe(Levels(2), jw.frame_stack(2), jw.frame_skip(2), jw.time_limit(5)),
    "randomize": lambda: jw.pipe(Levels(), jw.randomize(lambda key, params: 1.0)),
    "no-ops": lambda: jw.pipe(Levels(2), jw.noop_reset(1)),
    "wrappers as stages": lambda: jw.pipe(Levels(), Delegating, jw.clip_reward(0), Frozen),
    "wrappers by hand": lambda: jw.pipe(Frozen(Delegating(jw.Wrapper(Levels())))),
    "no wrapper": lambda: jw.pipe(Levels(), Counting),
    "checked": lambda: jw.checked(jw.pipe(Levels(), Counting, Delegating)),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_first_observation_comes_from_the_restart_at_any_depth(way, monkeypatch):
    monkeypatch.setattr(lanes, "CPU", lanes.Tuning(0, 1))
    assert firsts(jw.pipe(WAYS[way](), jw.vectorize(3))) == [0, 1, 2, 3]


@pytest.mark.parametrize("build", [lambda: jw.pipe(Levels(), Shifted), lambda: Shifted(Levels())])
def test_a_wrapper_runs_its_own_reset_around_the_restart(build):
    assert firsts(jw.pipe(build(), jw.autoreset())) == [0.5, 1.5, 2.5, 3.5]


class Episodes(jw.Wrapper):
    """Pays the number of its episode."""

    def reset(self, key, params=None):
        state, step = self.env.reset(key, params)
        return (state, 0), step

    def restart(self, key, ended, params=None):
        (state, _), step = super().restart(key, ended, params)
        return (state, ended[1] + 1), step

    def step(self, key, state, action, params=None):
        inner, step = self.env.step(key, state[0], action, params)
        return (inner, state[1]), step.replace(reward=state[1])


def test_a_wrappers_own_restart_is_called_and_may_use_the_default():
    steps = play(jw.pipe(Levels(), Episodes, jw.frame_stack(1), jw.autoreset()), 3)
    assert column(steps, "reward") == [0, 0, 1, 2]
    assert column(steps, "observation") == [[0], [1], [2], [3]]


def test_a_restart_that_would_never_be_called_is_refused():
    with pytest.raises(ValueError, match=r"restart of its own.*pipe\(env, Episodes, autoreset"):
        jw.pipe(Levels(), jw.autoreset(), Episodes)


def test_only_the_first_inner_reset_is_a_restart():
    class Twice(jw.Wrapper):
        def reset(self, key, params=None):
            (state, first), (_, second) = (self.env.reset(key, params) for _ in range(2))
            return state, first.replace(observation=first.observation + 10 * second.observation)

    assert firsts(jw.pipe(Levels(), Twice, jw.autoreset())) == [0, 1, 2, 3]


def test_restarting_a_batch_keeps_its_statistics():
    env = jw.pipe(Levels(), jw.vectorize(2), jw.normalize_observation())
    state, step = env.restart(KEY, env.reset(KEY)[0])
    assert env.unwrap(state)[0].tolist() == [1, 1] and not step.done.any()
    assert jw.statistics(state)["normalize_observation"]["observation"].mean == 0.5


def test_carry_over_is_refused_with_the_upgrade_step():
    class Old(Script):
        def carry_over(self, ended, fresh):
            return fresh

    class OldWrapper(jw.Wrapper):
        carry_over = Old.carry_over

    for arguments in [Old()], [jw.Wrapper(Old())], [Script(), OldWrapper]:
        with pytest.raises(TypeError, match=r"carry_over is replaced by restart\(self, key, ended"):
            jw.pipe(*arguments)


def test_a_restart_must_match_the_reset():
    class Wrong(Script):
        def restart(self, key, ended, params=None):
            return ended

    with pytest.raises(ValueError, match="Wrong: restart must return the pair"):
        jw.pipe(Wrong())


def test_each_branch_has_its_own_first_reset():
    class Either(jw.Wrapper):
        def reset(self, key, params=None):
            branches = (lambda k=k: self.env.reset(k, params) for k in jax.random.split(key))
            return jax.lax.cond(jax.random.bernoulli(key), *branches)

    assert firsts(jw.pipe(Levels(), Either, jw.autoreset()), 9) == list(range(10))


def test_unwrap_gives_the_inner_state_that_is_stepped():
    env = jw.pipe(Script(), Shifted, jw.vectorize(2))
    _, steps = jw.rollout(env, None, KEY, *env.reset(KEY), 3, keep="state")
    assert steps.state[:, 0].tolist() == [0, 1, 2]
