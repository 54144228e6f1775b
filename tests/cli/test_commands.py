"""Each command, as a user types it."""

import json

import av
import numpy as np
import pytest

from actedge.cli import main
from actedge.scenes import LABELS, Scene
from support.recipes import copy_bundle

CPU = ("--backend", "onnxruntime")


def actedge(*arguments):
    return main([str(argument) for argument in arguments])


def test_run_writes_every_output_and_a_summary(
    starter_bundle, scene_clip, tmp_path, monkeypatch, caplog
):
    monkeypatch.chdir(tmp_path)
    outputs = "--frames f.jsonl --tubes t.json --events e.jsonl --video v.mp4"
    assert actedge("run", starter_bundle, scene_clip, *outputs.split(), *CPU) == 0
    frames = [json.loads(line) for line in (tmp_path / "f.jsonl").read_text().splitlines()]
    assert [frame["frame"] for frame in frames] == list(range(40))
    assert {"track", "box_xyxy", "score", "keypoints", "actions"} <= frames[20]["people"][0].keys()
    tubes = json.loads((tmp_path / "t.json").read_text())
    assert all(len(t["boxes_xyxy"]) == t["end_frame"] - t["start_frame"] + 1 for t in tubes)
    assert len((tmp_path / "e.jsonl").read_text().splitlines()) == 2 * len(tubes) > 0
    with av.open("v.mp4") as video:
        assert (video.streams.video[0].codec.name, video.streams.video[0].frames) == ("h264", 40)
    for expected in ("Backend: onnxruntime", "40 frames", "FPS", "detector", "pose", "skeleton"):
        assert expected in caplog.text


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.mp4", "absent.mp4"),
        ("empty.mp4", "empty"),
        ("notes.mp4", "notes.mp4"),
        ("folder", "no videos"),
    ],
)
def test_a_bad_source_gives_one_message_and_keeps_earlier_outputs(
    starter_bundle, scene_clip, tmp_path, monkeypatch, capsys, source, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "notes.mp4").write_text("not a film\n" * 100)
    (tmp_path / "folder").mkdir()
    (tmp_path / "t.json").write_text("earlier")
    assert actedge("run", starter_bundle, scene_clip, source, "--tubes", "t.json", *CPU) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert (tmp_path / "t.json").read_text() == "earlier"


def test_a_damaged_bundle_gives_one_message_and_keeps_earlier_outputs(
    starter_bundle, scene_clip, tmp_path, capsys
):
    bundle, tubes = copy_bundle(starter_bundle, tmp_path), tmp_path / "t.json"
    for graph in bundle.glob("skeleton.fp32*"):
        graph.write_bytes(graph.read_bytes()[:100])
    tubes.write_text("earlier")
    assert actedge("run", bundle, scene_clip, "--tubes", tubes, *CPU) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "is damaged: skeleton.fp32" in line
    assert tubes.read_text() == "earlier"


def test_two_outputs_cannot_share_a_file(starter_bundle, scene_clip, capsys):
    assert actedge("run", starter_bundle, scene_clip, "--tubes", "-", "--frames", "-") == 1
    assert "same file name" in capsys.readouterr().err


def test_build_self_checks_each_stage(starter_bundle, capsys):
    assert actedge("build", starter_bundle, *CPU) == 0
    assert capsys.readouterr().out.count("passed") == 3


def test_bench_prints_the_documented_fields(starter_bundle, scene_clip, capsys):
    options = "--json", "--streams", 2, "--seconds", 1
    assert actedge("bench", starter_bundle, scene_clip, *options, *CPU) == 0
    speed = json.loads(capsys.readouterr().out)
    assert {"device", "fps", "stages_ms", "peak_memory_mib"} <= speed.keys()
    assert (speed["backend"], speed["frames"], speed["calls"]["detector"]) == (
        "onnxruntime",
        80,
        80,
    )
    assert list(speed["latency_ms"]) == ["p50", "p95", "p99"]
    assert actedge("bench", starter_bundle, scene_clip, *CPU) == 0
    assert "| Power mode |" in capsys.readouterr().out


def test_eval_scores_keypoint_clips(starter_bundle, tmp_path, capsys):
    scene = Scene(5, duration_s=30, people=1)
    rows = ["file,label"]
    for tube in (tube for tube in scene.tubes(10) if tube.end_frame - tube.start_frame >= 12):
        xy = np.stack([scene.truth((tube.start_frame + 2 + i) / 10).keypoints for i in range(10)])
        keypoints = np.pad(xy, [(0, 0)] * 3 + [(0, 1)], constant_values=1)
        np.savez(tmp_path / f"{len(rows)}.npz", keypoints=keypoints, image_hw=scene.size_hw, fps=10)
        rows.append(f"{len(rows)}.npz,{tube.label}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    command = ("eval", starter_bundle, "skeletons", tmp_path, tmp_path / "labels.csv", *CPU)
    assert actedge(*command, "--json") == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["clips"] == len(rows) - 1
    assert scores["top1"] > 0.7
    assert set(scores["top1_by_label"]) <= set(LABELS)
    assert actedge(*command, "--every-s", 4) == 1


def test_an_output_cannot_replace_a_file_of_the_bundle(starter_bundle, scene_clip, tmp_path):
    manifest = copy_bundle(starter_bundle, tmp_path) / "manifest.json"
    before = manifest.read_bytes()
    assert actedge("run", manifest.parent, scene_clip, "--frames", manifest, *CPU) == 1
    assert manifest.read_bytes() == before


def test_a_redirected_stream_is_appended_to(starter_bundle, scene_clip, tmp_path):
    with (tmp_path / "log").open("a") as log:
        print("earlier", file=log, flush=True)
        stream = f"/dev/fd/{log.fileno()}"
        assert actedge("run", starter_bundle, scene_clip, "--frames", stream, *CPU) == 0
    first, *frames = (tmp_path / "log").read_text().splitlines()
    assert (first, len(frames)) == ("earlier", 40)


def test_verify_does_not_take_keypoints_for_video(starter_bundle, tmp_path, capsys):
    np.savez(tmp_path / "a.npz", keypoints=np.ones((9, 17, 3)), fps=10, image_hw=(9, 9))
    assert actedge("verify", starter_bundle, tmp_path / "a.npz", *CPU) == 1
    assert "the first stage needs video" in capsys.readouterr().err
