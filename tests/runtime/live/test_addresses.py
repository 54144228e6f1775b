from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actedge.runtime import ActedgeError, Bundle
from actedge.runtime.live import MAX_LIVE_SOURCES, is_live_address, live_source
from actedge.runtime.live.network import escaped_url
from actedge.runtime.opening import open_footage, open_sources
from actedge.runtime.secrets import redact


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("rtsp://admin:hunter2@cam:554/live", "rtsp://***@cam:554/live"),
        ("rtsp://admin:hun@ter/2# x@cam/live", "rtsp://***@cam/live"),
        (str(Path("rtsp://admin:hunter2@cam/live")), "rtsp:/***@cam/live"),
        ("http://cam/video?user=a&pwd=hunter2&x=1", "http://cam/video?user=a&pwd=***&x=1"),
        ("rtsp://cam/user=a_password=hunter2_channel=1", "rtsp://cam/user=a_password=***"),
        ("gst:rtspsrc user-pw='hunter 2' ! decodebin", "gst:rtspsrc user-pw=*** ! decodebin"),
        ("Cannot read: /home/a@b/clip.mp4", "Cannot read: /home/a@b/clip.mp4"),
        ("rtsp://cam/live?channel=1", "rtsp://cam/live?channel=1"),
    ],
)
def test_passwords_are_hidden(text, shown):
    assert redact(text) == shown == redact(shown)


@given(st.text(st.characters(exclude_categories=["Cc", "Cs"])))
def test_no_password_is_part_of_a_name(password):
    source = live_source(f"rtsp://admin:x{password}@127.0.0.1/live")
    assert (source.name, repr(source)) == (
        "rtsp://***@127.0.0.1/live",
        "NetworkStream('rtsp://***@127.0.0.1/live')",
    )


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("rtsp://me:p@ss/#?@cam/live", "rtsp://me:p%40ss%2F%23%3F@cam/live"),
        ("rtsp://me:p%40ss@cam/live", "rtsp://me:p%40ss@cam/live"),
        ("RTSP://cam:554/room@2", "rtsp://cam:554/room@2"),
        ("http://[::1]:80/a@b", "http://[::1]:80/a@b"),
    ],
)
def test_a_password_can_be_typed_as_it_is(typed, sent):
    assert escaped_url(typed) == sent


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("ftp://me:hunter2@127.0.0.1/clip", "not a kind of address"),
        ("file:///etc/hostname", "not a kind of address"),
        ("rtsp://me:hunter2@127.0.0.1:port/live", "no valid host and port"),
        ("rtsp://me:hunter2@/live", "no valid host and port"),
        ("me:hunter2@127.0.0.1/live", "An address starts with its kind"),
        ("/dev/video0?resolution=640x480", "no setting `resolution`"),
        ("gst:", "not a pipeline"),
        ("gst:rtspsrc user-pw=hunter2 location='", "No closing quotation"),
    ],
)
def test_a_bad_address_is_refused_at_once(starter_bundle, address, cause):
    with pytest.raises(ActedgeError, match=cause) as raised:
        open_sources(Bundle(starter_bundle).manifest, address)
    assert "hunter2" not in str(raised.value)


def test_channels_that_are_hidden_with_the_password_must_be_named(starter_bundle):
    addresses = [f"rtsp://127.0.0.1/user=a_password=b_channel={n}.sdp" for n in (1, 2)]
    with pytest.raises(ActedgeError, match=r"given 2 times.* Name each under \[sources"):
        open_sources(Bundle(starter_bundle).manifest, *addresses)


def test_too_many_cameras_are_refused(starter_bundle):
    addresses = [f"rtsp://127.0.0.1/{n}" for n in range(MAX_LIVE_SOURCES + 1)]
    with pytest.raises(ActedgeError, match="65 live sources, and one run takes up to 64"):
        open_sources(Bundle(starter_bundle).manifest, *addresses)


def test_calibration_and_verification_refuse_a_camera(starter_bundle):
    with pytest.raises(ActedgeError, match="needs a recording"):
        open_footage(Bundle(starter_bundle).manifest, "rtsp://127.0.0.1/live")


def test_paths_are_not_addresses():
    assert not any(map(is_live_address, ["clip.mp4", "a/b://c.mp4", "/dev/stdin", "rtsp.mp4"]))
    assert all(map(is_live_address, ["/dev/video2", "/dev/v4l/by-id/usb-a", "gst:v4l2src"]))
