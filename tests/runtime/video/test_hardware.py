import numpy as np
import pytest
from numpy.testing import assert_allclose

from actedge.runtime.video import VideoFile
from actedge.runtime.video.decoder import open_decoder
from actedge.runtime.video.file import rising_times


def assert_same_frames(actual, expected):
    actual, expected = list(actual), list(expected)
    assert_allclose([f.time_s for f in actual], [f.time_s for f in expected], atol=1e-3)
    for ours, theirs in zip(actual, expected, strict=True):
        # Decoders agree on YUV, but NV12 and planar pictures have their colour spread differently.
        assert np.abs(ours.image.astype(int) - theirs.image).mean() < 2


@pytest.mark.parametrize("on_jetson", [False, True])
def test_a_codec_without_hardware_is_decoded_in_software(
    make_video, monkeypatch, caplog, on_jetson
):
    monkeypatch.setattr("actedge.runtime.video.hardware.is_jetson", lambda: on_jetson)
    path = make_video("a.mkv", 5, codec="ffv1")
    video = VideoFile(path, hardware=True)
    assert video.decoder == "software" and "a.mkv in software: " in caplog.text
    assert_same_frames(video, VideoFile(path))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.h264"])
def test_packets_alone_give_the_times_that_a_jetson_needs(make_video, name):
    path = make_video(name, 30)
    if name == "a.ts":
        path.write_bytes(path.read_bytes() * 2)
    with open_decoder(path) as decoder:
        timed = rising_times(((stamp, None) for stamp in decoder.stamps()), decoder.period_s)
        times = [time_s for time_s, _ in timed]
    assert_allclose(times, [frame.time_s for frame in VideoFile(path)], atol=1e-6)


@pytest.mark.gpu
@pytest.mark.nvdec
@pytest.mark.parametrize("name", ["a.mp4", 'it\'s "a" ! fakesink.mkv'])
def test_hardware_agrees_with_software(make_video, name):
    ramp = np.linspace((20, 200, 60), (200, 40, 60), 320).astype(np.uint8)
    images = [np.tile(np.roll(ramp, 8 * index, 0), (240, 1, 1)) for index in range(30)]
    path = make_video(name, images)
    hardware, software = VideoFile(path, hardware=True), VideoFile(path)
    assert hardware.decoder != "software"
    assert_same_frames(hardware, software)
    assert_same_frames(hardware.segment(1.3, 2.2), software.segment(1.3, 2.2))


@pytest.mark.gpu
@pytest.mark.nvdec
@pytest.mark.parametrize("name", ["phone_rot90.mov", "made_people_vfr.mp4", "multi_stream.mp4"])
def test_hardware_keeps_rotation_times_and_colour(test_data, name):
    path = test_data / "data/videos/awkward" / name
    hardware = VideoFile(path, hardware=True)
    assert hardware.decoder != "software"
    assert_same_frames(hardware, VideoFile(path))
