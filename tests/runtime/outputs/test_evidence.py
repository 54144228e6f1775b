import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from actedge.common.errors import ActedgeError
from actedge.runtime.outputs import EvidenceSettings, OutputSettings, open_outputs
from actedge.runtime.outputs.pictures import evidence
from actedge.runtime.outputs.pictures.clip_folder import ClipFolder
from actedge.runtime.outputs.pictures.thumbnails import shrink
from actedge.runtime.outputs.records import TracedEvent
from actedge.runtime.results import Event
from actedge.runtime.video import Frame, VideoFile
from support.mosquitto import wait_until

SOURCE = "../hall/#1 é"


def opened(folder, live=False, delay_s=2):
    clips = EvidenceSettings(folder=str(folder / "clips"), before_s=1, after_s=0.5)
    settings = OutputSettings(events=str(folder / "events"), evidence=clips)
    return open_outputs(settings, live=live, sources=[SOURCE], event_delay_s=delay_s)


def fall(time_s):
    return Event("start", SOURCE, time_s, 3, "fall/trip", 0.9)


def clips(folder):
    """The greys of each event's clip, from a corner on which nothing is drawn."""
    events = map(json.loads, (folder / "events").read_text().splitlines())
    paths = [Path(event["clip"]) for event in events if event["type"] == "start"]
    assert sorted(paths) == sorted((folder / "clips").iterdir())
    return [[frame.image[3, -3, 1] for frame in VideoFile(path)] for path in paths]


@pytest.mark.parametrize("late_frames", [0, 3, 20])
def test_a_clip_shows_the_time_around_its_event(tmp_path, make_result, late_frames):
    with opened(tmp_path) as outputs:
        for index in range(90):
            events = [fall(60 / 8)] if index == 60 + late_frames else []
            outputs.write(make_result(index, index / 8, SOURCE, grey=2 * index, events=events))
    assert_allclose(clips(tmp_path), [2 * np.arange(52, 65)], atol=1.5)


def test_a_fast_camera_is_sampled_at_the_frames_that_were_inferred(
    tmp_path, make_result, make_people
):
    ticks = [make_people() for _ in range(22)]
    with opened(tmp_path) as outputs:
        for index in range(60):
            events = [fall(1.25)] if index == 50 else []
            people = ticks[(index + 2) // 3]
            outputs.write(make_result(index, index / 30, SOURCE, people, 4 * index, events=events))
    assert_allclose(clips(tmp_path), [4 * np.arange(10, 53, 3)], atol=1.5)


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("cut", ["offline", "resized", "end"])
def test_a_clip_ends_with_its_connection(tmp_path, make_result, make_notice, live, cut):
    with opened(tmp_path, live) as outputs:
        for index in range(4):
            events = [fall(0.25)] if index == 3 else []
            outputs.write(make_result(index, index / 8, SOURCE, grey=50, events=events))
        if cut == "offline":
            outputs.write(make_notice(Event("offline", SOURCE, 0.4), source=SOURCE))
            wait_until(lambda: list((tmp_path / "clips").glob("*.mp4")))
        if cut != "end":
            size_hw = (64, 64) if cut == "resized" else (97, 129)
            outputs.write(replace(make_result(4, 0.5, SOURCE), size_hw=size_hw))
    assert_allclose(clips(tmp_path), [[50] * 4], atol=1.5)


@pytest.mark.parametrize("delay_s", [2, 60, 36_000])
def test_the_history_is_bounded_and_reaches_back_to_the_latest_event(make_people, delay_s):
    cut, people = [], make_people()
    history = evidence._History(EvidenceSettings(folder="e"), delay_s, (9, 9), cut.append)
    for index in range(round(10 * min(delay_s, 3000)) + 200):
        history.add(evidence._Still(index / 10, b"", people))
        assert len(history._recent) + len(history._older) <= 275
    event_s = index / 10 - min(delay_s, 3000)
    history.expect(TracedEvent("start", "a", event_s))
    history.end()
    assert min(abs(still.time_s - event_s) for still in cut[0].stills) <= 0.1 + delay_s / 200


def test_a_large_frame_is_shrunk_with_its_people(make_result):
    picture = Frame(0, 0, (1080, 1920), np.zeros((1080, 1920, 3), np.uint8))
    result = make_result(picture=picture)
    image, people = shrink(result, 640)
    assert image.shape == (360, 640, 3)
    assert_allclose(people.boxes_xyxy * 3, result.people.boxes_xyxy, rtol=1e-6)
    assert_allclose(people.keypoints * (3, 3, 1), result.people.keypoints, rtol=1e-6)


def test_a_full_disk_costs_a_live_run_only_the_clip(tmp_path, make_result, full_disk):
    with full_disk(1000), opened(tmp_path, live=True) as outputs:
        outputs.write(make_result(0, 0, SOURCE, grey=9, events=[fall(0)]))
    assert outputs.status.output_stats[0].dropped == {"frames": 0, "clips": 1}
    assert not list((tmp_path / "clips").iterdir())


def add(folder, number, size=100):
    path = folder.path_for(TracedEvent("start", SOURCE, 0, unix_s=1e9, id=f"{9 - number:016x}"))
    folder.add(path, bytes(size))
    os.utime(path, (number, number))
    return path


def test_the_quota_deletes_only_its_own_clips_oldest_first_across_restarts(tmp_path):
    folder = ClipFolder(tmp_path, 300)
    paths = [add(folder, number) for number in range(3)]
    theirs = [tmp_path / "holiday.mp4", tmp_path / f"keep {paths[0].name}"]
    for path in theirs:
        path.write_bytes(bytes(1000))
        os.utime(path, (0, 0))
    restarted = ClipFolder(tmp_path, 300)
    paths += [add(restarted, 3), add(restarted, 4)]
    assert set(tmp_path.iterdir()) == {*paths[2:], *theirs}
    with pytest.raises(ActedgeError, match="whole quota"):
        add(restarted, 5, size=301)
    assert set(tmp_path.iterdir()) == {*paths[2:], *theirs}


def test_a_clip_that_was_taken_away_frees_its_room(tmp_path):
    folder = ClipFolder(tmp_path, 200)
    first, second = add(folder, 0), add(folder, 1)
    second.unlink()
    os.utime(tmp_path, (0, 0))  # As if it were later than the file system's clock tick.
    third = add(folder, 2)
    assert set(tmp_path.iterdir()) == {first, third}


@pytest.fixture
def open_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def test_other_users_cannot_read_clips_or_live_video(tmp_path, make_result, open_umask):
    clips = EvidenceSettings(folder=str(tmp_path / "clips"))
    settings = OutputSettings(video=str(tmp_path / "v.mp4"), evidence=clips)
    with open_outputs(settings, live=True, sources=[SOURCE]) as outputs:
        outputs.write(make_result(0, 0, SOURCE, grey=9, events=[fall(0)]))
    paths = [tmp_path / "clips", *tmp_path.rglob("*.mp4")]
    assert [path.stat().st_mode & 0o777 for path in paths] == [0o750, 0o640, 0o640]


def test_earlier_clips_become_private_but_a_shared_folder_stays_open(tmp_path, open_umask):
    clip = add(ClipFolder(tmp_path, 300), 0)
    (notes := tmp_path / "notes.txt").touch()
    clip.chmod(0o644)
    tmp_path.chmod(0o755)
    ClipFolder(tmp_path, 300)
    modes = [path.stat().st_mode & 0o777 for path in (clip, notes, tmp_path)]
    assert modes == [0o640, 0o644, 0o755]


def test_a_clip_has_its_index_first_and_a_second_run_replaces_it(tmp_path, make_result):
    for _ in range(2):
        with opened(tmp_path) as outputs:
            outputs.write(make_result(0, 0, SOURCE, grey=9, events=[fall(0)]))
    (clip,) = (tmp_path / "clips").iterdir()
    assert clip.read_bytes().index(b"moov") < clip.read_bytes().index(b"mdat")
