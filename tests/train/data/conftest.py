import numpy as np
import pytest

from actedge.runtime.video import write_video


@pytest.fixture(scope="session")
def blank_video(tmp_path_factory):
    """Puts a video of 4 s, 64x48 at 10 fps, at a path."""
    original = tmp_path_factory.mktemp("blank") / "blank.mp4"
    write_video(original, [np.zeros((48, 64, 3), np.uint8)] * 40, 10)

    def put(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(original.read_bytes())
        return path

    return put
