"""An order that cannot work is refused, and any order that the message names can."""

import itertools
import re

import jax
import jax.numpy as jnp
import pytest

import jaxwrap as jw
from tests.support import Script, assert_same, play

NESTED = jw.pipe(Script(lambda t: {"x": t * 1.0}))
STAGES = [
    jw.autoreset(),
    jw.vectorize(2),
    jw.normalize_reward(),
    jw.rename({"x": "y"}),
    jw.terminate_when(lambda step: step.observation["y"] > 2),
]


@pytest.mark.parametrize("count", [2, 4])
def test_every_suggested_order_builds(count):
    by_name = {repr(stage): stage for stage in STAGES} | {"vectorize(num_envs)": jw.vectorize(3)}
    suggested = set()
    for order in list(itertools.permutations(STAGES, count))[:: count - 1]:
        try:
            jw.pipe(NESTED, *order)
        except (ValueError, KeyError) as error:
            suggested.update(re.findall(r"Use pipe\(env, (.*)\)$", str(error)))
    assert len(suggested) >= 4
    for names in suggested:
        jw.pipe(NESTED, *map(by_name.get, names.split(", ")))


def test_batching_moves_out_when_the_stage_cannot_move_in():
    with pytest.raises(ValueError, match=r"'y'}\), terminate_when\(<lambda>\), vectorize\(2\), no"):
        jw.pipe(NESTED, *STAGES[1:])


def test_no_order_is_named_where_none_works():
    with pytest.raises(ValueError, match="No other order"):
        jw.pipe(jw.Wrapper(jw.pipe(NESTED, jw.vectorize(2))), jw.time_limit(3))


def changing(change):
    class Changed(jw.Wrapper):
        @jax.jit(static_argnums=0)
        def step(self, key, state, action, params=None):
            state, step = self.env.step(key, state, action, params)
            return state, change(step)

    return Changed


@pytest.mark.parametrize("batching", [jw.autoreset(), jw.vectorize(2)])
@pytest.mark.parametrize(
    "change",
    [
        lambda step: step.replace(terminated=step.terminated | (step.reward > 1)),
        lambda step: step.replace(truncated=jnp.zeros_like(step.truncated)),
        lambda step: step.replace(terminated=~step.terminated),
    ],
)
def test_a_wrapper_cannot_end_episodes_outside_an_auto_reset(change, batching):
    with pytest.raises(ValueError, match=r"changes when episodes end.*pipe\(env, Changed, "):
        jw.pipe(Script(), batching, changing(change))


def test_a_wrapper_that_hands_the_flags_on_may_stand_outside():
    halve = changing(lambda step: jax.tree.map(jnp.asarray, step.replace(reward=step.reward / 2)))
    inside = jw.pipe(Script(end=2), halve, jw.vectorize(2))
    assert_same(
        play(jw.pipe(Script(end=2), jw.autoreset(), halve, jw.vectorize(2)), 3), play(inside, 3)
    )


def test_nor_can_one_that_was_made_by_hand():
    never = changing(lambda step: step.replace(terminated=False))
    with pytest.raises(ValueError, match="changes when episodes end"):
        jw.pipe(never(jw.pipe(Script(), jw.autoreset())), jw.vectorize(2))
