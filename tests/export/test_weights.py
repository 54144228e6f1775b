import hashlib
import logging
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from actedge.export import export_bundle, load_recipe
from actedge.export.recipe.weights import cached_path, fetch_weights
from actedge.runtime import ActedgeError

CONTENT = bytes(range(256)) * 1000
CHECKSUM = hashlib.sha256(CONTENT).hexdigest()[:8]


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTEDGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "net.pth").write_bytes(CONTENT)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def test_weights_are_downloaded_once_with_their_licence_and_a_bar(server, tmp_path, caplog, capsys):
    url = f"{server}/net.pth#sha256={CHECKSUM}"
    with caplog.at_level(logging.INFO):
        path = fetch_weights(url, "Some terms.")
    assert path.read_bytes() == CONTENT
    assert "Licence: Some terms." in caplog.text
    assert "100%" in capsys.readouterr().err
    (tmp_path / "net.pth").unlink()
    assert fetch_weights(url) == path


def test_a_wrong_checksum_leaves_nothing_in_the_cache(server):
    url = f"{server}/net.pth#sha256=00000000"
    with pytest.raises(ActedgeError, match=f"checksum {CHECKSUM}.*not 00000000"):
        fetch_weights(url)
    assert not cached_path(url).exists()


def test_a_failed_download_says_where_to_put_the_file_and_keeps_secrets(server):
    url = server.replace("//", "//me:hunter2@") + "/absent.pth?token=hunter2"
    with pytest.raises(ActedgeError, match=r"/absent.pth \(HTTP 404\)") as refusal:
        fetch_weights(url)
    assert str(cached_path(url)) in str(refusal.value)
    assert "hunter2" not in str(refusal.value)
    cached_path(url).write_bytes(CONTENT)
    assert fetch_weights(url) == cached_path(url)


def test_every_missing_file_is_named_at_once(server, tmp_path):
    keys = ["detector.weights", "pose.weights", "skeleton.weights.joint", "skeleton.weights.bone"]
    urls = {key: f"{server}/{key}.pth" for key in keys}
    recipe = load_recipe("ava", [f"{key}={url}" for key, url in urls.items()])
    with pytest.raises(ActedgeError, match="4 weights files are missing") as refusal:
        export_bundle(recipe, tmp_path / "bundle")
    for url in urls.values():
        assert url in str(refusal.value)
        assert str(cached_path(url)) in str(refusal.value)
