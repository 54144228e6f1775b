import os
import shutil
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actedge.common.errors import ActedgeError
from actedge.runtime.preprocess.host import resize_frame
from actedge.runtime.streams.ticks import TickClock
from actedge.runtime.video import ArraySource, VideoFile
from actedge.scenes import LABELS, Scene
from actedge.train import frame_cache
from actedge.train.frame_cache import ClipCache, Sampling, clips_on_ticks
from support.dataset import labelled_scene

SAMPLING = Sampling(rate_hz=10, reset_gap_s=2, clip_frames=4, size_hw=(32, 64), resize="bicubic")


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    scene = Scene(3, duration_s=1, size_hw=(72, 128))
    path = tmp_path_factory.mktemp("store") / "scene.mp4"
    return labelled_scene(path, scene, {"any": LABELS}, fps=25)


def numbered(frame_times, key_times):
    source = ArraySource("clip", [(t, np.zeros((2, 2, 3), np.uint8)) for t in frame_times])
    clips = clips_on_ticks("clip", source, key_times, SAMPLING)
    return {key: [frame.index for frame in clip] for key, clip in clips}


def test_a_fast_video_gives_a_clip_a_tick_and_its_start_repeats_the_first_frame():
    times = np.arange(13) / 30
    assert numbered(times, times) == {
        0: [0, 0, 0, 0],
        3: [0, 0, 0, 3],
        6: [0, 0, 3, 6],
        9: [0, 3, 6, 9],
        12: [3, 6, 9, 12],
    }


def test_a_slow_video_repeats_frames_and_a_long_gap_starts_afresh():
    assert numbered([0, 0.2, 0.4, 5, 5.1], [0.4, 5.1]) == {0: [1, 1, 2, 2], 1: [3, 3, 3, 4]}


def test_a_lone_keyframe_between_ticks_ends_with_its_own_frame():
    assert numbered(np.arange(60) / 30, np.array([10, 17, 40, 43]) / 30) == {
        0: [0, 3, 6, 10],
        1: [9, 12, 15, 17],
        # These two follow a stretch without labels, so the ticks move to meet them.
        2: [31, 34, 37, 40],
        3: [34, 37, 40, 43],
    }


def test_of_two_keyframes_on_one_frame_the_nearer_is_used():
    assert list(numbered([0, 0.1, 0.2], [0.07, 0.11])) == [1]


def test_labels_past_the_end_are_left_out_with_a_warning(caplog):
    assert list(numbered([0, 0.1], [0.1, 7])) == [0]
    assert "clip ends before its labels from 7.00 s on" in caplog.text


@given(st.lists(st.floats(0.01, 2.5), min_size=1, max_size=30))
def test_every_frame_that_the_runtime_looks_at_gets_the_clip_that_it_sees(gaps):
    times = np.cumsum([0, *gaps]).tolist()
    clips, clock, history = numbered(times, times), TickClock(10, 2), []
    for index, time_s in enumerate(times):
        advance = clock.advance(time_s, (2, 2))
        history += [index] * (4 if advance.fresh else advance.ticks)
        if advance.ticks:
            assert clips[index] == history[-4:]
    assert all(clip[-1] == key and len(clip) == 4 for key, clip in clips.items())


def test_stored_clips_are_the_runtimes_pixels_and_each_frame_is_stored_once(video, tmp_path):
    store = ClipCache([video], SAMPLING, tmp_path)
    frames = np.stack([resize_frame(f.image, (32, 64), "bicubic") for f in VideoFile(video.path)])
    assert store.origins[:, 1].tolist() == [0, 3, 5, 8, 10, 13, 15, 18, 20, 23]
    assert np.array_equal(store.clip(1), frames[[0, 0, 0, 3]])
    assert np.array_equal(store.clip(5), frames[[5, 8, 10, 13]])
    assert next(tmp_path.glob("*.frames")).stat().st_size == 10 * frames[0].nbytes


def test_labels_late_in_a_video_get_their_own_frames(tmp_path):
    scene = Scene(4, duration_s=5, size_hw=(36, 64))
    video = labelled_scene(tmp_path / "long.mp4", scene, {"any": LABELS})
    store = ClipCache([replace(video, keyframes=video.keyframes[45:46])], SAMPLING, tmp_path)
    frames = [resize_frame(frame.image, (32, 64), "bicubic") for frame in VideoFile(video.path)]
    assert np.array_equal(store.clip(0), frames[42:46])


def test_large_data_is_stored_as_jpeg(video, tmp_path, monkeypatch):
    sampling = replace(SAMPLING, size_hw=(96, 160))
    exact = ClipCache([video], sampling, tmp_path / "exact").clip(5)
    monkeypatch.setattr(frame_cache, "EXACT_LIMIT_BYTES", 1000)
    lossy = ClipCache([video], sampling, tmp_path).clip(5)
    assert 0 < np.abs(lossy.astype(int) - exact).mean() < 2
    assert next(tmp_path.glob("*.frames")).stat().st_size < 10 * exact[0].nbytes / 4


def test_a_photograph_is_a_still_clip(video, tmp_path):
    PIL.Image.new("RGB", (128, 72), (200, 30, 90)).save(tmp_path / "photo.png")
    photo = replace(video, path=tmp_path / "photo.png", keyframes=video.keyframes[:1])
    assert (ClipCache([photo], SAMPLING, tmp_path / "store").clip(0) == (200, 30, 90)).all()


def test_a_video_is_decoded_again_only_if_it_changed_or_its_store_is_damaged(video, tmp_path):
    video = replace(video, path=shutil.copy(video.path, tmp_path / "copy.mp4"))
    folder = tmp_path / "store"
    clip = ClipCache([video], SAMPLING, folder).clip(9)
    (frames,) = folder.glob("*.frames")
    os.utime(frames, (1, 1))
    ClipCache([video], SAMPLING, folder)
    assert frames.stat().st_mtime == 1
    for damaged in frames, frames.with_suffix(".npz"):
        os.truncate(damaged, 150)
        assert np.array_equal(ClipCache([video], SAMPLING, folder).clip(9), clip)
    os.utime(video.path, (1, 1))
    ClipCache([video], SAMPLING, folder)
    assert len(list(folder.glob("*.frames"))) == 2


def test_data_that_the_disk_cannot_hold_is_refused_before_any_decoding(video, tmp_path):
    days = [replace(video.keyframes[0], time_s=10.0 * i) for i in range(50_000)]
    sampling = replace(SAMPLING, clip_frames=64, size_hw=(2048, 2048))
    with pytest.raises(ActedgeError, match=r"need up to \d+\.\d+ GB, and .* GB free"):
        ClipCache([replace(video, keyframes=days)] * 8, sampling, tmp_path)
    assert not list(tmp_path.iterdir())


def test_labels_for_another_size_are_refused_and_leave_no_frames(video, tmp_path):
    with pytest.raises(ActedgeError, match="is 128x72, but its labels are for 320x240"):
        ClipCache([replace(video, size_hw=(240, 320))], SAMPLING, tmp_path)
    assert not list(tmp_path.glob("*.frames"))
