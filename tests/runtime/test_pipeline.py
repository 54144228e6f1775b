"""The whole chain with the starter. These tests need no PyTorch when they are given a bundle."""

import subprocess
import sys
import threading

import numpy as np
import pytest

from actedge.evaluate.parity.agreement import Agreement
from actedge.runtime import ActedgeError, Pipeline
from actedge.runtime.geometry import pairwise_iou
from actedge.runtime.outputs import FramesWriter
from actedge.runtime.video import ArraySource
from actedge.scenes import Scene
from support.scenes import scene_source


@pytest.fixture(scope="module")
def pipeline(starter_bundle):
    with Pipeline(starter_bundle, "onnxruntime") as opened:
        yield opened


def tubes_of(results):
    return [tube for result in results for tube in result.tubes]


def test_every_person_gets_their_own_box_joints_and_label(pipeline):
    scene = Scene(1, duration_s=4, people=2)
    right = []
    for result in pipeline.run(scene_source(scene)):
        truth, people = scene.truth(result.time_s), result.people
        overlap = pairwise_iou(truth.boxes_xyxy, people.boxes_xyxy)
        for person in np.flatnonzero(overlap.max(axis=1, initial=0) > 0.5):
            row = overlap[person].argmax()
            miss = np.linalg.norm(people.keypoints[row, :, :2] - truth.keypoints[person], axis=1)
            length = np.ptp(truth.boxes_xyxy[person].reshape(2, 2), axis=0).max()
            labelled = people.actions[row].argmax() == truth.labels[person]
            right.append(labelled and np.median(miss) < 0.1 * length)
    assert sum(right) >= 0.75 * 2 * 40


def test_an_empty_room_gives_no_people(pipeline):
    sources = [scene_source(Scene(seed, duration_s=1, people=0)) for seed in range(8)]
    results = list(pipeline.run(*sources))
    assert len(results) == 80
    assert not any(len(result.people) or result.tubes or result.events for result in results)


def test_the_same_scene_gives_the_same_tubes_at_any_frame_rate(pipeline):
    scene = Scene(2, duration_s=4, people=2)
    slow, *others = (tubes_of(pipeline.run(scene_source(scene, fps))) for fps in (10, 30, 60))
    assert slow
    for tubes, step in zip(others, (3, 6), strict=True):
        assert len(tubes) == len(slow)
        for a, b in zip(slow, tubes, strict=True):
            assert (a.track, a.label, a.score, a.start_s) == (b.track, b.label, b.score, b.start_s)
            assert b.end_frame + 1 == step * (a.end_frame + 1)
            np.testing.assert_array_equal(b.boxes_xyxy, a.boxes_xyxy.repeat(step, axis=0))


def test_sources_run_together_as_they_do_alone(pipeline):
    sources = [scene_source(Scene(seed, duration_s=seed / 2), 5 * seed) for seed in (3, 4, 5)]
    together = list(pipeline.run(*sources, at_once=2))
    for source in sources:
        own = [result for result in together if result.source == source.name]
        for a, b in zip(own, pipeline.run(source), strict=True):
            assert (a.frame, a.people.tracks.tolist()) == (b.frame, b.people.tracks.tolist())
            np.testing.assert_allclose(a.people.actions, b.people.actions, atol=1e-4)
            assert [t.end_frame for t in a.tubes] == [t.end_frame for t in b.tubes]


def test_a_long_gap_starts_afresh_with_new_tracks(pipeline):
    scene = Scene(1, duration_s=2, people=2)
    frames = [(start + t, scene.render(t)) for start in (0, 60) for t in scene.times(10)]
    results = list(pipeline.run(ArraySource("paused", frames)))
    for before, after in zip(results[:20], results[20:], strict=True):
        np.testing.assert_array_equal(before.people.actions, after.people.actions)
    tracks = [{t for r in half for t in r.people.tracks} for half in (results[:20], results[20:])]
    assert tracks[0]
    assert not tracks[0] & tracks[1]
    assert all(tube.end_s - tube.start_s < 2 for tube in tubes_of(results))


def test_every_start_has_its_end(pipeline, scene_clip):
    events = [event for result in pipeline.run(scene_clip) for event in result.events]
    starts, ends = (
        sorted((e.track, e.label) for e in events if e.type == kind) for kind in ("start", "end")
    )
    assert starts
    assert starts == ends


def test_its_own_keypoints_can_be_read_back(pipeline, scene_clip, tmp_path):
    with FramesWriter(tmp_path / "frames.jsonl") as writer:
        filmed = list(pipeline.run(scene_clip))
        for result in filmed:
            writer.write(result)
    replayed = list(pipeline.run(tmp_path / "frames.jsonl"))
    assert [r.people.tracks.tolist() for r in replayed] == [
        r.people.tracks.tolist() for r in filmed
    ]
    assert {tube.label for tube in tubes_of(replayed)} & {tube.label for tube in tubes_of(filmed)}


def test_stopping_early_or_a_failing_source_leaves_no_thread(pipeline, scene_clip):
    def broken():
        yield 0.0, np.zeros((36, 64, 3), np.uint8)
        raise ActedgeError("unplugged")

    results = pipeline.run(scene_clip)
    next(results)
    results.close()
    with pytest.raises(ActedgeError, match="unplugged"):
        list(pipeline.run(scene_clip, ArraySource("camera", broken)))
    assert not [t for t in threading.enumerate() if t.name.startswith("actedge-decode")]


def test_a_source_given_twice_is_refused(pipeline, scene_clip):
    with pytest.raises(ActedgeError, match="given 2 times"):
        pipeline.run(scene_clip, scene_clip)


def test_the_runtime_imports_neither_torch_nor_onnx(starter_bundle, scene_clip, tmp_path):
    script = (
        "import sys; from actedge.cli import main\n"
        "bundle, clip, video = sys.argv[1:]\n"
        "for command in (['run', bundle, clip, '--video', video], ['verify', bundle, clip]):\n"
        "    assert main([*command, '--backend', 'onnxruntime']) == 0\n"
        "assert not {'torch', 'onnx'} & set(sys.modules)"
    )
    arguments = [starter_bundle, scene_clip, tmp_path / "out.mp4"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True, cwd=tmp_path)
    assert (tmp_path / "out.mp4").stat().st_size


@pytest.mark.gpu
@pytest.mark.parametrize("bundle", ["starter_bundle", "starter_int8_bundle"])
def test_tensorrt_agrees_with_onnx_runtime_on_a_real_clip(request, pipeline, test_data, bundle):
    clips = sorted((test_data / "data/actions/gmdcsa24").glob("s1_*.mp4"))
    agreement = Agreement()
    with Pipeline(request.getfixturevalue(bundle), "tensorrt") as on_gpu:
        together = list(on_gpu.run(*clips))
    for clip in clips:
        agreement.add_run(pipeline.run(clip), (r for r in together if r.source == str(clip)))
    assert on_gpu.fallbacks == []
    assert agreement.people_matched.count > 100
    assert agreement.shortfalls(on_gpu.bundle.manifest.budget) == []


@pytest.mark.standin  # A real GPU rounds in its own way, and is held to the budget above.
def test_the_standin_finds_the_same_tubes_as_onnx_runtime(starter_bundle, pipeline, test_data):
    clips = sorted((test_data / "data/actions/gmdcsa24").glob("s1_fall_*.mp4"))
    agreement = Agreement()
    with Pipeline(starter_bundle, "tensorrt") as gpu:
        for clip in clips:
            agreement.add_run(pipeline.run(clip), gpu.run(clip))
    assert agreement.tubes_unchanged.total == agreement.tubes_unchanged.count >= len(clips) > 0


@pytest.mark.standin
def test_the_standin_finds_the_same_sure_tubes_in_int8(starter_int8_bundle, test_data):
    """INT8 turns one grey level into a few hundredths of a score, on either backend.

    So a tube right at the linker's threshold of 0.5 comes and goes, and cannot be required.
    """
    clips = sorted((test_data / "data/actions/gmdcsa24").glob("s1_fall_*.mp4"))
    found = []
    for backend in "onnxruntime", "tensorrt":
        with Pipeline(starter_int8_bundle, backend, threads=1) as opened:
            found.append([tube for clip in clips for r in opened.run(clip) for tube in r.tubes])
    for ours, theirs in found, found[::-1]:
        sure = [tube for tube in ours if tube.score >= 0.6]
        assert len(sure) >= len(clips)
        for tube in sure:
            agreement = Agreement()
            agreement.add_tubes([tube], [each for each in theirs if each.source == tube.source])
            assert agreement.tubes_unchanged.total == 1, tube


@pytest.mark.parametrize(
    "image", [np.zeros((9, 9, 4), "B"), np.zeros((9, 9), "B"), np.zeros((9, 9, 3))]
)
def test_an_image_that_is_not_rgb_bytes_is_refused(pipeline, image):
    with pytest.raises(ActedgeError, match="uint8 RGB"):
        pipeline.estimate_pose(image, [[0, 0, 9, 9]])


def test_one_except_catches_every_error_that_a_user_can_fix():
    from actedge.common.errors import CheckpointError
    from actedge.engines import EngineError

    assert issubclass(EngineError, ActedgeError) and issubclass(CheckpointError, ActedgeError)
