"""Recorded actions go back to the agent's. JAXWRAP_STACKS sets a longer run."""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

import jaxwrap as jw
from tests.support import KEY, assert_same
from tests.test_properties import STACKS, examples

STEPS, ENVS = 9, 2


class Robot(jw.Env):
    """Moves towards its action, ends at random, and logs the frames of its episode."""

    spec = jw.Spec(
        {"q": jw.Box(-1, 1, (2,)), "camera": jw.Box(-2, 2, (5, 6))},
        {"move": jw.Box([-30, -20], [20, 40]), "grip": jw.Discrete(3)},
    )

    def reset(self, key, params=None):
        return self.showing(jax.random.uniform(key, (2,), "float32", -1, 1))

    def step(self, key, q, action, params=None):
        q, step = self.showing(jnp.sin(q + action["move"] / 9 + action["grip"]).astype("float32"))
        ended = jax.random.bernoulli(key, 0.15)
        return q, step.replace(reward=q[0], terminated=ended, info={"played": action})

    def showing(self, q):
        return q, jw.TimeStep({"q": q, "camera": q[0] * np.eye(5, 6, dtype="float32") + q[1]})


def smoothed(rate):
    """A user's transform, whose memory never fades."""

    def obs_fn(spec, key, played, step):
        return jw.spaces.placeholder(spec.action) if played is None else played, step

    def act_fn(spec, key, old, action):
        played = jax.tree.map(
            lambda a, b: b if b.dtype.kind == "i" else a + rate * (b - a), old, action
        )
        return played, played

    def inverse(spec, key, old, played):
        return played, jax.tree.map(
            lambda a, b: b if b.dtype.kind == "i" else a + (b - a) / rate, old, played
        )

    return jw.Transform(obs_fn=obs_fn, act_fn=act_fn, inverse_act_fn=inverse)


INVERTIBLE = [
    *(jw.scale_action(-3), jw.standardize_action([1, -2], 4, fields="move"), jw.clip_action()),
    *(jw.rescale_action(), jw.rescale_action(0, 2, fields="move[1]"), jw.flatten_action()),
    *(jw.discretize_action(5), jw.discretize_action(7, True), jw.relative_action("q[..., :]")),
    *(jw.scale_action(jw.tunable("gain", 2.0, 1, 3)), smoothed(0.5), jw.last_action()),
    *(jw.frame_stack(2, fields="camera"), jw.frame_stack(18, -1), jw.delay_observation(2)),
    *(jw.time_aware(), jw.record_episodes(), jw.scale_observation(2), jw.flatten_observation()),
]


def modest(env, key):
    """Actions that no stage clips, and whose scores are one-hot: those of a legal env action."""

    def inside(leaf, x):
        if leaf.is_discrete:
            return x
        middle = leaf.low / 2 + leaf.high / 2
        scores = (leaf.low == 0) & (leaf.high == 1)
        return jnp.where(scores, np.cumsum(scores) == 2, middle + (x - middle) / 4).astype(x.dtype)

    return jax.vmap(lambda x: jax.tree.map(inside, env.spec.action, x))(env.sample_action(key))


@examples(STACKS // 2)
@given(st.lists(st.sampled_from(INVERTIBLE), min_size=2, max_size=5, unique_by=id))
def test_recorded_actions_return_the_agents_and_the_observations_are_the_live_ones(stages):
    def keep(spec, key, seen, step):
        pair = {"before": step.observation if seen is None else seen, "after": step.observation}
        return step.observation, step.replace(info=step.info | pair)

    try:
        env = jw.pipe(Robot(), jw.Transform(obs_fn=keep), *stages, jw.vectorize(ENVS))
    except ValueError:
        assume(False)
    # Scores that a later stage moves, or that are smoothed, are no longer those of the category.
    later = stages[stages.index(jw.flatten_action()) :][1:] if jw.flatten_action() in stages else []
    assume(all(stage.act_fn is jw.Transform().act_fn for stage in later))
    policy = jw.policy(lambda key, _: modest(env, key))
    live = jax.jit(lambda: jw.rollout(env, policy, KEY, *env.reset(KEY), STEPS)[1])()
    info = live.info
    recorded = live.replace(
        observation=info["before"], action=info["played"], next_observation=info["after"]
    )
    got = jw.apply(stages, Robot.spec, recorded.replace(info=None), actions="env")
    assert_same(got.replace(info=None), live.replace(info=None), 1e-4)
    assert_same(got.info or {}, {name: info[name] for name in got.info or {}}, 1e-5)


def test_stages_on_either_side_of_a_chunk_replay_as_they_run_live():
    before = jw.rescale_action(), jw.last_action(), jw.frame_stack(2, fields="camera")
    after = jw.relative_action("q"), jw.last_action("chunk"), jw.frame_stack(2, fields="q")
    stages = *before, jw.chunk_action(3), *after
    robot = jw.pipe(Robot(), jw.non_episodic())
    env = jw.pipe(robot, *stages)
    chunks = {
        "move": np.random.default_rng(0).normal(size=(3, 3, 2)) / 9,
        "grip": np.eye(3, dtype=int),
    }
    live = jw.rollout(
        env,
        lambda t, key, step: (t + 1, towards_zero(chunks, t, step), None),
        KEY,
        *env.reset(KEY),
        3,
        carry=0,
    )[1]
    origins = np.asarray(live.observation["q"])[:, None, -1]
    moves = jw.spaces.rescale(live.action["move"] + origins, (-1, 1), ([-30, -20], [20, 40]))
    actions = {"move": moves.reshape(9, 2), "grip": chunks["grip"].ravel()}
    replay = lambda t, key, step: (t + 1, jax.tree.map(lambda x: jnp.asarray(x)[t], actions), None)  # noqa: E731
    raw = jw.rollout(
        robot, replay, KEY, *robot.reset(KEY), 9, carry=0, keep=["observation", "action", "done"]
    )[1]
    got = jw.apply(stages, robot.spec, raw, actions="env")
    assert_same(
        jax.tree.map(lambda x: x[::3], (got.observation, got.action)),
        (live.observation, live.action),
        1e-4,
    )


def towards_zero(chunks, t, step):
    chunk = jax.tree.map(lambda x: jnp.asarray(x)[t], chunks)
    return chunk | {"move": chunk["move"] - step.observation["q"][-1:]}
