import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actedge.scenes import LABELS, MAX_PEOPLE, Scene

SEEDS = st.integers(500_000, 500_999)
TIMES = st.floats(0, 8)
SIZES = st.sampled_from([(90, 160), (120, 160), (161, 91), (360, 640)])
quick = settings(max_examples=20, deadline=None, derandomize=True)


def test_a_seed_always_gives_the_same_scene_whatever_was_rendered_before():
    first, second = Scene(500_000), Scene(500_000)
    second.render(6.0)[:] = 0
    assert np.array_equal(first.render(2.5), second.render(2.5))
    assert not np.array_equal(first.render(2.5), Scene(500_001).render(2.5))


@quick
@given(SEEDS, TIMES, SIZES)
def test_boxes_enclose_the_joints_that_are_in_view(seed, time_s, size_hw):
    truth = Scene(seed, size_hw=size_hw).truth(time_s)
    joints = truth.keypoints.clip(0, size_hw[::-1])
    assert (joints >= truth.boxes_xyxy[:, None, :2]).all()
    assert (joints <= truth.boxes_xyxy[:, None, 2:]).all()


@quick
@given(SEEDS, TIMES)
def test_the_box_is_tight_round_the_drawn_figure(seed, time_s):
    scene = Scene(seed, people=1)
    # Shadows leave black as it is, so without a stool only the figure shows.
    scene._draw_stool = lambda *_: None
    drawn = scene.render(time_s, np.zeros((360, 640, 3), np.uint8)).any(axis=2)
    x, y, width, height = cv2.boundingRect(drawn.astype(np.uint8))
    assert scene.truth(time_s).boxes_xyxy[0] == pytest.approx(
        [x, y, x + width, y + height], abs=2.5
    )


@quick
@given(SEEDS, TIMES)
def test_size_only_scales_the_scene(seed, time_s):
    large, small = Scene(seed), Scene(seed, size_hw=(180, 320))
    assert np.allclose(large.truth(time_s).keypoints, 2 * small.truth(time_s).keypoints, atol=1e-3)
    halved = cv2.resize(large.render(time_s), (320, 180), interpolation=cv2.INTER_AREA)
    assert cv2.absdiff(halved, small.render(time_s)).mean() < 5


def test_frame_rates_sample_one_and_the_same_scene():
    scene = Scene(500_002, duration_s=6, people=2)
    assert [len(scene.times(fps)) for fps in (10, 29.97, 60)] == [60, 180, 360]
    for slow, fast in zip(scene.tubes(10), scene.tubes(30), strict=True):
        assert (slow.person, slow.label) == (fast.person, fast.label)
        shared = fast.boxes_xyxy[3 * slow.start_frame - fast.start_frame :: 3]
        assert np.allclose(shared, slow.boxes_xyxy, atol=1e-3)


def test_tubes_hold_exactly_the_truth_of_each_frame():
    scene = Scene(500_003, people=3)
    from_tubes = sorted(
        (frame, tube.person, tube.label, *box)
        for tube in scene.tubes(10)
        for frame, box in zip(
            range(tube.start_frame, tube.end_frame + 1), tube.boxes_xyxy, strict=True
        )
    )
    from_frames = [
        (frame, person, LABELS[truth.labels[person]], *truth.boxes_xyxy[person])
        for frame, truth in enumerate(map(scene.truth, scene.times(10)))
        for person in truth.ids
    ]
    assert from_tubes == from_frames


def test_every_action_occurs_and_no_joint_teleports():
    scene = Scene(500_004, duration_s=20, people=3)
    truths = [scene.truth(time_s) for time_s in scene.times(60)]
    assert {label for truth in truths for label in truth.labels} == set(range(len(LABELS)))
    assert np.abs(np.diff([truth.keypoints for truth in truths], axis=0)).max() < 20


@pytest.mark.parametrize("size_hw", [(1, 1), (90, 160), (160, 40)])
@pytest.mark.parametrize("people", [0, MAX_PEOPLE])
def test_empty_rooms_and_crowds_render_at_any_size(people, size_hw):
    scene = Scene(500_005, duration_s=1, size_hw=size_hw, people=people)
    image = scene.render(0.5)
    assert (image.shape, image.dtype) == ((*size_hw, 3), np.uint8)
    assert scene.truth(0.5).keypoints.shape == (people, 17, 2)
    assert len(scene.tubes(2)) == people


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"people": MAX_PEOPLE + 1}, "people"),
        ({"duration_s": 0}, "duration"),
        ({"duration_s": float("inf")}, "duration"),
        ({"size_hw": (0, 10)}, "height"),
    ],
)
def test_impossible_scenes_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        Scene(500_000, **options)
