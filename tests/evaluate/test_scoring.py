import numpy as np
import pytest

from actedge.common.errors import ActedgeError
from actedge.evaluate.scoring import scene_truth, score_results
from actedge.evaluate.tubes import ActionTube
from actedge.runtime.linking import LinkSettings
from actedge.runtime.linking.timeline import Timeline
from actedge.runtime.results import FrameResult, People
from actedge.scenes import LABELS, Scene

FPS = 10


def exact_results(scene):
    """The scene's own boxes and labels, through the runtime's linking."""
    timeline = Timeline("scene", LABELS, LinkSettings(smoothing_s=0, min_duration_s=0), FPS)
    times = scene.times(FPS)
    for frame, time_s in enumerate(times):
        truth = scene.truth(time_s)
        actions = np.eye(len(LABELS), dtype=np.float32)[truth.labels]
        people = People(
            truth.ids, truth.boxes_xyxy, actions.max(1), truth.keypoints, actions, LABELS
        )
        timeline.add(frame, time_s, people, 1)
        if frame == len(times) - 1:
            timeline.close_tubes()
        yield FrameResult("scene", frame, time_s, scene.size_hw, people, *timeline.take())


def test_exact_detections_score_one_and_only_in_their_own_video():
    scenes = [Scene(seed, duration_s=4, people=2) for seed in (1, 2)]
    truths = [scene_truth(scene, FPS) for scene in scenes]
    scores = score_results(zip(map(exact_results, scenes), truths, strict=True))
    assert (scores.videos, scores.frames) == (2, 80)
    assert scores.frame_map.mean == scores.video_map[0.75].mean == 1
    swapped = score_results(zip(map(exact_results, scenes), truths[::-1], strict=True))
    assert swapped.frame_map.mean < 0.2


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        ([ActionTube("swim", 0, np.ones((2, 4)))], "lacks: 'swim'"),
        ([ActionTube(LABELS[0], 0, np.ones((20, 4)))], "has 10 frames, but .* cover 20"),
        ([], "nothing to score"),
    ],
)
def test_truth_that_does_not_fit_is_refused(truth, message):
    with pytest.raises(ActedgeError, match=message):
        score_results([(exact_results(Scene(1, duration_s=1)), truth)])
