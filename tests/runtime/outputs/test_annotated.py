import numpy as np
import pytest
from numpy.testing import assert_allclose

from actedge.common.errors import ActedgeError
from actedge.runtime.outputs import AnnotatedVideo, draw_people
from actedge.runtime.outputs.pictures import annotated
from actedge.runtime.results import FrameResult
from actedge.runtime.video import Frame, VideoFile


def record(path, results):
    with AnnotatedVideo(path) as video:
        for result in results:
            video.write(result)
    return video.paths


@pytest.mark.parametrize("grey", [100, None])
def test_the_video_keeps_uneven_times_and_shows_the_drawing(tmp_path, make_result, grey):
    times = [0, 0.04, 0.05, 0.5, 2.0]
    results = [make_result(index, time_s, grey=grey) for index, time_s in enumerate(times)]
    assert record(tmp_path / "out.mp4", results) == {"a.mp4": tmp_path / "out.mp4"}
    frames = list(VideoFile(tmp_path / "out.mp4"))
    assert_allclose([frame.time_s for frame in frames], times, atol=1e-5)
    plain = np.full((97, 129, 3), grey or 32, np.uint8)
    drawn = draw_people(plain, results[0].people)
    actual = frames[-1].image[:97, :129].astype(int)
    assert np.abs(actual - drawn).mean() < np.abs(actual - plain).mean() / 2


@pytest.mark.parametrize("idle_results", [128, 2])
def test_each_source_gets_its_own_video(tmp_path, make_result, monkeypatch, idle_results):
    monkeypatch.setattr(annotated, "_IDLE_RESULTS", idle_results)
    greys = {"x/a.mp4": 40, "y/A.mkv": 120, "a-2.mp4": 200}
    results = [
        make_result(index, index / 30, source, grey=grey)
        for start in (0, 4, 8)
        for source, grey in greys.items()
        for index in range(start, start + 4)
    ]
    paths = record(tmp_path / "out.mp4", results)
    assert [path.name for path in paths.values()] == ["out-a.mp4", "out-A-2.mp4", "out-a-2-2.mp4"]
    assert set(tmp_path.iterdir()) == set(paths.values())
    for source, grey in greys.items():
        frames = list(VideoFile(paths[source]))
        assert_allclose([frame.time_s for frame in frames], np.arange(12) / 30, atol=1e-5)
        assert_allclose([frame.image[90, 120, 0] for frame in frames], grey, atol=3)
        assert annotated.is_annotated(paths[source])


def test_a_failure_on_the_worker_reaches_the_caller(tmp_path, make_people):
    def unreadable():
        raise ActedgeError("unreadable")

    result = FrameResult("a", 0, 0, (8, 8), make_people(), picture=Frame(0, 0, (8, 8), unreadable))
    with pytest.raises(ActedgeError, match="unreadable"):
        record(tmp_path / "out.mp4", [result])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["-", "out.webm"])
def test_only_mp4_is_written(name):
    with pytest.raises(ActedgeError, match=r"ending in \.mp4"):
        record(name, [])
