"""The checkpoints and pages of earlier releases that need a suite or another optional package."""

import pytest

from tests.released import stored

pytestmark = pytest.mark.usefixtures("default_config")

CHECKPOINTS = stored.having(*stored.CHECKPOINTS, suite=True)


@pytest.mark.parametrize(("release", "name", "file"), CHECKPOINTS)
def test_a_checkpoint_resumes(release, name, file, tmp_path):
    # 0.1.0 delayed the mask with the rest, which later releases deliberately do not.
    ignore = "action_mask" if (release, name) == ("0.1.0", "smax") else None
    stored.Run(release, name, tmp_path).assert_resumes(stored.built(name), file, ignore)


@pytest.mark.parametrize("page", stored.pages(extras=True), ids=stored.page_id)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored.run_page(page)
