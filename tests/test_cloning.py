"""From an HDF5 file to a policy that runs without jaxwrap."""

import re

import h5py
import numpy as np
import pytest

import jaxwrap as jw
from examples import cloning
from tests.support import assert_same


def test_the_cloned_policy_reaches_the_goal(monkeypatch, capfd, default_config):
    monkeypatch.setattr(cloning, "NUM_EPISODES", 200)
    monkeypatch.setattr(cloning, "BATCH", 64)
    cloning.main(updates=1500, seed=0)
    assert int(re.search(r"reached +(\d+)%", capfd.readouterr().out)[1]) >= 50


def test_an_hdf5_file_gives_what_its_arrays_do(tmp_path):
    def episode(length):
        x = np.random.default_rng(length).normal(size=(length, 2))
        info = {"said": np.array([b"go"] * length), "time": 1.7e9 + np.arange(length) / 8}
        return {"observation": {"q": x}, "action": x[::-1], "info": info}

    episodes, spec = (
        [episode(3), episode(5)],
        jw.Spec({"q": jw.Box(shape=(2,))}, jw.Box(shape=(2,))),
    )

    def prepared(episodes):
        data = [jw.Trajectory(**each) for each in episodes]
        return jw.apply([jw.chunk_action(2), jw.relative_action("q")], spec, data, actions="env")

    with h5py.File(tmp_path / "demos.hdf5", "w") as file:
        for path, values in jw.tree.flatten_keys(episodes).items():
            file[path] = values
        assert_same(vars(jw.summarize(file.values())), vars(jw.summarize(episodes)))
        assert_same(jw.summarize(file["0"]).std, jw.summarize(episodes[0]).std)
        assert_same(prepared(file.values()), prepared(episodes))
        with pytest.raises(ValueError, match=r"expected the fields \['q'\]"):
            jw.apply(jw.frame_stack(), spec, file["0"])
