import json

import cv2
import msgspec
import numpy as np
import pytest

from actedge.evaluate.datasets.segments import Action
from actedge.export.stages.segments import SegmentRecipe, analysis_of
from actedge.runtime import ActedgeError
from actedge.runtime.analyses.segments.candidates import pyramid
from actedge.runtime.analyses.segments.settings import SegmentSettings
from actedge.train.tasks.segments.labelled_videos import cache_videos, read_videos
from actedge.train.tasks.segments.task import WindowExamples

ANALYSIS = analysis_of(
    SegmentRecipe(rate_hz=25, size_hw=(32, 32), snippet_frames=2, window_steps=8), ["a"], 2
)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """A pattern that moves right by a pixel a tick, and is red during its action."""
    folder = tmp_path_factory.mktemp("frames")
    pattern = cv2.GaussianBlur(np.random.default_rng(0).uniform(0, 255, (32, 72)), (0, 0), 1.5)
    for tick in range(40):
        image = np.dstack([pattern[:, 40 - tick : 72 - tick]] * 3).astype(np.uint8)
        image[..., 2] += 5 * (10 <= tick < 30)
        cv2.imwrite(str(folder / f"{tick}.png"), image)
    actions = [Action("a", 10 / 25, 30 / 25), Action("a", 5, 6)]
    return cache_videos({folder: actions}, ANALYSIS, tmp_path_factory.mktemp("store"), flow=True)[0]


def test_a_video_holds_motion_since_the_tick_before(video):
    np.testing.assert_allclose(video.bounds, [[10, 30]])
    frames, gradients = video.read("rgb", 0, 42).astype(int), video.read("gradient", 0, 42)
    np.testing.assert_array_equal(gradients[1:], np.diff(frames, axis=0))
    flow = video.read("flow", 0, 42)
    assert not gradients[[0, 40]].any() and not flow[[0, 40]].any()
    assert np.median(flow[1:40], axis=(0, 1, 2)).tolist() == [8, 0]


@pytest.mark.parametrize("seed", range(12))
def test_a_crops_targets_and_motion_fit_its_frames(video, seed):
    settings = msgspec.convert(ANALYSIS.settings, SegmentSettings)
    crops = WindowExamples([video], ["rgb", "flow"], settings, (24, 24), 1, mirror=True)
    example = crops.example(0, np.random.default_rng(seed))
    frames = example["rgb"].reshape(-1, 24, 24, 3)
    assert len(frames) == 2 * example["mask"].sum()

    red = np.flatnonzero(frames[:, 0, 0, 0] != frames[:, 0, 0, 1])
    positive = example["classes"][:, 0] > 0
    assert positive.any() or len(red) < 4
    places, strides = (each[positive, None] for each in pyramid(8, 2))
    for bounds in places + example["offsets"][positive] * (-1, 1) * strides:
        assert bounds * 2 + 1 == pytest.approx([red[0], red[-1] + 1], abs=1e-4)

    moves_right = np.array_equal(frames[2, :, 1:, 1], frames[1, :, :-1, 1])
    assert np.median(example["flow"][1, 0, ..., 0]) == (8 if moves_right else -8)


def test_subsets_are_chosen_by_use_or_by_name(gestures):
    videos = read_videos([gestures], [gestures], None, 0.2, 0)
    assert [path.stem for path in videos.training] == ["training-0", "training-1"]
    assert [path.stem for path in videos.validation] == ["validation-1"]
    with pytest.raises(ActedgeError, match="in both the training and the validation"):
        read_videos([gestures], [gestures.with_name("gestures.json#training")], None, 0.2, 0)


def test_a_table_of_segments_is_split_by_video(gestures, tmp_path):
    names = sorted((gestures.parent / "videos").iterdir())
    rows = [
        f"{name},{start},{start + 1},{label}"
        for name in names
        for start, label in ((1, "Up"), (3, "up"))
    ]
    (tmp_path / "a.csv").write_text("\n".join(["file,start,end,label", *rows]))
    videos = read_videos([tmp_path / "a.csv"], [], None, 0.3, 0)
    assert videos.labels == ["Up"] and len(videos.training) == 2
    assert list(videos.validation.values()) == [[Action("Up", 1, 2), Action("Up", 3, 4)]]


def test_missing_videos_are_reported(gestures, tmp_path, caplog):
    document = json.loads(gestures.read_text())
    document["database"]["gone"] = document["database"]["training-0"]
    (tmp_path / "a.json").write_text(json.dumps(document))
    with pytest.raises(ActedgeError, match=r"Set segments\.train\.videos_folder"):
        read_videos([tmp_path / "a.json"], [], None, 0, 0)
    videos = read_videos([tmp_path / "a.json"], [], str(gestures.parent / "videos"), 0, 0)
    assert len(videos.training) == 2 and "1 of the 3 videos" in caplog.text


def test_actions_after_the_end_take_no_part_in_the_split(gestures, tmp_path):
    late, early = ({"label": "up", "segment": [start, start + 1]} for start in (9000, 1))
    names = sorted(path.stem for path in (gestures.parent / "videos").iterdir())
    actions = [[late, early | {"label": "down"}], [early], [early]]
    database = {name: {"annotations": own} for name, own in zip(names, actions, strict=True)}
    (tmp_path / "a.json").write_text(json.dumps({"database": database}))
    videos = read_videos([tmp_path / "a.json"], [], str(gestures.parent / "videos"), 0.2, 0)
    assert list(videos.validation.values()) == [[Action("up", 1, 2)]]
    assert sorted(videos.training.values()) == [[Action("down", 1, 2)], [Action("up", 1, 2)]]
