import random
import re
import string
import traceback
from pathlib import Path

import pytest

from actedge.common import secrets
from actedge.common.secrets import redact, shown, split_address
from actedge.runtime import ActedgeError, Bundle, load_config
from actedge.runtime.config import SourceConfig
from actedge.runtime.live import MAX_LIVE_SOURCES, is_live_address, live_source
from actedge.runtime.live.network import checked_address, escaped_url
from actedge.runtime.streams.sources import open_footage, open_sources

# Nothing here connects, or looks up a name.


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("rtsp://admin:hunter2@cam:554/live", "rtsp://cam:554/***"),
        ("At rtsp://admin:hun@ter2# x@cam/live, it stalled", "At rtsp://cam/***, it stalled"),
        (str(Path("rtsp://admin:hunter2@cam/live")), "rtsp://cam/***"),
        ("http://cam/video?u=admin&p=hunter2", "http://cam/***"),
        ("http://cam?psw=hunter2", "http://cam/***"),
        ("rtsp://10.0.0.5/admin:hunter2/main", "rtsp://10.0.0.5/***"),
        ("rtsp://admin:hunter210.0.0.5/live", "rtsp://***"),
        ("rtsp://admin:hun@ter10.0.0.5/live", "rtsp://***"),
        ("rtsp://admin:1234/10.0.0.5/live", "rtsp://***/***"),
        ("rtsp://me:pw@cam/admin:hun@ter2/main", "rtsp://***/***"),
        ("mqtt://hub:1883: refused", "mqtt://hub:1883: refused"),
        ("rtsp://cam:554~0a1b2c is offline", "rtsp://cam:554~0a1b2c is offline"),
        ("Cannot read: /home/a@b/clip.mp4", "Cannot read: /home/a@b/clip.mp4"),
    ],
)
def test_only_the_scheme_and_the_host_are_kept(text, kept):
    assert redact(text) == kept == redact(kept)


def test_no_secret_is_shown_wherever_it_stands_and_however_it_is_mistyped(
    starter_bundle, tmp_path, monkeypatch
):
    monkeypatch.setattr(secrets, "fingerprint", lambda _: "0a1b2c")  # It is slow on purpose.
    manifest, rng, file = Bundle(starter_bundle).manifest, random.Random(7), tmp_path / "site.toml"
    for _ in range(400):
        user, left, right, token = (f"zq{rng.randrange(10**6)}" for _ in range(4))
        marks = "".join(rng.choices(string.punctuation + " é", k=rng.randrange(4)))
        password, scheme = left + marks + right, rng.choice(["rtsp", "RTSPS", "http", "https"])
        host = rng.choice(["127.0.0.1", "127.0.0.1:81", "[::1]:554", "cam.invalid", "localhost:81"])
        login = rng.choice(["", f"{user}:{password}@", f"{user}:12/{right}@"])
        path = rng.choice(
            [f"/{token}", f"/{user}:{token}/main", f"/a?u={user}@x.invalid&p={password}"]
        )
        url = f"{scheme}://{login}{host}{path}"
        assert (split_address(url).host, split_address(url).path) == (host, path), url
        mistyped = [url.replace("://", rest, 1) for rest in (":/", "//", ":", "x://")]
        mistyped += [url.partition("://")[2]]
        if "@" not in password + path:
            mistyped.append(url.replace("@", ""))
        for typed in (url, *mistyped):
            seen = [shown(typed), repr(SourceConfig(url=typed))]
            try:
                seen.append(repr(open_sources(manifest, typed)))
            except ActedgeError as error:
                seen += traceback.format_exception(error)
            monkeypatch.setenv("URL", typed)
            file.write_text('sources.a.url = "${URL}"')
            try:
                seen.append(repr(load_config(file)))
            except ActedgeError as error:
                seen += traceback.format_exception(error)
            assert not re.search(r"zq\d", "".join(seen)), typed


def test_a_name_tells_cameras_apart_and_outlasts_a_new_password(tmp_path, monkeypatch):
    name = live_source("rtsp://admin:one@cam.invalid/1").name
    assert re.fullmatch(r"rtsp://cam\.invalid~[0-9a-f]{6}", name)
    assert live_source("rtsp://admin:12/x@cam.invalid/1").name == name
    assert live_source("rtsp://admin:one@cam.invalid/2").name != name
    # So nobody without the machine's ID can try guesses against a name.
    (tmp_path / "id").write_text("another machine")
    monkeypatch.setattr(secrets, "_MACHINE_ID", tmp_path / "id")
    assert live_source("rtsp://admin:one@cam.invalid/1").name != name


def test_the_fingerprint_is_the_same_in_every_release(tmp_path, monkeypatch):
    monkeypatch.setattr(secrets, "_MACHINE_ID", tmp_path / "none")
    assert live_source("rtsp://cam.invalid/1").name == "rtsp://cam.invalid~3c9977"


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("rtsp://me:p@ss/#?@cam/live", "rtsp://me:p%40ss%2F%23%3F@cam/live"),
        ("rtsp://me:p%40ss@cam/live", "rtsp://me:p%40ss@cam/live"),
        ("rtsp://admin:12/x@host/", "rtsp://admin:12%2Fx@host/"),
        ("rtsp://admin:554/x@10.0.0.5/", "rtsp://admin:554%2Fx@10.0.0.5/"),
        ("http://me:pw@cam/v?u=me@x.invalid", "http://me:pw@cam/v?u=me@x.invalid"),
        ("rtsp://me:pw@10.0.0.5/room@main", "rtsp://me:pw@10.0.0.5/room@main"),
        ("RTSP://cam:554/room@2", "rtsp://cam:554/room@2"),
        ("http://[::1]:80/a@b", "http://[::1]:80/a@b"),
    ],
)
def test_a_password_can_be_typed_as_it_is(typed, sent):
    assert escaped_url(checked_address(typed)) == sent


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("ftp://me:hunter2@127.0.0.1/clip", "not a kind of address"),
        ("file:///etc/hostname", "not a kind of address"),
        ("rtsp://me:hunter2@127.0.0.1:port/live", "no valid host and port"),
        ("rtsp://me:hunter2@/live", "no valid host and port"),
        ("me:hunter2@127.0.0.1/live", "An address starts with its kind"),
        ("/dev/video0?resolution=640x480", "no setting `resolution`"),
        ("rtspsrc user-pw=hunter2 ! decodebin", "An address starts with its kind"),
        # This reads just like a mistyped folder, so it gets that message, and still no token.
        ("camera/hunter2", r"no file or folder at camera\.$"),
        ("camera/hunter2.mp4", r"no file or folder at camera\.$"),
        ("pw=hunter2/a.mp4", "An address starts with its kind"),
        ("gst:", "not a pipeline"),
        ("gst:rtspsrc user-pw=hunter2 location='", "No closing quotation"),
    ],
)
def test_a_bad_address_is_refused_at_once(starter_bundle, address, cause):
    with pytest.raises(ActedgeError, match=cause) as raised:
        open_sources(Bundle(starter_bundle).manifest, address)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(("typed", "named"), [("vidoes/a.mp4",) * 2, ("my clips/b/c", "my clips")])
def test_a_mistyped_folder_gets_the_ordinary_message(
    starter_bundle, tmp_path, monkeypatch, typed, named
):
    monkeypatch.chdir(tmp_path)
    Path("videos").mkdir()
    Path("videos/a.mp4").touch()
    with pytest.raises(ActedgeError, match=f"^There is no file or folder at {named}.$"):
        open_sources(Bundle(starter_bundle).manifest, typed)


def test_cameras_that_differ_only_in_their_logins_must_be_named(starter_bundle):
    addresses = [f"rtsp://user{n}:pw@127.0.0.1/live" for n in (1, 2)]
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
