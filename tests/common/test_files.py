import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from actedge.common.files import put_in_place, replacing

WRITER = """
import sys
from pathlib import Path
from actedge.common.files import replacing

with replacing(Path(sys.argv[1])) as scratch:
    scratch.write_text("whole")
    print(flush=True)
    sys.stdin.read()
"""


@contextmanager
def writing(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER, path], **pipes) as process:
        process.stdout.readline()
        yield process


def test_what_a_killed_process_left_is_cleared_and_a_live_one_keeps_its_own(tmp_path):
    theirs = tmp_path / ".actedge-notes"
    theirs.mkdir()
    with writing(tmp_path / "alive") as alive:
        with writing(tmp_path / "killed") as killed:
            killed.kill()
        assert len(list(tmp_path.glob(".actedge-*/killed"))) == 1
        with replacing(tmp_path / "next") as scratch:
            scratch.write_text("whole")
        assert not list(tmp_path.glob(".actedge-*/killed"))
    assert alive.returncode == 0 and (tmp_path / "alive").read_text() == "whole"
    assert set(tmp_path.iterdir()) == {tmp_path / "alive", tmp_path / "next", theirs}


@pytest.fixture
def synced(monkeypatch):
    """The path that each file had when it was synced."""
    paths, fsync = [], os.fsync

    def record(descriptor):
        fsync(descriptor)
        paths.append(Path(f"/proc/self/fd/{descriptor}").readlink())

    monkeypatch.setattr(os, "fsync", record)
    return paths


def test_a_file_is_synced_before_it_is_renamed_and_its_folder_after(tmp_path, synced):
    with replacing(tmp_path / "a") as scratch:
        scratch.write_text("whole")
    assert synced == [scratch, tmp_path]


def test_a_folder_is_synced_with_all_that_it_holds(tmp_path, synced):
    inner = tmp_path / "new" / "inner"
    inner.mkdir(parents=True)
    (inner / "a").write_text("whole")
    put_in_place(inner.parent, tmp_path / "bundle")
    assert synced == [inner / "a", inner, inner.parent, tmp_path]
    assert (tmp_path / "bundle/inner/a").read_text() == "whole"


def test_a_private_file_stays_private_when_it_is_replaced_or_replaces(tmp_path):
    (tmp_path / "a").touch(0o600)
    with replacing(tmp_path / "a") as scratch:
        scratch.write_text("whole")
    (tmp_path / "b").touch(0o644)
    with replacing(tmp_path / "b") as scratch:
        scratch.touch(0o600)
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in "ab"] == [0o600, 0o600]
