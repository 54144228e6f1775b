"""`--video` takes the word after it, which a wildcard can make one of the user's videos."""

from pathlib import Path

import numpy as np
import pytest

from actedge.cli import main
from actedge.runtime.outputs.pictures.annotated import is_annotated
from actedge.runtime.video import write_video


@pytest.fixture
def run(starter_bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "a.mp4", "b.mp4", "c.mp4":
        write_video(name, np.zeros((3, 64, 64, 3), np.uint8), 10)
    return lambda words: main(["run", str(starter_bundle), *words.split()])


@pytest.mark.parametrize("matched", ["a.mp4 b.mp4", "a.mp4 b.mp4 c.mp4"])
def test_a_wildcard_costs_no_video(run, matched, capsys):
    before = {path: path.read_bytes() for path in Path().glob("*.mp4")}
    assert run(f"--video {matched}") == 1
    assert "--video would replace a.mp4" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().glob("*.mp4")} == before


def test_a_rerun_replaces_its_own_video(run):
    assert run("--video out.mp4 a.mp4") == run("--video out.mp4 a.mp4") == 0


def test_after_the_sources_it_replaces_a_video_without_the_mark_as_0_2_0_wrote_them(run):
    assert run("a.mp4 --video b.mp4") == 0
    assert is_annotated(Path("b.mp4"))
