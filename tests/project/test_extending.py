"""The example in docs/extending.md is a working model."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from actedge.export.stages.table import ANALYSES
from actedge.runtime.analyses import analysers
from actedge.runtime.video import VideoFile, write_video
from actedge.scenes import Scene

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "extending.md").read_text()
MAIN = """
import sys
from actedge.cli import main
sys.exit(any(main(command.split()) for command in sys.argv[1:]))
"""
RECIPE = """
extends = "starter"

[lights]
weights = "lights.safetensors"
rate_hz = 5
"""


def test_every_analysis_that_can_be_exported_can_be_run():
    assert list(analysers()) == ANALYSES


def edit_as_the_page_says(package):
    for folder in ("export", "runtime"):
        shutil.copytree(ROOT / folder, package / folder)
    for name, code in re.findall(r"`(\S+/lights\.py)`.*?```python\n(.*?)```", PAGE, re.DOTALL):
        (package / name).write_text(code)
    for name, row in re.findall(r"\| `(\S+\.py)` \| `(.*)` \|", PAGE):
        text = (package / name).read_text()
        # Beside the import of the last stage, however that is written.
        text = re.sub(
            r"(?m)^( *)from \.[\w.]* import .*[Ss]egment.*$", r"\g<0>\n\1from . import lights", text
        )
        (package / name).write_text(text.replace('"boundaries": ', f'{row} "boundaries": '))


@pytest.mark.slow
def test_the_example_exports_verifies_and_runs_beside_the_starter(tmp_path):
    edit_as_the_page_says(tmp_path / "actedge")
    (tmp_path / "a.toml").write_text(RECIPE)
    weights = {"2.weight": torch.tensor([[20.0] * 3, [0.0] * 3]), "2.bias": torch.tensor([-4.0, 0])}
    save_file(weights, tmp_path / "lights.safetensors")
    scene = Scene(1, duration_s=4, people=1)
    frames = (scene.render(n / 10) // (64 if 10 <= n < 20 else 1) for n in range(40))
    write_video(tmp_path / "clip.mp4", frames, 10)

    commands = [
        "export a.toml -o bundle",
        "verify bundle clip.mp4 --recipe a.toml --backend onnxruntime",
        "run bundle clip.mp4 --backend onnxruntime --tubes t.json --events e.jsonl --video v.mp4",
    ]
    command = [sys.executable, "-c", MAIN, *commands]
    # The edited copy comes first, also for the process in which `verify` tries its reference.
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PYTHONPATH": path}
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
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
