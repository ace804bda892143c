"""The benchmarks report what they measure, and their contenders do the same work."""

import itertools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks import cheap, h100, harness, report
from benchmarks.harness import FASTEST, OURS, Contender, Effort, Goal, Mean, Row
from benchmarks.job import Job, same_episodes
from benchmarks.peers import with_gymnax, with_jaxwrap


@pytest.fixture
def taking(monkeypatch):
    """Makes contenders whose runs take given times, on a clock that nothing else moves."""
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(harness, "time", clock)

    def contender(*seconds, **figures):
        durations = itertools.cycle(seconds)

        def run():
            clock.now += next(durations)

        return lambda: Contender(run, **figures)

    return contender


def test_the_table_has_the_median_of_the_rounds_beside_the_fastest_peer(taking):
    contenders = {
        OURS: taking(99, 1, 2, 3, work=6000, compile_seconds=1.5, peak_bytes=2_000_000),
        "brief": taking(1, work=100),
        "quick": taking(4, work=4000),
    }
    row = Row("job", contenders, [Goal(FASTEST, 2), Goal("brief", 50)])
    lines = report.table(harness.measure(row, Effort(rounds=3, seconds=0))).splitlines()
    assert lines[2:] == [
        "| job | quick | 3k steps/s ±25% | 1k steps/s ±0% | 3.00x | 2x met "
        "| 1.50 s / - | 2 MB / - |",
        "| job | brief | 3k steps/s ±25% | 100 steps/s ±0% | 30.00x | 50x **missed** "
        "| 1.50 s / - | 2 MB / - |",
    ]


def test_memory_is_compared_for_each_unit_of_work(taking):
    contenders = {OURS: taking(1, work=10, peak_bytes=500), "tenth": taking(1, peak_bytes=100)}
    [result] = harness.measure(Row("job", contenders, [Goal("tenth", 1, "memory")]), harness.QUICK)
    assert result.ratio == 2


def test_a_mean_is_geometric_and_over_its_own_rows(taking):
    results, mean = [], Mean("both", 5)
    for seconds, own in [(2, mean), (8, mean), (100, None)]:
        row = Row("job", {OURS: taking(1), "peer": taking(seconds)}, [Goal("peer", 1)], mean=own)
        results += harness.measure(row, harness.QUICK)
    assert report.table(results).endswith("of 2 |  |  | **4.00x** | 5x **missed** |  |  |")


def test_contenders_that_disagree_are_not_timed():
    def returning(value):
        return lambda: Contender(lambda: np.array(value))

    row = Row("job", {OURS: returning(1), "peer": returning(2)}, [], agree=harness.close)
    with pytest.raises(AssertionError, match="jaxwrap and peer do different work"):
        harness.measure(row, harness.QUICK)


def test_a_compiled_contender_goes_on_where_it_left_off(default_config):
    contender = harness.compiled(lambda n: (n + 1, jnp.full(1000, n)), 0, work=5, calls=2)
    first = int(contender.run()[0])
    assert (int(contender.run()[0]) - first, contender.work) == (2, 10)
    assert 4000 <= contender.peak_bytes < 8000


def test_jaxwrap_and_gymnax_do_the_same_work(default_config):
    job = Job("CartPole-v1", 64)
    ours, theirs = (cheap.contender(job, library).run() for library in (with_jaxwrap, with_gymnax))
    same_episodes(ours, theirs)
    # These two even share their draws. Only jaxwrap counts the first observations.
    harness.close(ours[0][-1], theirs[0][-1])
    harness.close(ours[1], theirs[1], tolerance=0.1)

    carry, stored = theirs
    with pytest.raises(AssertionError, match="raw"):
        same_episodes(ours, (carry, stored._replace(observation=stored.observation / 10)))
    with pytest.raises(AssertionError, match="do not finish"):
        same_episodes(ours, ((jax.tree.map(jnp.zeros_like, carry[-1]),), stored))


_PROGRAM = """
%stored (all: f32[10,64], row: f32[64], at: s32[]) -> f32[10,64] {
  %all = f32[10,64]{1,0} parameter(0)
  %row = f32[64]{0} parameter(1)
  %at = s32[] parameter(2)
  %wide = f32[1,64]{1,0} bitcast(%row)
  ROOT %new = f32[10,64]{1,0} dynamic-update-slice(%all, %wide, %at, %at)
}
%body (carry: (f32[10,64], f32[64], s32[])) -> (f32[10,64], f32[64], s32[]) {
  %carry = (f32[10,64]{1,0}, f32[64]{0}, s32[]) parameter(0)
  %all = f32[10,64]{1,0} get-tuple-element(%carry), index=0
  %row = f32[64]{0} get-tuple-element(%carry), index=1
  %at = s32[] get-tuple-element(%carry), index=2
  %new = f32[10,64]{1,0} fusion(%all, %row, %at), kind=kLoop, calls=%stored
  ROOT %next = (f32[10,64]{1,0}, f32[64]{0}, s32[]) tuple(%new, %row, %at)
}
%test (carry: (f32[10,64], f32[64], s32[])) -> pred[] {
  ROOT %go = pred[] constant(true)
}
ENTRY %main (x: (f32[10,64], f32[64], s32[])) -> (f32[10,64], f32[64], s32[]) {
  %x = (f32[10,64]{1,0}, f32[64]{0}, s32[]) parameter(0)
  ROOT %y = (f32[10,64]{1,0}, f32[64]{0}, s32[]) while(%x), condition=%test, body=%body, TRIPS
}
"""


def test_a_loop_is_counted_by_its_turns_and_an_update_by_its_part():
    known = _PROGRAM.replace("TRIPS", 'backend_config={"known_trip_count":{"n":"10"}}')
    assert h100.count(known) == (10, 0, 10 * (256 + 4 + 256))
    assert h100.count(_PROGRAM) == (1, 2, 256 + 4 + 256)
