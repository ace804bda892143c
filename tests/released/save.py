"""Store what a user of this release could have stored, for every later release to open.

To add a release, first add pipelines to `pipelines.py` for whatever is new in it. Then, in the root
of its checkout and with the `test` extra installed, run this and commit the folder that it makes:

    python -m tests.released.save 0.2.0

The tests find the folder by themselves. Never write an earlier release's folder again: if its tests
fail, so do its users' files and programs.

| In the folder | Is |
|---|---|
| `manual/*.txt` | the Python blocks of each page, verbatim |
| `configs.json` | a config for each pipeline that can have one |
| `versions.json` | the packages that wrote the data |
| `runs.zip` | a directory for each pipeline, with the files below |
| `checkpoint.msgpack`, `.orbax` | `(state, step)`, in the middle of a run |
| `state.msgpack` | the state alone, where flax could not save the step |
| `inputs.npz`, `following.npz` | the next keys and actions, and what they led to |
| `statistics.msgpack`, `.orbax` | the statistics at the checkpoint |
| `evaluation.npz` | a frozen run from those statistics, with the same inputs |
| `fault.txt` | what `raise_if_invalid` said of the checkpoint |
"""

import importlib.metadata
import json
import pathlib
import re
import shutil
import sys
import tempfile
import zipfile

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import serialization

import jaxwrap as jw
from tests.released import pipelines, stored

BEFORE, AFTER = 7, 10


def draw_inputs(env, seed, count):
    keys = jax.random.split(jax.random.key(seed), (count, 2))
    return stored.stacked(
        [stored.flat({"key": key, "action": env.sample_action(other)}) for key, other in keys]
    )


def write(tree, path):
    if path.suffix == ".orbax":
        with ocp.StandardCheckpointer() as checkpointer:
            checkpointer.save(path, tree)
        for marker in path.rglob("commit_success.txt"):
            marker.write_text("")  # it only has to exist, and names the temporary directory
    else:
        path.write_bytes(serialization.to_bytes(tree))


def save_run(build, env, folder):
    state, step = env.reset(jax.random.key(0))
    for key, other in jax.random.split(jax.random.key(1), (BEFORE, 2)):
        state, step = env.step(key, state, env.sample_action(other))

    folder.mkdir()
    if build in pipelines.STATE_ALONE:
        write(state, folder / "state.msgpack")
    else:
        write((state, step), folder / "checkpoint.msgpack")
    if build not in pipelines.FLAX_ONLY:
        write((state, step), folder / "checkpoint.orbax")
    inputs = draw_inputs(env, 2, AFTER)
    _, following = stored.play(env, state, step, inputs)
    np.savez(folder / "inputs.npz", **inputs)
    np.savez(folder / "following.npz", **following)

    done = following["terminated"] | following["truncated"]
    print(f"{folder.name}: {done[0].sum()} of {done[0].size} just ended, {done[1:].sum()} ends")
    assert not done[0].all(), "no episode is under way, so no memory would be tested"
    assert done[1:].sum() >= 3 or not env.autoresets, "too few episodes end"

    if build in pipelines.WITH_STATISTICS:
        write(jw.statistics(state), folder / "statistics.msgpack")
        write(jw.statistics(state), folder / "statistics.orbax")
        evaluation = stored.evaluate(jw.freeze(env), jw.statistics(state), inputs)
        np.savez(folder / "evaluation.npz", **evaluation)
    if build is pipelines.faulty:
        try:
            jw.raise_if_invalid(state)
        except ValueError as error:
            (folder / "fault.txt").write_text(str(error))


def save_runs(folder):
    configs = {}
    with tempfile.TemporaryDirectory() as directory:
        runs = pathlib.Path(directory)
        for name, build in pipelines.PIPELINES.items():
            env = build()
            save_run(build, env, runs / name)
            if build in pipelines.WITH_CONFIG:
                configs[name] = jw.to_config(env)
                if build in pipelines.WITH_STATISTICS:
                    configs[f"{name}, frozen"] = jw.to_config(jw.freeze(env))
        with zipfile.ZipFile(folder / "runs.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(path for path in runs.rglob("*") if path.is_file()):
                archive.write(path, path.relative_to(runs))
    (folder / "configs.json").write_text(json.dumps(configs, indent=1, allow_nan=False) + "\n")


def save_manual(root, folder):
    folder.mkdir()
    for page in root / "README.md", *root.glob("docs/*.md"):
        text = page.read_text(encoding="utf-8")
        if blocks := re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            (folder / f"{page.stem}.txt").write_text(stored.SEPARATOR.join(blocks), "utf-8")


def main(release):
    with tempfile.TemporaryDirectory() as directory:
        folder = pathlib.Path(directory) / release
        folder.mkdir()
        save_manual(pathlib.Path(jw.__file__).parent.parent, folder / "manual")
        save_runs(folder)
        packages = "flax", "gymnax", "jax", "jaxmarl", "orbax-checkpoint"
        versions = {name: importlib.metadata.version(name) for name in packages}
        (folder / "versions.json").write_text(json.dumps(versions, indent=1) + "\n")
        shutil.copytree(folder, stored.HERE / release)  # refuses one that exists


if __name__ == "__main__":
    main(*sys.argv[1:])
