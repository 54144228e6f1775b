import json
from itertools import count

import cv2
import numpy as np
import pytest

from actedge.scenes import LABELS
from actedge.train.losses import NO_LABEL
from actedge.train.starter.footage import RealClip, label_ticks, load_footage
from actedge.train.starter.replay import Replay
from actedge.train.starter.shots import Studio


def test_segments_become_labels():
    segments = [
        {"label": "falling", "start_s": 2, "end_s": 4},
        {"label": "standing", "start_s": 1, "end_s": 2.5},
        {"label": "reading", "start_s": 0, "end_s": 2},
    ]
    labels = label_ticks(segments, np.array([0.5, 1.5, 2.2, 3, 5]))
    stand, fall = LABELS.index("stand"), LABELS.index("fall")
    assert labels.tolist() == [NO_LABEL, stand, NO_LABEL, fall, NO_LABEL]


def test_the_test_subject_is_never_read(tmp_path):
    video = {"file": "s4_fall_01.mp4", "subject": 4, "segments": []}
    (tmp_path / "segments.json").write_text(json.dumps({"videos": [video]}))
    np.savez(tmp_path / "people.npz")
    assert load_footage(tmp_path, 10) == []


def test_boxes_and_joints_follow_a_real_person_through_every_augmentation():
    mattes = np.zeros((1, 240, 320), np.uint8)
    mattes[:, 80:180, 140:180] = 255
    clip = RealClip(
        frames=np.repeat(mattes[..., None], 3, axis=-1),
        boxes_xyxy=np.float32([[140, 80, 180, 180]]),
        keypoints=np.tile(np.float32([160, 130, 1]), (1, 17, 1)),
        labels=np.array([0]),
        trusted=np.array([True]),
        mattes=mattes,
        room=np.zeros((240, 320, 3), np.uint8),
    )
    studio, checked = Studio(np.random.default_rng(0), [clip], 10, real_share=1), 0
    studio._scene = lambda _: type(
        "Dark", (), {"render": lambda *_: np.zeros((180, 320, 3), "B")}
    )()
    for shot in (studio.shoot(1) for _ in range(40)):
        if shot.labels.shape == (1, 1):
            x, y, width, height = cv2.boundingRect((shot.frames[0].min(axis=2) > 110).astype("B"))
            box = shot.boxes_xyxy[0, 0]
            assert box == pytest.approx([x, y, x + width, y + height], abs=1.5)
            assert shot.keypoints[0, 0, 0, 0] == pytest.approx(box[::2].mean(), abs=1)
            checked += 1
    assert checked > 10


def test_replay_makes_one_item_for_every_few_drawn():
    made = count()
    replay = Replay(np.random.default_rng(0), lambda: [next(made)], reuse=4, capacity=10)
    drawn = [replay.draw() for _ in range(410)]
    assert next(made) == 110
    assert drawn[-1] >= 100
