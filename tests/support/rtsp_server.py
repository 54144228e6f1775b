"""One RTSP camera on loopback: `rtsp_server.py PORT FILE tcp|udp|tcp+udp [USER PASSWORD]`.

It runs on Debian's own Python, which has GStreamer's bindings. FILE is H.264 without B-frames, and
is sent over and over at its own rate without being decoded, so a camera costs almost nothing.
"""

import itertools
import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtsp", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtsp, GstRtspServer  # noqa: E402


def read_samples(path):
    pipeline = Gst.parse_launch(
        "filesrc name=file ! qtdemux ! h264parse config-interval=-1 ! "
        "video/x-h264,stream-format=byte-stream,alignment=au ! appsink name=sink sync=false"
    )
    pipeline.get_by_name("file").set_property("location", path)
    pipeline.set_state(Gst.State.PLAYING)
    samples = list(iter(lambda: pipeline.get_by_name("sink").emit("pull-sample"), None))
    pipeline.set_state(Gst.State.NULL)
    return samples


def play(_, media, samples):
    source = media.get_element().get_by_name("source")
    source.set_property("caps", samples[0].get_caps())
    numbers, period = itertools.count(), samples[0].get_buffer().duration

    def push(*_):
        number = next(numbers)
        buffer = samples[number % len(samples)].get_buffer().copy_deep()
        buffer.pts = buffer.dts = number * period
        source.emit("push-buffer", buffer)

    source.connect("need-data", push)


def require_login(server, factory, user, password):
    token, auth = GstRtspServer.RTSPToken(), GstRtspServer.RTSPAuth()
    token.set_string("media.factory.role", "viewer")
    auth.add_basic(GstRtspServer.RTSPAuth.make_basic(user, password), token)
    server.set_auth(auth)
    permissions = GstRtspServer.RTSPPermissions()
    for permission in ("media.factory.access", "media.factory.construct"):
        permissions.add_permission_for_role("viewer", permission, True)
    factory.set_permissions(permissions)


def main(port, path, transports, *login):
    Gst.init(None)
    server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
    factory = GstRtspServer.RTSPMediaFactory()
    factory.set_launch("( appsrc name=source format=time ! rtph264pay name=pay0 pt=96 )")
    factory.connect("media-configure", play, read_samples(path))
    offered = (getattr(GstRtsp.RTSPLowerTrans, each) for each in transports.upper().split("+"))
    factory.set_protocols(GstRtsp.RTSPLowerTrans(sum(map(int, offered))))
    if login:
        require_login(server, factory, *login)
    server.get_mount_points().add_factory("/camera", factory)
    if not server.attach(None):
        sys.exit(f"Cannot listen on port {port}.")
    print("listening", flush=True)
    GLib.MainLoop().run()


if __name__ == "__main__":
    main(*sys.argv[1:])
