"""A bundle that follows no people, and holds only an analysis, takes an archive too."""

import json
from pathlib import Path

import pytest

from actedge.cli import main
from actedge.runtime.archive import process_archive
from support.boundaries import SIZE_HW, narrow_network, narrow_table, write_shots


@pytest.mark.slow
def test_the_results_are_those_of_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    narrow_table(tmp_path, narrow_network("distance"))
    write_shots(tmp_path / "videos", [1])
    Path("recipe.toml").write_text(f"""
        name = "cuts"
        [boundaries]
        weights = "boundaries.safetensors"
        size_hw = {list(SIZE_HW)}
        threshold = 0.0001
    """)
    for command in (
        "export recipe.toml -o bundle",
        "run bundle videos/1.mp4 --tubes tubes.json --backend onnxruntime --threads 1",
    ):
        assert main(command.split()) == 0
    summary = process_archive("bundle", "videos", output="out", backend="onnxruntime", threads=1)
    tubes = (summary.folder / "tubes.json").read_text()
    assert tubes == Path("tubes.json").read_text()
    assert {tube["stage"] for tube in json.loads(tubes)} == {"boundaries"}
