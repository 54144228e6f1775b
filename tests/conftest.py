import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def test_data():
    """The folder with `reference/` and `data/`, which are not part of this repository."""
    folder = os.environ.get("ACTEDGE_TEST_DATA")
    if not folder:
        if os.environ.get("ACTEDGE_NO_SKIPS"):
            pytest.fail("ACTEDGE_TEST_DATA is not set")
        pytest.skip("ACTEDGE_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep engines and downloads out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACTEDGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
