"""Live runs against GStreamer's RTSP server, and through GStreamer's pipelines."""

import ssl
import subprocess
from contextlib import ExitStack

import numpy as np
import psutil
import pytest

from actedge.runtime import ActedgeError
from actedge.runtime.live import gstreamer, live_source
from actedge.runtime.live.connection import Connection
from actedge.runtime.live.feed import LiveSettings
from support.cameras import MjpegCamera, RtspCamera, write_camera_clip
from support.mosquitto import find_program
from support.watching import Watcher

pytestmark = [pytest.mark.service, pytest.mark.usefixtures("rtsp_server")]


def test_three_faulty_cameras_cost_the_fourth_nothing(pipeline_with, camera_clip, tmp_path):
    larger = write_camera_clip(tmp_path / "larger.mp4", (270, 480), seconds=2)
    with ExitStack() as stack:
        cameras = {
            name: stack.enter_context(RtspCamera(camera_clip))
            for name in ("killed", "frozen", "resized", "sound")
        }
        urls = {name: camera.url for name, camera in cameras.items()}
        watcher = stack.enter_context(Watcher(pipeline_with(stall_s=4), urls))
        for name in cameras:
            watcher.more_frames(name, 5)
        cameras["killed"].kill()
        cameras["frozen"].freeze()
        cameras["resized"].kill()
        cameras["resized"].clip = larger
        cameras["resized"].start()
        for name in ("killed", "frozen"):
            watcher.until_states(name, "online", "offline")
        watcher.more_frames("sound", 20)
        cameras["killed"].start()
        cameras["frozen"].thaw()
        for name in ("killed", "frozen", "resized"):
            watcher.until_states(name, "online", "offline", "online")
            watcher.more_frames(name, 5)
    sound = watcher.frames("sound")
    assert watcher.states("sound") == ["online"] and sound[-1].dropped == 0
    assert [result.frame for result in sound] == list(range(len(sound)))
    assert watcher.events("sound", "start")
    assert watcher.frames("resized")[-1].size_hw == (270, 480)


def test_a_password_is_taken_as_typed_and_a_wrong_one_is_named(pipeline_with, camera_clip, caplog):
    with RtspCamera(camera_clip, login=("admin", "hunter2@/#")) as camera:
        right, wrong = (camera.url.replace("//", f"//admin:hunter2{end}@") for end in ("@/#", "x"))
        with Watcher(pipeline_with(), {"right": right}, wrong) as watcher:
            hidden = live_source(wrong).name
            watcher.until_states("right", "online")
            watcher.until_states(hidden, "offline")
    assert "401" in watcher.events(hidden, "offline")[0].reason
    assert "hunter2" not in caplog.text + repr(watcher.results)


@pytest.mark.parametrize("route", [live_source, gstreamer.JetsonStream])
def test_a_wrong_password_is_known_as_one_in_any_language(camera_clip, monkeypatch, route):
    monkeypatch.setattr(gstreamer, "DECODER_ELEMENTS", "avdec_h264")
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    monkeypatch.setenv("LANGUAGE", "de")
    with RtspCamera(camera_clip, login=("admin", "right")) as camera:
        source = route(camera.url.replace("//", "//admin:wrong@"))
        connection = Connection(source, LiveSettings(connect_s=60))
        with pytest.raises(ActedgeError, match="authoriz"):
            next(connection.pictures())
    assert connection.refused


@pytest.mark.parametrize("route", [live_source, gstreamer.JetsonStream])
@pytest.mark.parametrize("transports", ["udp", "tcp+udp"])
def test_udp_is_taken_only_from_a_camera_without_tcp(camera_clip, monkeypatch, route, transports):
    def udp_sockets():
        ours = [psutil.Process(), *gstreamer_children()]
        return sum(len(process.net_connections("udp")) for process in ours)

    monkeypatch.setattr(gstreamer, "DECODER_ELEMENTS", "avdec_h264")
    with RtspCamera(camera_clip, transports=transports) as camera:
        before = udp_sockets()
        with route(camera.url).connect(LiveSettings(connect_s=60)) as feed:
            assert next(feed.packets).size
            assert (udp_sockets() > before) == (transports == "udp")


def gstreamer_children():
    children = psutil.Process().children()
    return [c for c in children if c.status() != "zombie" and "gst" in " ".join(c.cmdline())]


def test_no_child_has_a_password_on_its_command_line(camera_clip, monkeypatch):
    monkeypatch.setattr(gstreamer, "DECODER_ELEMENTS", "avdec_h264")
    with RtspCamera(camera_clip, login=("admin", "hunter 2")) as camera:
        pipeline = f"gst:rtspsrc location={camera.url} user-id=admin user-pw='hunter 2' ! decodebin"
        assert live_source(pipeline).name == live_source(pipeline.replace("hunter", "new")).name
        url = camera.url.replace("//", "//admin:hunter 2@")
        for source in (live_source(pipeline), gstreamer.JetsonStream(url)):
            with source.connect(LiveSettings(connect_s=60)):
                lines = [child.cmdline() for child in gstreamer_children()]
            assert lines and "hunter" not in f"{lines}{source}"


@pytest.mark.parametrize(
    "pipeline",
    [
        "videotestsrc pattern=hunter2",
        'videotestsrc \'pattern="a\\"hunter2"\'',
        "videotestsrc name=unquoted hunter2",
        "filesrc location=/dev/null/hunter2",
        "nothing://me:hunter2@127.0.0.1/hunter2",
    ],
)
def test_gstreamer_quotes_no_value(pipeline):
    source = live_source(f"gst:{pipeline}")
    with pytest.raises(ActedgeError, match="GStreamer says") as raised:
        next(Connection(source, LiveSettings(connect_s=60)).pictures())
    assert "hunter2" not in f"{raised.value}{source}"


@pytest.mark.parametrize("size_hw", [(720, 1280), (480, 854), (241, 427)])
def test_a_pipeline_gives_its_size_and_colour(pipeline_with, size_hw):
    pipeline = (
        "gst:videotestsrc is-live=true pattern=solid-color foreground-color=0xffc8285a ! "
        f"video/x-raw,format=BGRx,width={size_hw[1]},height={size_hw[0]},framerate=10/1 ! "
        "appsink drop=true"
    )
    with Watcher(pipeline_with(), {"csi": pipeline}) as watcher:
        watcher.more_frames("csi", 3)
    image = watcher.frames("csi")[-1].image
    assert np.abs(np.subtract(image.shape[:2], size_hw)).max() <= (size_hw[0] % 2) * 2
    # Two conversions round by up to 4 levels. The wrong matrix would be off by 13.
    assert np.abs(image.astype(int) - (0xC8, 0x28, 0x5A)).max() <= 4


def test_a_pipeline_that_cannot_start_says_why(pipeline_with):
    with Watcher(pipeline_with(), {"csi": "gst:nosuchcamerasrc ! queue"}) as watcher:
        watcher.until_states("csi", "offline")
    assert 'no element "nosuchcamerasrc"' in watcher.events("csi", "offline")[0].reason


def test_the_jetson_route_with_a_software_decoder_survives_a_frozen_camera(
    pipeline_with, camera_clip, monkeypatch
):
    monkeypatch.setattr(gstreamer, "DECODER_ELEMENTS", "avdec_h264")
    with RtspCamera(camera_clip, login=("admin", "p@ss")) as camera:
        source = gstreamer.JetsonStream(camera.url.replace("//", "//admin:p@ss@"))
        with Watcher(pipeline_with(stall_s=3), {"hall": source}) as watcher:
            watcher.until(lambda: watcher.events("hall", "start"))
            camera.freeze()
            watcher.until_states("hall", "online", "offline")
            camera.thaw()
            watcher.until_states("hall", "online", "offline", "online")


def test_an_untrusted_certificate_is_refused_unless_allowed(pipeline_with, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    files = ["-addext", "subjectAltName=DNS:localhost", "-out", certificate, "-keyout", key]
    subprocess.run([find_program("openssl"), *request, *files], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    def outcome(scheme="https", **settings):
        url = camera.url.replace("https://127.0.0.1", f"{scheme}://localhost")
        with Watcher(pipeline_with(**settings), {"door": url}) as watcher:
            watcher.until(lambda: watcher.states("door"))
        return watcher.events("door", "online", "offline")[0]

    with MjpegCamera(tls=context) as camera:
        assert "certificate" in outcome().reason
        assert outcome(verify_tls=False).type == "online"
        # The server speaks no RTSP, which shows only once the handshake has passed.
        assert "certificate" in outcome("rtsps").reason
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert outcome().type == "online"
        assert "certificate" not in outcome("rtsps").reason
