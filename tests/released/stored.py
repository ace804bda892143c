"""How runs are recorded, and how the tests read them. `save.py` describes the files."""

import functools
import json
import pathlib
import zipfile

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import serialization

import jaxwrap as jw
from tests.released.pipelines import PIPELINES, WITH_SUITE

HERE = pathlib.Path(__file__).parent
RELEASES = sorted(path.parent.name for path in HERE.glob("*/runs.zip"))
SEPARATOR = "# ---- next block ----\n"
PARTS = "observation", "final_observation", "reward", "terminated", "truncated", "info"
CHECKPOINTS = "checkpoint.msgpack", "state.msgpack", "checkpoint.orbax"
PAGES_WITH_EXTRAS = {"adapters", "storage", "trainers"}


def name_of(path):
    return jax.tree_util.keystr(path, simple=True, separator="/")


def flat(tree):
    """Arrays by path, which no class of any release is needed to read."""

    def plain(x):
        is_key = jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(x) if is_key else x)

    return {name_of(path): plain(x) for path, x in jax.tree.leaves_with_path(tree)}


def moments(statistics):
    """The documented attributes of statistics in memory, laid out as in a file."""
    names = "count", "mean", "variance", "remainder"
    return {
        stage: {field: {n: getattr(own, n) for n in names} for field, own in fields.items()}
        for stage, fields in statistics.items()
    }


def stacked(rows):
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def play(env, state, step, inputs):
    """The last state, and all that a user sees from `step` on, given stored keys and actions."""

    def seen(state, step):
        return flat({part: getattr(step, part) for part in PARTS} | {"state": env.unwrap(state)})

    rows = [seen(state, step)]
    for time, key in enumerate(inputs["key"]):
        action = jax.tree.map_with_path(
            lambda path, _, time=time: inputs[name_of(path)][time], {"action": env.spec.action}
        )
        state, step = env.step(jax.random.wrap_key_data(key), state, action["action"])
        rows.append(seen(state, step))
    return state, stacked(rows)


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        if np.issubdtype(value.dtype, np.floating):
            np.testing.assert_allclose(actual[name], value, 1e-4, 1e-5, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(actual[name], value, err_msg=name, strict=True)


@functools.cache
def built(name):
    return PIPELINES[name]()


def configs(release):
    return json.loads((HERE / release / "configs.json").read_text())


def having(*files, suite=False):
    """Each `(release, pipeline, file)`, of the pipelines that need a suite or of the others."""
    found = set()
    for release in RELEASES:
        with zipfile.ZipFile(HERE / release / "runs.zip") as archive:
            paths = [path.split("/") for path in archive.namelist()]
        found |= {(release, *path[:2]) for path in paths if path[1] in files}
    return sorted(case for case in found if (PIPELINES[case[1]] in WITH_SUITE) == suite)


class Run:
    """What one release stored of one pipeline, unpacked into a directory."""

    def __init__(self, release, name, directory):
        with zipfile.ZipFile(HERE / release / "runs.zip") as archive:
            own = [path for path in archive.namelist() if path.startswith(f"{name}/")]
            archive.extractall(directory, own)
        self.folder = directory / name

    def arrays(self, name):
        with np.load(self.folder / f"{name}.npz") as file:
            return dict(file)

    def load(self, file, target=None):
        path = self.folder / file
        if path.suffix == ".orbax":
            with ocp.StandardCheckpointer() as checkpointer:
                return checkpointer.restore(path, target)
        if target is None:
            return serialization.msgpack_restore(path.read_bytes())
        return serialization.from_bytes(target, path.read_bytes())

    def restore(self, env, file):
        state, step = env.reset(jax.random.key(99))
        if file == "state.msgpack":
            return self.load(file, state), step
        return self.load(file, (state, step))

    def assert_resumes(self, env, file, ignore=None):
        """The checkpoint goes on as it did, apart from paths that hold `ignore`."""
        _, actual = play(env, *self.restore(env, file), self.arrays("inputs"))
        first = 1 if file == "state.msgpack" else 0  # which has no step to begin with
        actual, expected = (
            {path: x[first:] for path, x in seen.items() if not (ignore and ignore in path)}
            for seen in (actual, self.arrays("following"))
        )
        assert_same(actual, expected)


def evaluate(frozen, statistics, inputs):
    """A run that starts from statistics alone."""
    start = frozen.reset(jax.random.wrap_key_data(inputs["key"][-1]), statistics=statistics)
    state, seen = play(frozen, *start, inputs)
    return seen | flat({"statistics": moments(jw.statistics(state))})


def pages(extras):
    """The stored pages that need packages beyond the core's, or the others."""
    found = sorted(HERE.glob("*/manual/*.txt"))
    return [page for page in found if (page.stem in PAGES_WITH_EXTRAS) == extras]


def page_id(page):
    return f"{page.parent.parent.name}-{page.stem}"


def run_page(page):
    namespace = {"__name__": "__main__"}
    for block in page.read_text(encoding="utf-8").split(SEPARATOR):
        exec(compile(block, page.name, "exec"), namespace)
