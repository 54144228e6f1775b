import fcntl

import platformdirs

from actedge.engines import cache_dir
from actedge.engines.cache import read_checked, remove_checked, write_checked


def test_the_environment_overrides_the_users_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTEDGE_CACHE", str(tmp_path))
    assert cache_dir() == tmp_path
    monkeypatch.setenv("ACTEDGE_CACHE", "")
    assert cache_dir() == platformdirs.user_cache_path("actedge")


def test_a_file_is_read_back_only_with_its_checksum(tmp_path):
    path = tmp_path / "new" / "a.plan"
    assert read_checked(path) is None
    write_checked(path, b"plan")
    assert read_checked(path) == b"plan"
    path.write_bytes(b"plam")
    assert read_checked(path) is None
    write_checked(path, b"plan")
    path.with_name("a.plan.sha256").unlink()
    assert read_checked(path) is None


def test_a_cache_that_cannot_be_written_only_warns(tmp_path, caplog):
    (tmp_path / "file").touch()
    path = tmp_path / "file" / "a.plan"
    write_checked(path, b"plan")
    remove_checked(path)
    assert "ACTEDGE_CACHE" in caplog.text
    assert read_checked(path) is None


def test_saving_clears_what_a_killed_build_left(tmp_path):
    # Scratch folders are now the common ones, told from a running build's by a lock and not by age.
    old, recent = tmp_path / ".actedge-old", tmp_path / ".actedge-recent"
    for folder in old, recent:
        folder.mkdir()
        (folder / ".actedge-in-use").touch()
    with (recent / ".actedge-in-use").open("wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        write_checked(tmp_path / "plan", b"whole")
    assert recent.exists() and not old.exists()
