import os
import struct
import wave
from fractions import Fraction

import av
import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_allclose

from actedge.common.errors import ActedgeError
from actedge.runtime.video import VideoFile
from actedge.runtime.video.display import Display

AWKWARD = {
    "alpha_vp9.webm": (150, (200, 200)),
    "av1.mkv": (125, (360, 640)),
    "hevc_10bit.mp4": (30, (200, 200)),
    "hevc_numbered_frames.mp4": (10, (128, 128)),
    "made_people_427x241.webm": (35, (241, 427)),
    "made_people_hevc_10bit.mp4": (35, (270, 480)),
    "made_people_rot90.mp4": (35, (270, 480)),
    "made_people_vfr.mp4": (23, (270, 480)),
    "multi_stream.mp4": (325, (180, 320)),
    "no_duration.webm": (74, (720, 1280)),
    "phone_rot180.mov": (3, (320, 568)),
    "phone_rot90.mov": (3, (568, 320)),
    "raw_mpeg4_named_mp4.mp4": (92, (256, 340)),
    "unordered_50x50.mov": (4, (50, 50)),
}
CONTAINERS = ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.flv", "a.h264"]


def first_image(path):
    return next(iter(VideoFile(path))).image


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_files(test_data, name, caplog):
    count, size_hw = AWKWARD[name]
    video = VideoFile(test_data / "data/videos/awkward" / name)
    frames = list(video)
    assert [frame.index for frame in frames] == list(range(count))
    assert video.frame_count in (count, None)
    assert frames[0].time_s == 0 and (np.diff([frame.time_s for frame in frames]) > 0.02).all()
    image = frames[-1].image
    assert frames[-1].size_hw == size_hw and image.shape == (*size_hw, 3)
    assert image.dtype == np.uint8 and image.flags.c_contiguous
    assert not caplog.records


@pytest.mark.parametrize("name", ["made_people_rot90.mp4", "made_people_hevc_10bit.mp4"])
def test_copies_look_like_their_original(test_data, name):
    original = first_image(test_data / "data/videos/demo/corridor.mp4").astype(int)
    assert np.abs(first_image(test_data / "data/videos/awkward" / name) - original).mean() < 4


def test_variable_frame_rate_keeps_its_gaps(test_data):
    times = [f.time_s for f in VideoFile(test_data / "data/videos/awkward/made_people_vfr.mp4")]
    assert_allclose([np.diff(times).min(), np.diff(times).max()], [1 / 12, 4 / 12])


@pytest.mark.parametrize("name", CONTAINERS)
def test_order_times_and_segments(make_video, number_of, name, caplog):
    video = VideoFile(make_video(name))
    for _ in range(2):
        assert [number_of(frame) for frame in video] == list(range(60))
    assert_allclose([frame.time_s for frame in video], np.arange(60) / 10, atol=1e-6)
    for start, end in [(0, 3), (10, 20), (27, 41), (55, 90), (80, 90)]:
        frames = list(video.segment(start / 10, end / 10))
        assert [number_of(frame) for frame in frames] == list(range(start, min(end, 60)))
        assert [frame.index for frame in frames] == list(range(len(frames)))
        assert_allclose([frame.time_s for frame in frames], np.arange(len(frames)) / 10, atol=1e-6)
    later = next(video.frames_from(2.65))
    assert (number_of(later), later.time_s) == (27, pytest.approx(2.7))
    assert not caplog.records


def test_only_frames_that_are_looked_at_are_converted(make_video, monkeypatch):
    shown, show = [], Display.show
    monkeypatch.setattr(Display, "show", lambda *arguments: shown.append(1) or show(*arguments))
    frames = list(VideoFile(make_video("a.mp4", 5)))
    assert frames[0].size_hw == (48, 64) and not shown
    assert frames[3].image is frames[3].image and len(shown) == 1


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ((0, 1, -1, 0), lambda image: np.rot90(image, -1)),
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, -1), lambda image: np.rot90(image, 2)),
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((0, 1, 1, 0), lambda image: image.swapaxes(0, 1)),
        ((0, -1, -1, 0), lambda image: np.rot90(image, 2).swapaxes(0, 1)),
    ],
)
def test_rotation_and_mirroring(make_video, matrix, expected):
    path = make_video("a.mp4", 1)
    stored, data = first_image(path), bytearray(path.read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(data)
    assert np.array_equal(first_image(path), expected(stored))


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le"])
@pytest.mark.parametrize(("matrix", "tag"), [("ITU601", 6), ("ITU709", 1)])
@pytest.mark.parametrize("colour_range", [1, 2])
def test_colour_follows_the_tags(make_video, pix_fmt, matrix, tag, colour_range):
    def prepare(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = tag, colour_range

    images = [np.full((48, 64, 3), (200, 40, 60), np.uint8)]
    tags = {"dst_colorspace": matrix, "dst_color_range": colour_range}
    path = make_video("a.mp4", images, pix_fmt=pix_fmt, prepare=prepare, **tags)
    assert_allclose(first_image(path)[20, 20], (200, 40, 60), atol=3)
    with av.open(path) as container:
        picture = next(container.decode())
    display = Display(picture, None)
    picture.colorspace, picture.color_range = 2, 0  # Untagged, as from a hardware decoder.
    assert np.array_equal(display.show(picture), first_image(path))


def test_wide_pixels_are_stretched(make_video):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    assert first_image(make_video("a.mp4", 1, prepare=prepare)).shape == (48, 96, 3)


def test_joined_recordings_keep_one_size_and_one_clock(make_video, number_of, tmp_path):
    large = [np.full((96, 128, 3), 4 * index, np.uint8) for index in range(20, 25)]
    joined = tmp_path / "joined.ts"
    joined.write_bytes(make_video("a.ts", 20).read_bytes() + make_video("b.ts", large).read_bytes())
    frames = list(VideoFile(joined))
    assert [number_of(frame) for frame in frames] == list(range(25))
    assert {frame.image.shape for frame in frames} == {(48, 64, 3)}
    assert_allclose([frame.time_s for frame in frames], np.arange(25) / 10, atol=1e-6)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv"])
def test_a_truncated_file_gives_its_frames_and_a_warning(make_video, number_of, name, caplog):
    path = make_video(name, muxer={"movflags": "+faststart"} if name == "a.mp4" else None)
    os.truncate(path, path.stat().st_size * 6 // 10)
    numbers = [number_of(frame) for frame in VideoFile(path)]
    assert numbers[:20] == list(range(20)) and len(numbers) < 50
    assert len(caplog.records) == 1 and f"{name} is cut short or damaged" in caplog.text


@pytest.mark.parametrize(
    ("name", "muxer"), [("a.mkv", None), ("a.mkv", {"live": "1"}), ("a.ts", None), ("a.m2ts", None)]
)
def test_a_cut_is_noticed_wherever_it_falls(make_video, name, muxer, caplog):
    path = make_video(name, 12, muxer=muxer)
    assert len(list(VideoFile(path))) == 12 and not caplog.records
    for share in (0.99, 0.9, 0.8, 0.7):
        caplog.clear()
        os.truncate(path, int(path.stat().st_size * share) | 1)  # Never between two TS packets.
        assert len(list(VideoFile(path))) >= 2
        assert "cut short" in caplog.text


def test_an_mp4_cut_before_its_index_is_explained(make_video):
    path = make_video("a.mp4", 12)
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(ActedgeError, match="index is missing"):
        VideoFile(path)


def test_damage_in_the_middle_loses_only_the_frames_near_it(make_video, number_of, caplog):
    path = make_video("a.mp4")
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 2000] = b"\xff" * 2000
    path.write_bytes(data)
    frames = list(VideoFile(path))
    numbers = [number_of(frame) for frame in frames]
    assert numbers[:20] == list(range(20)) and numbers[-10:] == list(range(50, 60))
    assert frames[-1].time_s == pytest.approx(5.9)
    assert "damaged" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.mp4", None, "no file or folder"),
        ("a.mp4", b"", "is empty"),
        ("a.mp4", b"not a video\n" * 99, "not a video"),
        ("a.txt", b"FFmpeg would render this as a terminal\n" * 999, "not a video"),
        ("a.h264", b"not a video\n" * 99, "not a video|no frame"),
        ("a.mp4", b"ffconcat version 1.0\nfile real.ts\n", "not a video"),
        (
            "a.m3u8",
            b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.ts\n#EXT-X-ENDLIST\n",
            "not a video",
        ),
    ],
    ids=["missing", "empty", "text", "terminal", "text as stream", "concat", "playlist"],
)
def test_what_is_not_a_video_is_refused(make_video, tmp_path, name, content, message):
    make_video("real.ts", 3)
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ActedgeError, match=message):
        VideoFile(tmp_path / name)


def test_sound_and_still_images_are_refused(tmp_path):
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(8000))
    with av.open(tmp_path / "a.wav") as sound, av.open(tmp_path / "a.mkv", "w") as output:
        stream = output.add_stream("flac", 8000)
        for frame in [*sound.decode(), None]:
            output.mux(stream.encode(frame))
    PIL.Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    for name, message in [
        ("a.wav", "not a video"),
        ("a.mkv", "no video"),
        ("a.png", "not a video"),
    ]:
        with pytest.raises(ActedgeError, match=message):
            VideoFile(tmp_path / name)


def test_the_size_limit(make_video):
    assert VideoFile(make_video("a.mp4", [np.zeros((16, 8192, 3), np.uint8)])).size_hw == (16, 8192)
    with pytest.raises(ActedgeError, match="8194x16, over the limit of 8192"):
        VideoFile(make_video("b.mp4", [np.zeros((16, 8194, 3), np.uint8)]))


@pytest.mark.parametrize("name", ["concat:a.mp4", "12:30 é 100%d #1?.mp4", "-.mp4"])
def test_a_name_is_only_ever_a_name(make_video, tmp_path, monkeypatch, name):
    make_video("a.mp4", 2)
    make_video("b.mp4", 3).rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert len(list(VideoFile(name))) == 3
