"""Live runs against HTTP cameras and replayed files, which need no other program."""

import functools
import gc
import http.server
import threading
import time
from contextlib import contextmanager
from itertools import islice, pairwise

import av
import numpy as np
import pytest

from actedge.runtime import ActedgeError, Config, Pipeline
from actedge.runtime.config import SourceConfig
from actedge.runtime.live import LiveSource, Replay, live_source
from actedge.runtime.live.connection import Connection
from actedge.runtime.live.feed import LiveSettings, PacketFeed
from actedge.runtime.video import VideoFile
from actedge.scenes import Scene
from support.cameras import MjpegCamera, SnapshotCamera, free_port
from support.watching import Watcher


def test_a_camera_gives_its_pictures_with_the_time_by_the_clock(pipeline_with):
    with MjpegCamera() as camera:
        camera.image[:] = (200, 40, 90)
        before = time.time()
        with Watcher(pipeline_with(), {"hall": camera.url}) as watcher:
            watcher.more_frames("hall", 5)
    frames = watcher.frames("hall")
    assert [frame.frame for frame in frames] == list(range(len(frames)))
    assert watcher.states("hall") == ["online"] and frames[0].events[0].type == "online"
    assert before < frames[0].unix_s == frames[0].events[0].unix_s < time.time()
    assert np.abs(frames[-1].image[40, 40].astype(int) - (200, 40, 90)).max() <= 3


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("dies", "ended"), ("freezes", "sent nothing for 1.5 s"), ("grows", "320x192")],
)
def test_a_faulty_camera_goes_offline_and_returns_with_clean_history(pipeline_with, fault, reason):
    scene = Scene(3, size_hw=(192, 320), people=1)
    pipeline = pipeline_with(stall_s=1.5 if fault == "freezes" else 30)
    with MjpegCamera() as camera:
        camera.image = np.ascontiguousarray(scene.render(1.0)[::2, ::2])
        with Watcher(pipeline, {"hall": camera.url}) as watcher:
            watcher.until(lambda: watcher.events("hall", "start"))
            if fault == "dies":
                camera.hang_up()
            elif fault == "freezes":
                camera.flowing.clear()
            else:
                camera.image = scene.render(1.0)
            watcher.until_states("hall", "online", "offline")
            notice, earlier = watcher.results[-1], watcher.frames("hall")
            assert len(watcher.events("hall", "end")) == len(watcher.events("hall", "start"))
            camera.flowing.set()
            watcher.until_states("hall", "online", "offline", "online")
            watcher.more_frames("hall", 3)
    assert not notice.is_frame and notice.tubes and notice.image is None
    assert reason in notice.events[-1].reason
    later = watcher.frames("hall")[len(earlier) :]
    assert later[-1].size_hw == camera.image.shape[:2]
    assert later[-1].people.tracks.min() > earlier[-1].people.tracks.max()
    assert all(a.time_s < b.time_s for a, b in pairwise([*earlier, notice, *later]))


def test_a_snapshot_address_is_polled_through_a_busy_answer_until_it_is_gone(pipeline_with):
    with SnapshotCamera() as camera, Watcher(pipeline_with(), {"door": camera.url}) as watcher:
        watcher.more_frames("door", 2)
        camera.busy, camera.image = 2, np.full_like(camera.image, 20)
        watcher.until(lambda: not camera.busy and watcher.frames("door")[-1].image.max() < 30)
        watcher.more_frames("door", 2)
        assert watcher.states("door") == ["online"]
        camera.busy = 10**6
        watcher.until_states("door", "online", "offline")


def test_a_stream_may_be_called_jpg(pipeline_with):
    with MjpegCamera() as camera, Watcher(pipeline_with(), {"a": f"{camera.url}.jpg"}) as watcher:
        watcher.until_states("a", "online")


@pytest.mark.parametrize("kind", [MjpegCamera, SnapshotCamera])
def test_a_camera_whose_pictures_are_further_apart_than_stall_s_stays_online(kind):
    with kind(fps=2) as camera:
        connection = Connection(live_source(camera.url), LiveSettings(stall_s=0.2, connect_s=30))
        assert len(list(islice(connection.pictures(), 5))) == 5
        connection.close()


def test_a_lost_connection_frees_its_decoder_without_the_garbage_collector(pipeline_with):
    def held():
        return sum(type(each) in (av.VideoCodecContext, av.VideoFrame) for each in gc.get_objects())

    pipeline = pipeline_with(max_retry_s=0.01)
    gc.collect()
    gc.disable()
    try:
        before, threads, outages = held(), set(threading.enumerate()), 0
        with MjpegCamera() as camera:
            for result in pipeline.run(camera.url):
                kinds = {event.type for event in result.events}
                outages += "offline" in kinds
                if "online" in kinds:
                    camera.hang_up()
                if outages == 3:
                    pipeline.stop()
        for thread in set(threading.enumerate()) - threads:
            thread.join(30)
        assert held() <= before
    finally:
        gc.enable()


def test_a_camera_that_freezes_before_its_first_key_frame_says_so(pipeline_with):
    thawed = threading.Event()

    def packets():
        yield av.Packet(bytes(8))
        thawed.wait()

    class Frozen(LiveSource):
        name = "hall"

        @contextmanager
        def connect(self, settings):
            yield PacketFeed(av.CodecContext.create("h264", "r"), None, None, packets())

    try:
        with Watcher(pipeline_with(stall_s=0.1), Frozen()) as watcher:
            watcher.until_states("hall", "offline")
    finally:
        thawed.set()
    assert watcher.events("hall", "offline")[0].reason == "it sent nothing for 0.1 s"


def test_a_slow_consumer_loses_the_oldest_frames_and_is_told_how_many(pipeline_with):
    pipeline = pipeline_with(queue_frames=4)
    with MjpegCamera(fps=100) as camera, Watcher(pipeline, {"hall": camera.url}) as watcher:
        watcher.more_frames("hall", 1)
        watcher.until(lambda: time.sleep(0.2) or watcher.results[-1].dropped >= 50)
    frames = watcher.frames("hall")
    gaps = [later.frame - earlier.frame - 1 for earlier, later in pairwise(frames)]
    assert min(gaps) >= 0 and frames[0].frame + sum(gaps) == frames[-1].dropped


def test_cameras_that_are_not_there_hold_up_neither_each_other_nor_a_file(
    pipeline_with, scene_clip, caplog
):
    pipeline = pipeline_with()
    alone = list(pipeline.run({"file": scene_clip}))
    sources = {
        "nobody": f"rtsp://me:hunter2@127.0.0.1:{free_port()}/live",
        "unplugged": "/dev/video99",
        "file": scene_clip,
    }
    with Watcher(pipeline, sources) as watcher:
        watcher.more_frames("file", len(alone))
        watcher.until(lambda: sum(r.source == "nobody" for r in watcher.results) >= 2)
        watcher.until_states("unplugged", "offline")
    assert [e.reason for e in watcher.events("nobody", "offline")] == ["Connection refused"]
    assert "hunter2" not in caplog.text and caplog.text.count("nobody is offline") == 1
    for mixed, expected in zip(watcher.frames("file"), alone, strict=True):
        np.testing.assert_array_equal(mixed.people.actions, expected.people.actions)
        assert (mixed.events, mixed.is_last) == (expected.events, expected.is_last)


def test_a_file_that_fails_ends_a_run_on_files_but_not_one_with_cameras(pipeline_with, scene_clip):
    class Failing(VideoFile):
        def __iter__(self):
            frames = list(islice(super().__iter__(), 60))
            yield from frames
            raise ActedgeError(f"Frame {len(frames)} is gone.")

    pipeline = pipeline_with()
    with pytest.raises(ActedgeError, match="is gone"):
        list(pipeline.run(Failing(scene_clip)))
    sources = {"file": Failing(scene_clip)}
    with MjpegCamera() as camera, Watcher(pipeline, sources, {"hall": camera.url}) as watcher:
        watcher.until_states("file", "offline")
        notice = watcher.results[-1]
        watcher.more_frames("hall", 3)
    assert notice.is_last and not notice.is_frame
    assert notice.events[-1].reason == f"Frame {len(watcher.frames('file'))} is gone"
    assert len(watcher.events("file", "start")) == len(watcher.events("file", "end")) > 0


def test_stopping_closes_every_tube_and_ends_every_thread(pipeline_with, camera_clip):
    pipeline, threads = pipeline_with(), set(threading.enumerate())
    with Watcher(pipeline, {"a": Replay(camera_clip), "b": Replay(camera_clip)}) as watcher:
        watcher.until(lambda: watcher.events("a", "start") and watcher.events("b", "start"))
        watcher.stop()
    assert {result.source for result in watcher.results[-2:] if result.is_last} == {"a", "b"}
    for name in "ab":
        assert len(watcher.events(name, "start")) == len(watcher.events(name, "end"))
    for thread in set(threading.enumerate()) - threads:
        thread.join(30)
        assert not thread.is_alive()


def test_a_recording_on_a_web_server_is_not_taken_for_a_camera(pipeline_with, camera_clip):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=camera_clip.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{camera_clip.name}"
        with Watcher(pipeline_with(), {"web": url}) as watcher:
            watcher.until_states("web", "offline")
        server.shutdown()
    assert "download it" in watcher.events("web", "offline")[0].reason


def test_cameras_get_half_of_the_cores_for_decoding(starter_bundle, monkeypatch):
    monkeypatch.setattr("actedge.runtime.pipeline.allowed_cores", lambda: 6)
    config = Config(sources={"hall": SourceConfig(url="/dev/video99")})
    for threads, taken in ((None, 3), (1, 1)):
        with Pipeline(starter_bundle, "onnxruntime", config=config, threads=threads) as pipeline:
            assert pipeline.backend.threads == taken
