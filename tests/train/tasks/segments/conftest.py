import pytest

from benchmarks.accuracy.segments import write_gestures


@pytest.fixture(scope="session")
def gestures(tmp_path_factory):
    """Annotations in ActivityNet's format, with a folder of videos beside them."""
    subsets = {"training": (range(2), 16.0), "validation": (range(1, 2), 12.0)}
    return write_gestures(tmp_path_factory.mktemp("gestures"), subsets)
