"""Programs that follow the manual of an earlier release run unchanged."""

import pytest

from tests.released import stored


def test_every_release_has_its_pages():
    for extras in False, True:
        releases = {page.parent.parent.name for page in stored.pages(extras)}
        assert releases == {"0.1.0", *stored.RELEASES}


@pytest.mark.parametrize("page", stored.pages(extras=False), ids=stored.page_id)
def test_code_blocks_run(page, tmp_path, monkeypatch, default_config):
    monkeypatch.chdir(tmp_path)
    stored.run_page(page)
