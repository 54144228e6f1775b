"""Follows the three commands at the top of docs/training.md."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from actedge.cli.main import main
from actedge.runtime.video import write_video
from actedge.scenes import Scene

GUIDE = Path(__file__).parents[2] / "docs" / "training.md"
# The starter knows none of these names, so it keeps no class from its checkpoint.
CLASSES = {"greeting": "wave", "hopping": "jump", "pacing": "walk"}
FPS = 10


def film(action, paths, seed):
    """Write to each path another figure, in another room, doing `action` for two seconds."""
    while paths:
        scene = Scene(seed := seed + 1, duration_s=2, size_hw=(180, 320), people=1)
        if scene.tubes(1)[0].label == action:
            write_video(paths.pop(), map(scene.render, scene.times(FPS)), FPS)


@pytest.mark.slow
def test_three_commands_take_clips_to_a_bundle_that_knows_them(tmp_path, monkeypatch):
    block = re.search(r"```sh\n(actedge train.*?)```", GUIDE.read_text(), re.DOTALL)[1]
    train, export, run = (shlex.split(line, comments=True)[1:] for line in block.splitlines())
    monkeypatch.chdir(tmp_path)
    for name, action in CLASSES.items():
        film(action, [Path("clips", name, f"{index}.mp4") for index in range(8)], seed=0)
        film(action, [Path("new", f"{name}-{index}.mp4") for index in range(3)], seed=500)

    assert [main(train), main(export), main(run)] == [0, 0, 0]

    tubes = json.loads(Path("tubes.json").read_text())
    clips = sorted(Path("new").iterdir())
    for clip in clips:
        own = [t for t in tubes if t["source"].endswith(clip.name) and t["label"] in CLASSES]
        assert own, clip
        longest = own[np.argmax([tube["end_s"] - tube["start_s"] for tube in own])]
        assert clip.name.startswith(longest["label"])
    assert len(clips) == 9
