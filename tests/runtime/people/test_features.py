import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from actedge.runtime.people.skeleton.features import clip_indices, skeleton_batch
from actedge.runtime.people.skeleton.layouts import (
    COCO17_JOINTS,
    COCO17_LEFT_RIGHT,
    JOINT_COUNTS,
    openpose18_from_coco17,
)

STREAMS = ("joint", "bone", "joint_motion", "bone_motion")
FORMATS = [
    ("mmaction2", "coco17"),
    ("mmaction2", "ntu25"),
    ("paper", "openpose18"),
    ("paper", "ntu25"),
    ("centred", "coco17"),
]


def one(keypoints, frame_hw, convention, layout, frames, streams=STREAMS):
    options = {"convention": convention, "layout": layout, "streams": streams, "frames": frames}
    return skeleton_batch(keypoints[None], [keypoints.shape[1]], frame_hw, **options)[0]


def golden(test_data, name):
    return np.load(test_data / f"reference/agcn/golden/preprocess_{name}.npz")


def with_scores(arrays, prefix):
    return np.concatenate([arrays[f"{prefix}_keypoint"], arrays[f"{prefix}_score"][..., None]], -1)


@pytest.mark.parametrize("case", ["one", "two"])
def test_mmaction2_2d_matches_upstream(test_data, case):
    arrays = golden(test_data, "mm_coco17")
    keypoints = with_scores(arrays, case)
    streams = one(keypoints, arrays["image_hw"], "mmaction2", "coco17", 100)
    for actual, name in zip(streams, ["j", "b", "jm", "bm"], strict=True):
        assert_allclose(actual, arrays[f"{case}_{name}"][0, : len(keypoints)], atol=1e-5, rtol=0)


@pytest.mark.parametrize("length", [7, 40, 100, 130, 199, 200, 317])
def test_ten_clip_indices_match_upstream(test_data, length):
    expected = golden(test_data, "mm_coco17")[f"index10_len{length}"]
    assert_array_equal(clip_indices(length, 100, 10), expected)


def test_paper_2d_matches_upstream(test_data):
    arrays = golden(test_data, "orig_openpose18")
    coco = with_scores(arrays, "coco")
    assert_allclose(openpose18_from_coco17(coco), with_scores(arrays, "openpose"), atol=1e-5)
    streams = one(coco, arrays["image_hw"], "paper", "openpose18", 300, STREAMS[:2])
    for actual, name in zip(streams, STREAMS[:2], strict=True):
        assert_allclose(actual, arrays[name].transpose(3, 1, 2, 0), atol=1e-5, rtol=0)


def test_3d_matches_upstream(test_data):
    arrays = golden(test_data, "ntu25")
    joint, bone = one(arrays["keypoint"], (1, 1), "paper", "ntu25", 60, STREAMS[:2])
    assert_allclose(joint, arrays["orig_joint"].transpose(3, 1, 2, 0), atol=1e-5, rtol=0)
    assert_allclose(bone, arrays["orig_bone"].transpose(3, 1, 2, 0), atol=1e-5, rtol=0)
    joint, bone = one(arrays["keypoint"], (1, 1), "mmaction2", "ntu25", 100, STREAMS[:2])
    assert_allclose(joint, arrays["mm_j"][0], atol=1e-5, rtol=0)
    assert_allclose(bone, arrays["mm_b"][0], atol=1e-5, rtol=0)


@pytest.mark.parametrize(("convention", "layout"), FORMATS)
@given(lengths=st.lists(st.integers(1, 20), min_size=1, max_size=3), seed=st.integers(0, 99))
def test_a_row_depends_on_its_own_valid_frames_alone(convention, layout, lengths, seed):
    random = np.random.default_rng(seed)
    keypoints = random.random((len(lengths), 2, 20, JOINT_COUNTS[layout], 3), np.float32)
    keypoints[random.random(keypoints.shape[:3]) < 0.2] = 0
    for row, length in enumerate(lengths):
        keypoints[row, :, length:] = np.nan
    sizes = random.integers(1, 4, (len(lengths), 2))
    options = {"convention": convention, "layout": layout, "streams": STREAMS, "frames": 8}
    before = keypoints.copy()
    batch = skeleton_batch(keypoints, lengths, sizes, **options)
    assert batch.dtype == np.float32 and np.isfinite(batch).all()
    assert_array_equal(keypoints, before)
    for row, length in enumerate(lengths):
        alone = one(keypoints[row, :, :length], sizes[row], convention, layout, 8)
        assert_allclose(batch[row], alone, atol=1e-5)


def test_centred_ignores_place_size_and_hidden_joints():
    keypoints = np.zeros((1, 2, 17, 3), np.float32)
    keypoints[0, 0, :3] = [(100, 50, 0.9), (120, 130, 0.3), (900, 900, 0.29)]
    joint = one(keypoints, (480, 640), "centred", "coco17", 2)[0]
    assert_allclose(joint[0, 0, :3], [(-0.25, -1, 1), (0.25, 1, 1), (0, 0, 0)])
    assert not joint[0, 1].any()
    moved = keypoints * (3, 3, 1) + (40, 70, 0)
    assert_allclose(one(moved, (90, 90), "centred", "coco17", 2)[0], joint, atol=1e-6)


@pytest.mark.parametrize("convention", ["mmaction2", "paper"])
def test_3d_does_not_depend_on_the_slot_or_on_empty_leading_frames(convention):
    person = np.random.default_rng(0).normal(size=(1, 6, 25, 3))
    plain = np.concatenate([person, 0 * person])
    late = np.pad(plain[::-1], [(0, 0), (3, 0), (0, 0), (0, 0)])
    expected = one(plain, (1, 1), convention, "ntu25", 12)
    assert_allclose(one(late, (1, 1), convention, "ntu25", 12), expected, atol=1e-6)


def test_paper_keeps_the_latest_frames_of_a_long_window():
    keypoints = np.random.default_rng(0).random((1, 9, 17, 3))
    expected = one(keypoints[:, -4:], (2, 2), "paper", "openpose18", 4)
    assert_array_equal(one(keypoints, (2, 2), "paper", "openpose18", 4), expected)


def test_an_empty_batch_keeps_its_shape():
    options = {"convention": "paper", "layout": "openpose18", "streams": STREAMS, "frames": 8}
    batch = skeleton_batch(np.zeros((0, 1, 5, 17, 3)), [], (9, 9), **options)
    assert batch.shape == (0, 4, 1, 8, 18, 3)


def test_the_wrong_joint_count_is_refused():
    with pytest.raises(ValueError, match="ntu25 takes"):
        one(np.zeros((1, 5, 17, 3)), (9, 9), "paper", "ntu25", 8)


def test_left_right_pairs_name_the_same_part():
    assert len(COCO17_LEFT_RIGHT) == 8
    for left, right in COCO17_LEFT_RIGHT:
        assert COCO17_JOINTS[left].replace("left", "right") == COCO17_JOINTS[right]
