import tracemalloc
from unittest import mock

import jax
import numpy as np
import pytest

import jaxwrap as jw
from jaxwrap import Box, Discrete

SPEC = jw.Spec(Box(shape=(64, 64, 8)), Box(-1, 1, (13,)))
MANY = jw.Spec([Box()] * 100, [Box()] * 100)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("spec", "stages", "limit"),
    [
        (SPEC, lambda: [jw.frame_stack(10**6)], "1,024"),
        (SPEC, lambda: [jw.delay_observation(10**6)], "1,024"),
        (SPEC, lambda: [jw.delay_action(10**12)], "1,024"),
        (SPEC, lambda: [jw.resize(10**6, 1)], "16,384"),
        (SPEC, lambda: [jw.resize(2**14, 2**14)], "268,435,456"),
        (SPEC, lambda: [jw.frame_stack(100), jw.frame_stack(100, axis=0)], "268,435,456"),
        (SPEC, lambda: [jw.discretize_action(10**9, True)], "16,777,216"),
        (
            SPEC,
            lambda: [jw.discretize_action(5), jw.last_action(), jw.flatten_observation()],
            "4,194,304",
        ),
        (jw.Spec(Box(), (Box(), Discrete(10**9))), lambda: [jw.flatten_action()], "4,194,304"),
        (jw.Spec(Box(shape=(10**9,)), Box()), lambda: [jw.flatten_observation()], "67,108,864"),
        (MANY, lambda: [jw.frame_stack(100)], "8,192"),
        (MANY, lambda: [jw.delay_action(100)], "8,192"),
    ],
)
def test_what_is_too_large_is_refused_before_it_is_made(spec, stages, limit):
    def build():
        with pytest.raises(ValueError, match=limit):
            jw.chain(*stages()).spec_fn(spec)

    assert peak_bytes(build) < 2e7


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((4, 8, 2000), (2, 4)),  # many channels
        ((2, 9001), (2, 8999)),  # weights with no period
        ((2, 3 * 4099, 2), (2, 2 * 4099)),  # a period that repeats a prime number of times
        ((1, 9000), (9000, 1)),
        ((9000, 1), (1, 1)),
    ],
)
def test_the_work_of_a_resize_grows_no_faster_than_its_images(shape, size):
    spec, traced = jw.Spec(Box(shape=shape, dtype="uint8"), Box()), []
    image = np.full(shape, 77, "uint8")
    run = jax.jit(lambda x: jw.apply(jw.resize(*size), spec, x))
    assert peak_bytes(lambda: traced.append(run.lower(image))) < 2e7
    assert traced[0].as_text().count("\n") < 1000
    assert traced[0].compile().memory_analysis().temp_size_in_bytes < 2e7
    assert (run(image) == 77).all()


@pytest.mark.parametrize(
    ("build", "option"),
    [
        (lambda: jw.scale_observation("1e-3"), "scales"),
        (lambda: jw.scale_action({"": "2"}), "scales"),
        (lambda: jw.standardize_observation("0", 1), "mean"),
        (lambda: jw.standardize_observation(0, [1, "1e-3"]), "std"),
        (lambda: jw.add_noise("1e-3"), "std"),
        (lambda: jw.clip_reward("-1e3", 1), "low"),
        (lambda: jw.clip_action(high="big"), "high"),
        (lambda: jw.rescale_action("0", 1), "low"),
        (lambda: jw.rescale_observation(0, "1"), "high"),
        (lambda: jw.discretize_action("3"), "bins"),
        (lambda: jw.sticky_action("1e-1"), "probability"),
    ],
)
def test_text_for_a_number_is_refused_by_name(build, option):
    with pytest.raises(ValueError, match=f"{option} .*must be .*number"):
        build().spec_fn(SPEC)


@pytest.mark.parametrize(
    "stage",
    [
        lambda tree: jw.scale_observation(2),
        lambda tree: jw.clip_observation(-1, 1),
        lambda tree: jw.rescale_observation(0, tree),
        lambda tree: jw.standardize_observation(tree, tree),
        lambda tree: jw.add_noise(jw.tunable("noise", 0.1)),
        lambda tree: jw.frame_stack(2),
        lambda tree: jw.flatten_observation(),
    ],
)
def test_the_paths_that_a_stage_reads_grow_with_its_fields(stage, monkeypatch):
    def paths_read(count):
        space = {f"x{i}": jw.Box(-2, 2, (2,)) for i in range(count)}
        counter = mock.Mock(wraps=jax.tree_util.keystr)
        with monkeypatch.context() as patch:
            patch.setattr(jax.tree_util, "keystr", counter)
            jw.describe(stage(dict.fromkeys(space, np.ones(2))), jw.Spec(space, jw.Discrete(2)))
        return counter.call_count

    assert paths_read(12) < 4.2 * paths_read(3)
