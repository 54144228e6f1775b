import json
from itertools import count

import cv2
import numpy as np
import pytest

from actedge.train.starter.assets import Assets
from actedge.train.starter.cutouts import excerpt
from actedge.train.starter.footage import (
    ACTIONS,
    FALL,
    FALLEN,
    LYING,
    STAND,
    UP,
    RealClip,
    label_ticks,
    load_footage,
)
from actedge.train.starter.skeleton import NO_OPINION, window_label
from actedge.train.starter.synthesis import Synthesiser
from actedge.train.starter.task import ReplayBuffer
from actedge.train.tasks.detector.losses import NO_LABEL


def white_block(labels):
    mattes = np.zeros((len(labels), 240, 320), np.uint8)
    mattes[:, 80:180, 140:180] = 255
    return RealClip(
        frames=np.repeat(mattes[..., None], 3, axis=-1),
        boxes_xyxy=np.tile(np.float32([140, 80, 180, 180]), (len(labels), 1)),
        keypoints=np.tile(np.float32([160, 130, 1]), (len(labels), 17, 1)),
        labels=np.array(labels),
        trusted=np.ones(len(labels), bool),
        mattes=mattes,
        room=np.zeros((240, 320, 3), np.uint8),
    )


def test_a_fall_is_labelled_where_the_box_drops():
    segments = [
        {"label": "falling", "start_s": 2, "end_s": 4},
        {"label": "standing", "start_s": 1, "end_s": 2.5},
        {"label": "reading", "start_s": 0, "end_s": 2},
    ]
    times_s = np.array([0.5, 1.5, 2.2, 2.6, 3, 3.3, 4, 5])
    tops = np.float32([10, 10, 10, 70, 110, 110, 110, 110])
    expected = [UP, STAND, NO_LABEL, FALL, FALL, FALL, LYING, LYING]
    assert label_ticks(segments, times_s, tops).tolist() == expected


def test_only_a_generated_figure_has_fallen_just_by_lying_there():
    falls = ACTIONS[[FALL, FALLEN, LYING, UP, STAND, NO_LABEL], FALL]
    assert falls.tolist() == [1, 1, 0, 0, 0, NO_LABEL]
    assert ACTIONS[UP, STAND] == NO_LABEL


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([STAND] * 9 + [FALL], FALL),
        ([STAND] + [FALL] * 6 + [LYING] * 9, FALL),
        ([FALL] * 2 + [FALLEN] * 9, NO_LABEL),
        ([LYING] * 9, NO_OPINION),
        ([STAND] * 4 + [UP], NO_OPINION),
        ([FALL] * 6 + [STAND], STAND),
    ],
)
def test_a_skeleton_has_fallen_only_if_its_window_shows_it_going_down(labels, expected):
    assert window_label(np.array(labels)) == expected


def test_a_fall_played_backwards_is_no_fall():
    rng, clip = np.random.default_rng(0), white_block([STAND] * 3 + [FALL] * 3 + [LYING] * 3)
    excerpts = [excerpt(rng, clip, np.arange(20)) for _ in range(30)]
    whole = {(rows[-1] > rows[0], FALL in labels) for rows, labels in excerpts if 4 in rows}
    assert whole == {(True, True), (False, False)}


def test_the_test_subject_is_never_read(tmp_path):
    video = {"file": "s4_fall_01.mp4", "subject": 4, "segments": []}
    (tmp_path / "segments.json").write_text(json.dumps({"videos": [video]}))
    np.savez(tmp_path / "people.npz")
    assert load_footage(tmp_path, 10) == []


def test_boxes_and_joints_follow_a_real_person_through_every_augmentation():
    """The outline is measured in whole pixels, after resampling has rounded its corners.

    Other seeds can exceed 1.5 pixels for a block that was laid down at a slant, and reach 4 where
    the frame cuts off a corner: a clipped box keeps the height of the whole person.
    """
    synthesiser = Synthesiser(
        np.random.default_rng(0), Assets([white_block([STAND])]), 10, real_share=1
    )
    synthesiser.rooms.room = lambda: np.zeros((180, 320, 3), np.uint8)
    synthesiser.rooms.thing = lambda: np.zeros((8, 8, 4), np.uint8)
    labels = []
    for sample in (synthesiser.sample(1) for _ in range(100)):
        if sample.labels.shape == (1, 1):
            grey = sample.frames[0].max(axis=2)
            x, y, width, height = cv2.boundingRect((grey > grey.max() / 2).astype("B"))
            box = sample.boxes_xyxy[0, 0]
            assert box == pytest.approx([x, y, x + width, y + height], abs=1.5)
            if 0 < box[0] < box[2] < 320:
                assert sample.keypoints[0, 0, 0, 0] == pytest.approx(box[::2].mean(), abs=1)
            labels.append(sample.labels[0, 0])
    assert len(labels) > 30
    assert LYING in labels


def test_replay_makes_one_item_for_every_few_drawn():
    made = count()
    replay = ReplayBuffer(np.random.default_rng(0), lambda: [next(made)], reuse=4, capacity=10)
    drawn = [replay.draw() for _ in range(410)]
    assert next(made) == 110
    assert drawn[-1] >= 100
