"""The example in docs/extending.md is a working model."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from actedge.runtime.video import VideoFile, write_video
from actedge.scenes import Scene

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"
# In place of editing the package: add the name, and the folders that hold the page's modules.
WITH_LIGHTS = """
import sys
from actedge.runtime import analyses
analyses.NAMES.append("lights")
analyses.__path__.append("runtime")
from actedge.export import analyses
analyses.__path__.append("export")
from actedge.cli import main
sys.exit(any(main(command.split()) for command in sys.argv[1:]))
"""


@pytest.mark.slow
def test_the_example_exports_verifies_and_runs_beside_the_starter(tmp_path):
    blocks = re.findall(r"```\w+\n(.*?)```", PAGE.read_text(), re.DOTALL)
    for name, block in zip(
        ("export/lights.py", "runtime/lights.py", "a.toml"), blocks, strict=True
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(block)
    weights = {"weight": torch.tensor([[20.0] * 3, [0.0] * 3]), "bias": torch.tensor([-4.0, 0])}
    save_file(weights, tmp_path / "lights.safetensors")
    scene = Scene(1, duration_s=4, people=1)
    frames = (scene.render(n / 10) // (64 if 10 <= n < 20 else 1) for n in range(40))
    write_video(tmp_path / "clip.mp4", frames, 10)

    commands = [
        "export a.toml -o bundle",
        "verify bundle clip.mp4 --recipe a.toml --backend onnxruntime",
        "run bundle clip.mp4 --backend onnxruntime --tubes t.json --events e.jsonl --video v.mp4",
    ]
    command = [sys.executable, "-c", WITH_LIGHTS, *commands]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

    assert "Segments unchanged: 100.0% of 2" in done.stdout
    tubes = json.loads((tmp_path / "t.json").read_text())
    (dark,) = (tube for tube in tubes if tube["track"] is None)
    assert (dark["stage"], dark["start_frame"], dark["end_frame"]) == ("lights", 10, 20)
    assert len(tubes) > 1
    events = map(json.loads, (tmp_path / "e.jsonl").read_text().splitlines())
    told = [(event["type"], event["time_s"]) for event in events if "stage" in event]
    assert told == [("start", 1.0), ("end", 2.0)]
    # The bar is there from the first frame on, a quarter to half of the way along.
    video = list(VideoFile(tmp_path / "v.mp4"))
    bright = np.flatnonzero(video[0].image[-4, 8:].max(axis=1) > 200) + 8
    assert len(video) == 40
    assert (bright[0], bright[-1]) == pytest.approx((640 * 10 / 39, 640 * 20 / 39), abs=4)
