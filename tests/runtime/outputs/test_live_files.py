import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from actedge.common.errors import ActedgeError
from actedge.runtime.outputs import OutputSettings, open_outputs, worker
from actedge.runtime.outputs.files.live import _VIDEO_RETRY_S
from actedge.runtime.results import Event, Tube
from actedge.runtime.video import Frame, VideoFile
from support.mosquitto import wait_until


def opened(sources=("a.mp4",), live=True, **paths):
    settings = OutputSettings(**{key: str(path) for key, path in paths.items()})
    return open_outputs(settings, live=live, sources=sources)


def start(track):
    return Event("start", "a.mp4", 1.0, track, "fall", 0.9)


def tube(track):
    return Tube("a.mp4", track, "fall", 0.9, 0, 1, 1.0, 1.1, np.ones((2, 4), np.float32))


def tracks(path):
    lines = path.read_text().splitlines() if path.exists() else []
    return [json.loads(line)["track"] for line in lines if line.endswith("}")]


def listed(path):
    return [each["track"] for each in json.loads(path.read_text())]


def write_frames(outputs, results):
    """No faster than they are encoded, as a camera would."""
    for result in results:
        drawn = []
        image = np.full((*result.size_hw, 3), 90, np.uint8)
        picture = Frame(0, 0, result.size_hw, lambda d=drawn, i=image: (d.append(1), i)[1])
        outputs.write(replace(result, picture=picture))
        wait_until(drawn.copy)


def test_lines_can_be_read_at_once_and_follow_an_earlier_runs_cut_line(
    tmp_path, make_result, make_notice
):
    events, frames = tmp_path / "events", tmp_path / "new" / "frames"
    events.write_text('{"track":0}\n{"tra')
    with opened(events=events, frames=frames) as outputs:
        outputs.write(make_result(events=[start(1)], unix_s=1e9, dropped=7))
        outputs.write(make_notice(Event("offline", "a.mp4", 2, 2, reason="rtsp://u:s3cret@c died")))
        wait_until(lambda: tracks(events) == [0, 1, 2])
    assert events.read_text().splitlines()[1] == '{"tra' and "s3cret" not in events.read_text()
    frame = json.loads(frames.read_text())
    assert (frame["unix_s"], frame["dropped"]) == (1e9, 7)


@pytest.mark.parametrize("copy_and_truncate", [False, True])
def test_files_can_be_rotated(tmp_path, make_notice, copy_and_truncate):
    events, tubes = tmp_path / "events", tmp_path / "tubes"
    with opened(events=events, tubes=tubes) as outputs:
        outputs.write(make_notice(start(1), tubes=[tube(1)]))
        wait_until(lambda: tracks(events) and b"track" in tubes.read_bytes())
        for path in (events, tubes):
            if copy_and_truncate:
                shutil.copy(path, f"{path}.1")
                os.truncate(path, 0)
            else:
                path.rename(f"{path}.1")
        outputs.write(make_notice(start(2), tubes=[tube(2)]))
    assert tracks(tmp_path / "events.1") == listed(tmp_path / "tubes.1") == [1]
    assert tracks(events) == listed(tubes) == [2]


def test_a_full_disk_delays_events_and_tubes_and_loses_only_frames(
    tmp_path, make_result, full_disk, caplog
):
    paths = {name: tmp_path / name for name in ("frames", "events", "tubes")}
    with opened(**paths) as outputs, full_disk(5000):
        for index in range(600):
            outputs.write(make_result(index, events=[start(index)], tubes=[tube(index)]))
        wait_until(lambda: all(stats.failures > 1 for stats in outputs.status.output_stats))
        assert outputs.status.health()["failing_outputs"] == ["frames", "events", "tubes"]
    dropped = {stats.name: stats.dropped.total() for stats in outputs.status.output_stats}
    assert tracks(paths["events"]) == listed(paths["tubes"]) == list(range(600))
    frames = [json.loads(line) for line in paths["frames"].read_text().splitlines()]
    assert dropped == {"frames": 600 - len(frames), "events": 0, "tubes": 0} and len(frames) < 600
    assert caplog.text.count("failed") == 3


def test_tubes_stay_a_list_when_the_disk_stays_full(tmp_path, make_notice, full_disk):
    with full_disk(5000), opened(tubes=tmp_path / "tubes") as outputs:
        for index in range(100):
            outputs.write(make_notice(tubes=[tube(index)]))
    assert len(listed(tmp_path / "tubes")) + outputs.status.output_stats[0].dropped["tubes"] == 100


def test_a_pipe_that_nobody_reads_holds_up_neither_the_run_nor_its_end(
    tmp_path, make_result, monkeypatch, caplog
):
    monkeypatch.setattr(worker, "DRAIN_S", 0.1)
    monkeypatch.setattr(worker, "CLOSE_S", 0.1)
    os.mkfifo(tmp_path / "pipe")
    with opened(frames=tmp_path / "pipe", events=tmp_path / "events") as outputs:
        for index in range(1000):
            outputs.write(make_result(index))
        outputs.write(make_result(events=[start(1)]))
        wait_until(lambda: tracks(tmp_path / "events") == [1])
    assert "frames output is stuck" in caplog.text
    assert outputs.status.output_stats[0].dropped["frames"] >= 1001 - 256
    assert (tmp_path / "pipe").read_text().startswith('{"source":"a.mp4","frame":0,')


def test_each_run_keeps_its_tubes_and_video_however_it_ends(tmp_path, make_result):
    for run in range(3):
        with (
            pytest.raises(KeyboardInterrupt),
            opened(tubes=tmp_path / "t.json", video=tmp_path / "v.mp4") as outputs,
        ):
            write_frames(outputs, [make_result(i, i / 10) for i in range(run + 1)])
            outputs.write(make_result(time_s=5, unix_s=105, is_frame=False, tubes=[tube(run)]))
            raise KeyboardInterrupt
    assert json.loads((tmp_path / "t.json").read_text())[0]["start_unix_s"] == 101
    assert sorted(map(listed, tmp_path.glob("t*.json"))) == [[0], [1], [2]]
    assert sorted(len(list(VideoFile(path))) for path in tmp_path.glob("v*.mp4")) == [1, 2, 3]


def test_tubes_go_to_standard_output_as_a_list(capfd, make_notice):
    with opened(tubes="-") as outputs:
        outputs.write(make_notice(tubes=[tube(1), tube(2)]))
    assert [each["track"] for each in json.loads(capfd.readouterr().out)] == [1, 2]


def test_a_video_keeps_gaps_and_starts_anew_with_each_size_and_hour(
    tmp_path, make_result, make_notice
):
    source, times = "rtsp://10.0.0.7/main", [50, 50.1, 50.2, 80, 80.1]
    with opened([source, "b"], video=tmp_path / "v.mp4") as outputs:
        outputs.write(replace(make_notice(source=source), size_hw=(0, 0)))
        write_frames(outputs, [make_result(0, time_s, source) for time_s in times])
        larger = [make_result(0, time_s, source) for time_s in (90, 90.1, 4000)]
        write_frames(outputs, [replace(result, size_hw=(120, 160)) for result in larger])
    videos = sorted((list(VideoFile(path)) for path in tmp_path.iterdir()), key=len)
    assert [(len(each), each[0].size_hw) for each in videos] == [
        (1, (120, 160)),
        (2, (120, 160)),
        (5, (98, 130)),
    ]
    assert_allclose([frame.time_s + 50 for frame in videos[2]], times, atol=1e-4)
    (latest,) = tmp_path.glob("v-10-0-0-7-main-????????.mp4")
    assert len(list(VideoFile(latest))) == 1


def test_a_video_plays_before_it_is_closed(tmp_path, make_result):
    with opened(video=tmp_path / "v.mp4") as outputs:
        write_frames(outputs, [make_result(i, i / 4) for i in range(14)])
        shutil.copy(tmp_path / "v.mp4", tmp_path / "after-power-failure.mp4")
    assert len(list(VideoFile(tmp_path / "after-power-failure.mp4"))) >= 8


def test_a_video_goes_on_after_a_full_disk(tmp_path, make_result, full_disk):
    with opened(video=tmp_path / "v.mp4") as outputs:
        (stats,) = outputs.status.output_stats
        with full_disk(2000):
            write_frames(outputs, [make_result(i, i) for i in range(2)])
            outputs.write(make_result(2, 2))
            wait_until(lambda: stats.failures)
        write_frames(outputs, [make_result(0, 2 + _VIDEO_RETRY_S + i) for i in (0, 1)])
    assert len(list(VideoFile(tmp_path / "v.mp4"))) == 2 and stats.error is None


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("key", ["frames", "tubes", "events", "video"])
def test_mistakes_are_refused_at_the_start(tmp_path, live, key):
    footage = tmp_path / "in.mp4"
    footage.write_text("footage")
    (tmp_path / "folder.mp4").mkdir()
    twin = "frames" if key != "frames" else "events"
    for paths, message in [
        ({key: footage}, "also an input"),
        ({key: tmp_path / "folder.mp4"}, "Cannot write"),
        ({key: footage / "out.mp4"}, "Cannot write"),
        (dict.fromkeys([key, twin], tmp_path / "out.mp4"), "same file name"),
    ]:
        with pytest.raises(ActedgeError, match=message), opened([str(footage)], live, **paths):
            pass
    assert footage.read_text() == "footage"


def test_a_run_on_files_drops_nothing_and_publishes_at_the_end(tmp_path, make_result, make_notice):
    paths = {"frames": tmp_path / "f", "events": tmp_path / "e", "video": tmp_path / "v.mp4"}
    with opened(live=False, **paths) as outputs:
        for index in range(40):
            outputs.write(make_result(index, index / 10))
        outputs.write(make_notice(start(1), time_s=4, is_last=True))
        assert not any(path.exists() for path in paths.values())
    assert len(paths["frames"].read_text().splitlines()) == 40
    assert len(list(VideoFile(paths["video"]))) == 40
    assert "id" not in json.loads(paths["events"].read_text())
