"""Video as people really have it, through the whole chain."""

import os
from fractions import Fraction

import av
import numpy as np
import pytest

from actedge.runtime import Pipeline
from actedge.runtime.geometry import pairwise_iou
from actedge.runtime.video import VideoFile


@pytest.fixture(scope="module")
def starter(starter_bundle):
    with Pipeline(starter_bundle, "onnxruntime", threads=1) as opened:
        yield opened


@pytest.fixture(scope="module")
def trained(test_data, tmp_path_factory):
    """YOLOX and MoveNet, which find real people, and what they find in the original video."""
    pytest.importorskip("torch")
    from actedge.export import export_bundle
    from benchmarks.accuracy.trained_models import yolox_recipe

    data, folder = test_data / "data", tmp_path_factory.mktemp("trained") / "bundle"
    # Above the videos' 12 frames a second, so that the networks see every frame.
    recipe = yolox_recipe(
        data,
        f"pose.weights={data / 'models/movenet_lightning.onnx'}",
        "pose.convention=yx",
        "rate_hz=24",
    )
    with Pipeline(export_bundle(recipe, folder, precision="fp32").bundle, threads=1) as pipeline:
        yield pipeline, list(pipeline.run(data / "videos/demo/corridor.mp4"))


@pytest.mark.slow
def test_every_awkward_file_goes_through(starter, test_data, caplog):
    folder = test_data / "data/videos/awkward"
    seen = {str(path): [] for path in folder.iterdir()}
    for result in starter.run(folder):
        seen[result.source].append((result.frame, result.time_s, result.size_hw))
        boxes = result.people.boxes_xyxy
        assert ((boxes >= 0) & (boxes <= result.size_hw[::-1] * 2)).all()
        assert np.isfinite(result.people.keypoints).all()
    for name, frames in seen.items():
        assert frames == [(frame.index, frame.time_s, frame.size_hw) for frame in VideoFile(name)]
    assert not caplog.records


@pytest.mark.slow
@pytest.mark.parametrize("copy", ["rot90.mp4", "427x241.webm", "hevc_10bit.mp4", "vfr.mp4"])
def test_copies_give_the_same_people_as_their_original(trained, test_data, copy):
    pipeline, originals = trained
    pairs, ious, shifts = set(), [], []
    for result in pipeline.run(test_data / f"data/videos/awkward/made_people_{copy}"):
        original = min(originals, key=lambda each: abs(each.time_s - result.time_s))
        assert original.time_s == pytest.approx(result.time_s, abs=0.002)
        expected, found = original.people, result.people
        assert len(found) == len(expected) == 2
        scale = np.divide(original.size_hw, result.size_hw)[::-1]
        overlaps = pairwise_iou(expected.boxes_xyxy, found.boxes_xyxy * np.tile(scale, 2))
        rows = overlaps.argmax(axis=1)
        ious += list(overlaps.max(axis=1))
        moved = found.keypoints[rows, :, :2] * scale - expected.keypoints[..., :2]
        heights = expected.boxes_xyxy[:, 3] - expected.boxes_xyxy[:, 1]
        shifts += list(np.median(np.linalg.norm(moved, axis=-1), axis=1) / heights)
        pairs |= set(zip(expected.tracks, found.tracks[rows], strict=True))
    assert len(pairs) == 2
    assert min(ious) > 0.5 and np.median(ious) > 0.9
    # Not all: MoveNet poses one person a crop, and in the first frames it may take the neighbour.
    assert np.percentile(shifts, 90) < 0.03


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
def test_a_truncated_file_gives_its_results_with_tubes_closed(
    starter, scene_clip, tmp_path, name, caplog
):
    path = tmp_path / name
    options = {"movflags": "+faststart"} if name == "a.mp4" else {}
    with av.open(scene_clip) as clip, av.open(path, "w", container_options=options) as copy:
        stream = copy.add_stream("mpeg4", 10, {"qmax": "3", "g": "1"}, width=640, height=360)
        for index, picture in zip(range(16), clip.decode(), strict=False):
            picture.pts, picture.time_base = index, Fraction(1, 10)
            copy.mux(stream.encode(picture))
        copy.mux(stream.encode(None))
    whole = list(starter.run(path))
    os.truncate(path, path.stat().st_size * 3 // 4 | 1)
    results = list(starter.run(path))

    assert len(caplog.records) == 1 and "cut short" in caplog.text
    assert 10 <= len(results) <= 13
    for result, expected in zip(results[:-1], whole, strict=False):
        assert np.array_equal(result.people.actions, expected.people.actions)
    kinds = [event.type for result in results for event in result.events]
    tubes = [tube for result in results for tube in result.tubes]
    assert kinds.count("start") == kinds.count("end") == len(tubes) >= 2
    assert max(tube.end_frame for tube in tubes) >= results[-1].frame - 1
