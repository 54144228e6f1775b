import av
import numpy as np
import pytest
from numpy.testing import assert_allclose

from actedge.common.errors import ActedgeError
from actedge.runtime.video import VideoFile, write_video


def test_a_written_video_suits_a_browser_and_reads_back(tmp_path):
    path = tmp_path / "a.mp4"
    write_video(path, [np.full((33, 47, 3), (200, 40, 60), np.uint8)] * 6, 30000 / 1001)
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    with av.open(path) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.profile) == ("h264", "yuv420p", "High")
    video = VideoFile(path)
    assert video.size_hw == (34, 48) and video.duration_s == pytest.approx(6 * 1001 / 30000)
    for frame in video:
        assert frame.time_s == pytest.approx(frame.index * 1001 / 30000)
        assert_allclose(frame.image[-1, -1], (200, 40, 60), atol=3)


def test_no_frames_is_an_error_that_keeps_the_old_file(tmp_path):
    (tmp_path / "a.mp4").write_text("old")
    with pytest.raises(ActedgeError, match="no frames"):
        write_video(tmp_path / "a.mp4", [], 25)
    assert (tmp_path / "a.mp4").read_text() == "old"
