import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from jaxwrap.core.spec import StepLimit
from tests.support import KEY, Script, play


class Timed(Script):
    def __init__(self):
        super().__init__()
        self.default_params = jw.make("PlanarArm").default_params
        self.spec = self.spec.replace(max_steps=100, step_limit=StepLimit("max_steps_in_episode"))

    def step(self, key, t, action, params=None):
        t, step = super().step(key, t, action)
        return t, step.replace(truncated=t >= params.max_steps_in_episode)


def anew(spec):
    return jw.Spec(spec.observation, spec.action)


@pytest.mark.parametrize(
    ("stages", "limit"),
    [
        ([jw.time_limit(30)], 30),
        ([jw.time_limit(10), jw.frame_skip(4)], 3),
        ([jw.frame_skip(3), jw.Transform(anew), jw.Wrapper], 34),
        ([jw.frame_skip(3, stop_when=lambda step: True)], 100),
        ([jw.non_episodic(), jw.chain(jw.time_limit(120))], 120),
        ([jw.randomize(lambda key, p: p.replace(dt=jax.random.uniform(key)))], 100),
        ([jw.randomize(lambda key, p: p.replace(max_steps_in_episode=110))], 110),
    ],
)
def test_max_steps_is_the_length_of_the_longest_episode(stages, limit):
    env = jw.pipe(Timed(), *stages)
    done = jw.rollout(env, None, KEY, *env.reset(KEY), 130, keep="done")[1].done
    assert env.spec.max_steps == done.argmax() + 1 == limit


def test_a_limit_that_is_drawn_or_hidden_is_not_known():
    def longer(key, params):
        return params.replace(max_steps_in_episode=jax.random.randint(key, (), 1, 999))

    assert jw.pipe(Timed(), jw.randomize(longer)).spec.max_steps is None
    assert jw.pipe(Timed(), jw.time_limit(200), jw.randomize(longer)).spec.max_steps == 200
    assert jw.pipe(Timed(), jw.non_episodic()).spec.max_steps is None


def test_check_finds_a_false_limit():
    with pytest.raises(ValueError, match="went on past max_steps=3"):
        jw.check(jw.pipe(Script(end=4), jw.Transform(lambda spec: spec.replace(max_steps=3))))


def masked(action, mask):
    env = Script(lambda t: {"legal": mask, "x": t}, action=action)
    env.spec = env.spec.replace(action_mask="legal")
    return env


def played(env):
    env = jw.pipe(env, jw.vectorize(64))
    actions = jw.rollout(env, None, KEY, *env.reset(KEY), 1)[1].info["action"]
    return {tuple(row) for row in np.hstack([x.reshape(64, -1) for x in jax.tree.leaves(actions)])}


YES_NO = jnp.array([True, False, True])


def test_random_play_is_legal_for_every_form_of_mask():
    assert played(masked(jw.Discrete(3, start=1), YES_NO)) == {(1,), (3,)}
    assert played(masked(jw.Discrete(3, (2,)), jnp.stack([YES_NO, ~YES_NO]))) == {(0, 1), (2, 1)}
    joint = jnp.stack([YES_NO, ~YES_NO, YES_NO & False])
    assert played(masked(jw.Discrete(3, (2,)), joint)) == {(0, 0), (0, 2), (1, 1)}
    agents = masked({"a": jw.Discrete(3), "b": jw.Discrete(2)}, {"a": YES_NO, "b": YES_NO[1:]})
    assert played(agents) == played(jw.pipe(agents, jw.flatten_action())) == {(0, 1), (2, 1)}


def test_a_mask_is_checked_when_named_and_forgotten_when_gone():
    with pytest.raises(ValueError, match="action_mask='legal' is no mask"):
        masked(jw.Discrete(4), YES_NO)
    env = masked(jw.Discrete(3), YES_NO)
    assert jw.pipe(env, jw.select("legal")).spec.action_mask == "legal"
    assert jw.pipe(env, jw.select("x")).spec.action_mask is None
    assert "action_mask" in repr(env.spec) and env.spec != env.spec.replace(action_mask=None)


@pytest.mark.parametrize("action", [7, -1, np.int32(257), np.int64(2**32 + 1), np.array(3)])
def test_an_action_on_the_host_must_be_one_of_the_categories(action):
    env = jw.pipe(Script(action=jw.Discrete(3, dtype="uint8")))
    with pytest.raises(ValueError, match=r"'action': .* is not an action of Discrete\(3"):
        play(env, [action])
    assert play(env, [np.int64(2)])[1].info["action"] == 2


def test_a_wide_integer_on_its_way_to_a_clip_is_clipped():
    env = jw.pipe(Script(action=jw.Box(0, 9, dtype="uint8")), jw.clip_action())
    assert play(env, [257])[1].info["action"] == 9
