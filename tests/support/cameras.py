"""Cameras on loopback that can be killed, frozen and resized."""

import contextlib
import http.server
import signal
import socket
import subprocess
import threading
from pathlib import Path

import av
import cv2
import numpy as np

from actedge.scenes import Scene

SYSTEM_PYTHON = "/usr/bin/python3"
_SERVER = Path(__file__).with_name("rtsp_server.py")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def write_camera_clip(path, size_hw=(180, 320), fps=10, seconds=8, seed=1):
    """A generated scene, encoded as a camera does it: no B-frames, and a key frame a second."""
    scene = Scene(seed, duration_s=seconds, size_hw=size_hw, people=2)
    with av.open(str(path), "w") as output:
        options = {"preset": "veryfast", "bf": "0", "g": str(fps), "sc_threshold": "0"}
        stream = output.add_stream("h264", rate=fps, options=options)
        stream.height, stream.width = size_hw
        for time_s in scene.times(fps):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(scene.render(time_s), "rgb24")))
        output.mux(stream.encode())
    return path


def has_rtsp_server():
    check = "import gi; gi.require_version('GstRtspServer', '1.0')"
    return (
        Path(SYSTEM_PYTHON).exists()
        and not subprocess.run([SYSTEM_PYTHON, "-c", check], capture_output=True).returncode
    )


class RtspCamera:
    """GStreamer's RTSP server, in a process of its own."""

    def __init__(self, clip, login=(), transports="tcp+udp"):
        self.clip, self._options = clip, [transports, *login]
        self.port = free_port()
        self.url = f"rtsp://127.0.0.1:{self.port}/camera"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        command = [SYSTEM_PYTHON, _SERVER, str(self.port), self.clip, *self._options]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE)
        with self._process.stdout as output:
            assert output.readline() == b"listening\n"

    def kill(self):
        self._process.kill()
        self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)


class MjpegCamera:
    """Motion JPEG over HTTP. Set `image`, clear `flowing` to freeze it, or `hang_up`."""

    def __init__(self, fps=20, tls=None):
        self.image = np.full((96, 160, 3), 128, np.uint8)
        self.flowing = threading.Event()
        self.flowing.set()
        self.sent = 0
        self._period_s = 1 / fps
        self._ended = threading.Event()
        camera = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                with contextlib.suppress(OSError):
                    camera._serve(self)

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}/video"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.hang_up()
        self._server.shutdown()
        self._server.server_close()

    def hang_up(self):
        ended, self._ended = self._ended, threading.Event()
        ended.set()

    def _serve(self, request):
        ended = self._ended
        request.send_response(200)
        request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        request.end_headers()
        while not ended.wait(self._period_s):
            if self.flowing.is_set():
                jpeg = cv2.imencode(".jpg", self.image[..., ::-1])[1].tobytes()
                head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
                request.wfile.write(head % len(jpeg) + jpeg + b"\r\n")
                self.sent += 1


class SnapshotCamera(MjpegCamera):
    """One JPEG for each request, after a frame's time. It answers the next `busy` ones with 503."""

    busy = 0

    def _serve(self, request):
        if self.busy:
            self.busy -= 1
            request.send_error(503)
            return
        self._ended.wait(self._period_s)
        jpeg = cv2.imencode(".jpg", self.image[..., ::-1])[1].tobytes()
        request.send_response(200)
        request.send_header("Content-Type", "image/jpeg")
        request.send_header("Content-Length", str(len(jpeg)))
        request.end_headers()
        request.wfile.write(jpeg)
        self.sent += 1
