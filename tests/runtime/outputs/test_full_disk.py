"""Every writer on a tmpfs that is really full. Each scenario runs in a process that mounts one."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from actedge.cli import main
from actedge.common.errors import ActedgeError
from actedge.runtime.outputs import EvidenceSettings, OutputSettings, open_outputs
from actedge.runtime.results import Event, FrameResult, People
from actedge.runtime.video import Frame, VideoFile
from support.mosquitto import wait_until
from support.small_disk import on_small_disk

NOISE = np.random.default_rng(0).integers(0, 256, (8, 64, 64, 3), np.uint8)
NOBODY = People(np.arange(0), np.ones((0, 4)), np.ones(0), np.ones((0, 0, 3)), np.ones((0, 0)), ())
EVIDENCE = EvidenceSettings(folder="clips", before_s=0.3, after_s=0.3)
FULL = "No space left on device"


def leave_free(blocks):
    Path("filler").unlink(missing_ok=True)
    Path("filler").write_bytes(bytes(shutil.disk_usage(".").free - 4096 * blocks))


def second_with_a_fall(outputs, second):
    for index, image in enumerate(NOISE, 8 * second):
        time_s = index / 8
        events = [Event("start", "hall", time_s, 1, "fall", 0.9)] if index % 8 == 3 else []
        picture = Frame(index, time_s, (64, 64), image)
        outputs.write(
            FrameResult("hall", index, time_s, (64, 64), NOBODY, picture=picture, events=events)
        )


def names(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def a_run_on_files_fails_clearly_or_is_whole():
    for settings in {"video": "v.mp4"}, {"frames": "f.jsonl"}, {"evidence": EVIDENCE}:
        outcomes = set()
        for blocks in 0, 1, 4, 16, 60:
            shutil.rmtree("clips", ignore_errors=True)
            Path("filler").unlink(missing_ok=True)
            for name in "v.mp4", "f.jsonl":
                Path(name).write_text("earlier")
            leave_free(blocks)
            try:
                with open_outputs(OutputSettings(**settings), live=False, sources=["hall"]) as out:
                    for second in range(6):
                        second_with_a_fall(out, second)
            except ActedgeError as error:
                assert str(error).startswith("Cannot write ") and FULL in str(error)
                assert Path("v.mp4").read_text() == Path("f.jsonl").read_text() == "earlier"
                outcomes.add("failed")
            else:
                assert "video" not in settings or len(list(VideoFile("v.mp4"))) == 48
                outcomes.add("whole")
            assert not list(Path().glob(".*"))
        assert outcomes == {"failed", "whole"}


def a_scene_fails_clearly():
    leave_free(0)
    assert main(["scene", "s.mp4", "--seconds", "1", "--size", "64", "64"]) == 1
    assert names() == ["filler"]


def a_live_run_goes_on_and_recovers():
    leave_free(0)
    # The clips grow until the encoder gives out a packet before it is closed, as real ones do.
    clips = EvidenceSettings(folder="clips", before_s=6, after_s=0.3)
    settings = OutputSettings(video="v.mp4", events="e.jsonl", evidence=clips)
    with open_outputs(settings, live=True, sources=["hall"]) as outputs:
        output_stats = {stats.name: stats for stats in outputs.status.output_stats}
        for seconds in range(1, 7):
            second_with_a_fall(outputs, seconds)
            wait_until(lambda n=seconds: output_stats["evidence"].dropped["clips"] == n)
            wait_until(lambda n=seconds: output_stats["video"].dropped["frames"] == 8 * n)
        Path("filler").unlink()
        second_with_a_fall(outputs, 100)
    *lost, kept = map(json.loads, Path("e.jsonl").read_text().splitlines())
    assert names("clips") == [Path(kept["clip"]).name] and len(lost) == 6
    assert len(list(VideoFile(kept["clip"]))) > 1 and len(list(VideoFile("v.mp4"))) == 8


def old_clips_make_room_on_a_disk_smaller_than_the_quota():
    settings = OutputSettings(events="e.jsonl", evidence=EVIDENCE)
    with open_outputs(settings, live=False, sources=["hall"]) as outputs:
        for second in range(70):
            second_with_a_fall(outputs, second)
            if second == 60:
                assert shutil.disk_usage(".").free >= 16384  # Which the events can use.
                leave_free(0)
        Path("filler").unlink()
    clips = [json.loads(line)["clip"] for line in Path("e.jsonl").read_text().splitlines()]
    kept = names("clips")
    assert 10 < len(kept) < 60 and kept == [Path(clip).name for clip in clips[-len(kept) :]]
    assert len({len(list(VideoFile(f"clips/{name}"))) for name in kept}) == 1


@pytest.mark.parametrize(
    "scenario",
    [
        a_run_on_files_fails_clearly_or_is_whole,
        a_scene_fails_clearly,
        a_live_run_goes_on_and_recovers,
        old_clips_make_room_on_a_disk_smaller_than_the_quota,
    ],
)
def test_on_a_full_disk(tmp_path, scenario):
    done = on_small_disk(tmp_path, 400, __file__, scenario.__name__)
    assert done.returncode == 0, done.stderr
    if scenario is a_scene_fails_clearly:
        assert f"s.mp4: {FULL}." in done.stderr


if __name__ == "__main__":
    globals()[sys.argv[1]]()
