import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from tests.support import assert_same

RANDOM = np.random.default_rng(0)
LEVELS = 0, 0.01, 0.5, 0.99, 1


def expected(x):
    x = x.astype(float)
    return [x.mean(0), x.std(0), x.min(0), x.max(0), *np.quantile(x, LEVELS, 0)]


def found(summary):
    return [summary.mean, summary.std, summary.min, summary.max, *summary.quantiles.values()]


@pytest.mark.parametrize("dtype", ["float64", "float16", "uint8", "int64", "bool"])
def test_episodes_of_any_lengths_give_what_numpy_gives_for_the_whole(dtype):
    whole = (RANDOM.random((500, 2, 3)) * 200).astype(int if dtype == "bool" else dtype)
    whole = whole % 3 == 0 if dtype == "bool" else whole
    for data in whole, np.split(whole, [0, 1, 90]), iter(np.split(whole, 5)):
        assert_same(found(jw.summarize(data, LEVELS)), expected(whole), 1e-12)


def test_the_result_is_a_tree_like_the_datas():
    seen = {"x": [[1, 2], [3, 6]], "said": ["up", "down"], "at": np.ones(2, "datetime64[s]")}
    summary = jw.summarize(jw.Trajectory(seen, (jnp.arange(3),)))
    means = {"x": np.array([2, 4]), "said": None, "at": None}
    assert_same(summary.mean, jw.Trajectory(means, (np.array(1),)))
    assert summary.std.action[0].dtype == np.float64 and list(summary.quantiles) == [0.01, 0.99]


def test_a_constant_has_no_spread_and_a_large_offset_costs_no_accuracy():
    data = np.stack([np.full(999, 0.1), 1.7e9 + np.arange(999) / 1024], 1)
    summary = jw.summarize(np.array_split(data, 7))
    assert summary.mean[0] == 0.1 and summary.std[0] == 0
    assert_same(summary.std[1], np.arange(999).std() / 1024, 1e-6)


def test_a_nan_shows_in_its_own_element():
    summary = jw.summarize(np.array([[1, np.nan], [2, 3]]))
    assert all(np.isnan(x).tolist() == [False, True] for x in found(summary))


def test_quantiles_are_exact_for_a_million_samples():
    data = RANDOM.exponential(size=10**6)
    assert_same(found(jw.summarize(np.array_split(data, 7), LEVELS)), expected(data), 1e-12)


def test_a_long_stream_is_close_in_rank_and_takes_no_more_memory():
    def peak(count):
        tracemalloc.start()
        rising = (np.arange(start, start + 10**5) for start in range(0, count, 10**5))
        summary = jw.summarize(rising, LEVELS)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert all(abs(x / count - level) < 1e-4 for level, x in summary.quantiles.items())
        return most

    assert peak(12 * 10**6) < 1.1 * peak(3 * 10**6)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "no arrays of numbers"),
        ({"x": np.zeros((0, 2))}, "'x' has no samples"),
        ([{"x": np.ones(2)}, {"y": np.ones(2)}], r"item 1 has the fields \['y'\]"),
        ([{"x": np.ones((2, 2))}, {"x": np.ones((2, 3))}], "'x' of item 1.*first axis"),
        (np.broadcast_to(np.uint8(0), (1, 2**21)), r"pass quantiles=\(\)"),
    ],
)
def test_data_that_cannot_be_summarised_says_why(data, message):
    with pytest.raises(ValueError, match=message):
        jw.summarize(data)
