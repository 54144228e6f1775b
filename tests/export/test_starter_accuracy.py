"""The starter on scenes that neither its training nor its calibration saw."""

import pytest

from actedge.evaluate.scoring import scene_truth, score_results
from actedge.runtime import Pipeline
from actedge.scenes import Scene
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
