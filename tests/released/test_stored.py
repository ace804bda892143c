"""What users stored with an earlier release opens whole."""

import jax
import pytest

import jaxwrap as jw
from tests.released import pipelines, stored
from tests.released.stored import Run, built, having

pytestmark = pytest.mark.usefixtures("default_config")

CONFIGS = [(release, name) for release in stored.RELEASES for name in stored.configs(release)]
STATISTICS = having("statistics.msgpack", "statistics.orbax")


def test_every_pipeline_has_its_data():
    def builders(*files):
        cases = having(*files) + having(*files, suite=True)
        return {pipelines.PIPELINES[name] for _, name, _ in cases}

    everything = set(pipelines.PIPELINES.values())
    assert builders("checkpoint.msgpack", "state.msgpack") == everything
    assert builders("checkpoint.orbax") >= everything - set(pipelines.FLAX_ONLY)
    for file in "statistics.msgpack", "statistics.orbax":
        assert builders(file) == set(pipelines.WITH_STATISTICS)
    assert builders("fault.txt") == {pipelines.faulty}
    assert {title for _, title in CONFIGS} >= {build.__name__ for build in pipelines.WITH_CONFIG}


@pytest.mark.parametrize(("release", "name", "file"), having(*stored.CHECKPOINTS))
def test_a_checkpoint_resumes(release, name, file, tmp_path):
    Run(release, name, tmp_path).assert_resumes(built(name), file)


@pytest.mark.parametrize("release", stored.RELEASES)
@pytest.mark.parametrize("file", ["checkpoint.msgpack", "checkpoint.orbax"])
def test_a_checkpoint_keeps_its_fault(release, file, tmp_path):
    run = Run(release, "faulty", tmp_path)
    state, _ = run.restore(built("faulty"), file)
    with pytest.raises(ValueError, match="NaN") as raised:
        jw.raise_if_invalid(state)
    what, where = (run.folder / "fault.txt").read_text().split(" gave ")[1].split(", ")[:2]
    assert what in str(raised.value) and where in str(raised.value)


@pytest.mark.parametrize("release", stored.RELEASES)
@pytest.mark.parametrize("file", ["checkpoint.msgpack", "checkpoint.orbax"])
def test_a_checkpoint_without_a_fault_gains_none(release, file, tmp_path):
    jw.raise_if_invalid(Run(release, "checked", tmp_path).restore(built("checked"), file)[0])


@pytest.mark.parametrize(("release", "name", "file"), STATISTICS)
def test_statistics_open_without_a_target(release, name, file, tmp_path):
    run = Run(release, name, tmp_path)
    actual = stored.evaluate(jw.freeze(built(name)), run.load(file), run.arrays("inputs"))
    stored.assert_same(actual, run.arrays("evaluation"))


@pytest.mark.parametrize(("release", "name", "file"), STATISTICS)
def test_statistics_open_into_a_target_and_match_the_checkpoint(release, name, file, tmp_path):
    run, env = Run(release, name, tmp_path), built(name)
    opened = run.load(file, jw.statistics(env.reset(jax.random.key(99))[0]))
    state, _ = run.restore(env, file.replace("statistics", "checkpoint"))
    for statistics in opened, jw.statistics(state):
        stored.assert_same(stored.flat(stored.moments(statistics)), stored.flat(run.load(file)))


@pytest.mark.parametrize(("release", "title"), CONFIGS)
def test_a_config_builds_the_pipeline_that_it_did(release, title, tmp_path):
    name, _, frozen = title.partition(", ")
    run, env = Run(release, name, tmp_path), jw.from_config(stored.configs(release)[title])
    if frozen:
        actual = stored.evaluate(env, run.load("statistics.msgpack"), run.arrays("inputs"))
        stored.assert_same(actual, run.arrays("evaluation"))
    else:
        run.assert_resumes(env, "checkpoint.orbax")
