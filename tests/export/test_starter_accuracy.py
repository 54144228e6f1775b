"""The starter on scenes and real clips that neither its training nor its calibration saw."""

import pytest

from actedge.evaluate.scoring import scene_truth, score_results
from actedge.runtime import Pipeline
from actedge.scenes import Scene
from benchmarks.accuracy.real_video import subject_four
from support.scenes import scene_source


def accuracy(bundle):
    scenes = [Scene(seed) for seed in range(1000, 1030)]
    with Pipeline(bundle, "onnxruntime") as pipeline:
        scores = score_results((pipeline.run(scene_source(s)), scene_truth(s, 10)) for s in scenes)
    return scores.frame_map.mean, scores.video_map[0.5].mean


@pytest.mark.slow
def test_the_starter_meets_its_targets_and_int8_stays_close(starter_bundle, starter_int8_bundle):
    frame_map, video_map = accuracy(starter_bundle)
    assert frame_map >= 0.85
    assert video_map >= 0.7
    assert accuracy(starter_int8_bundle) == pytest.approx((frame_map, video_map), abs=0.02)


@pytest.mark.slow
def test_the_starter_finds_a_stranger_and_their_falls_and_no_other(starter_bundle, test_data):
    with Pipeline(starter_bundle, "onnxruntime") as pipeline:
        clips = subject_four(pipeline, test_data / "data")
    assert [len(clip.true_falls) for clip in clips] == [0, 1, 1, 1]
    assert sum(clip.found for clip in clips) >= 0.8 * sum(clip.people for clip in clips)
    assert [(clip.missed_falls, clip.false_falls) for clip in clips] == [([], [])] * 4
