import numpy as np
import pytest

from actedge.runtime.geometry import pairwise_iou
from actedge.runtime.pipeline import Pipeline
from actedge.runtime.video import write_video
from actedge.scenes import Scene
from actedge.train.data import read_material
from support.scenes import write_scene

ALONE = Scene(3, duration_s=8, people=1, size_hw=(180, 320))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`gap.mp4` is at 20 fps, and black from 6 s to 6.5 s."""
    folder = tmp_path_factory.mktemp("footage")
    frames = (ALONE.render(t) * np.uint8(not 6 <= t < 6.5) for t in ALONE.times(20))
    write_video(folder / "gap.mp4", frames, 20)
    return folder


def test_a_bundle_finds_the_people_of_labelled_time(folder, starter_bundle, monkeypatch, tmp_path):
    rows = ["file,start,end,label", "gap.mp4,0,1,a", "gap.mp4,5,8,b", "gap.mp4,7,8,a"]
    (folder / "t.csv").write_text("\n".join([*rows, "gap.mp4,6.2,6.21,b,", "gap.mp4,6.21,6.22,a"]))
    options = {"labeller": lambda: starter_bundle, "threads": 1, "cache": tmp_path}
    dataset = read_material([folder / "t.csv"], **options)
    (video,) = dataset.videos
    times_s = np.array([keyframe.time_s for keyframe in video.keyframes])
    assert video.model_labelled and len(times_s) >= 30
    assert not ((times_s >= 1) & (times_s < 5)).any(), "unlabelled time"
    assert not ((times_s > 6.1) & (times_s < 6.45)).any(), "nobody found is not nobody there"
    # The first stretch starts with the video, so its boxes are exactly those of a plain run.
    with Pipeline(starter_bundle, threads=1) as pipeline:
        found = {round(r.time_s, 3): r.people.boxes_xyxy for r in pipeline.run(folder / "gap.mp4")}
    for keyframe in video.keyframes:
        actor = keyframe.actions_known
        overlap = pairwise_iou(keyframe.boxes_xyxy[actor], found[round(keyframe.time_s, 3)]).max()
        assert overlap > (0.999 if keyframe.time_s < 1 else 0.9)
        time_s = keyframe.time_s + 1e-6
        assert keyframe.actions[actor].tolist() == [[not 1 <= time_s < 7, time_s >= 5]]
    assert [(c.label, c.rate_hz, c.model_labelled) for c in dataset.clips] == [
        (label, 10, True) for label in (0, 1, 0)
    ]
    assert dataset.clips[1].keypoints.shape == (1, 30, 17, 3)
    assert ["line 5" in dataset.skipped[0], "line 6" in dataset.skipped[1]] == [True, True]

    monkeypatch.delattr(Pipeline, "run")
    again = read_material([folder / "t.csv"], **options)
    np.testing.assert_array_equal(again.clips[1].keypoints, dataset.clips[1].keypoints)


def test_boxes_a_second_apart_get_skeletons_at_every_tick(tmp_path, starter_bundle):
    write_scene(tmp_path / "film.mp4", Scene(3, duration_s=4, people=1, size_hw=(180, 320)))
    scene = Scene(3, duration_s=4, people=1, size_hw=(180, 320))
    (tmp_path / "map.pbtxt").write_text('item {name: "a" id: 1} item {name: "b" id: 2}')
    rows = [
        ["film", second, *scene.truth(second).boxes_xyxy[0] / (320, 180, 320, 180), label, 0]
        for second, label in [(1, 1), (2, 1), (2, 2)]
    ]
    (tmp_path / "ava.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    assert not read_material([tmp_path], labeller=pytest.fail, skeletons=False).clips
    dataset = read_material([tmp_path], labeller=starter_bundle, threads=1)
    assert not dataset.videos[0].model_labelled
    long, short = dataset.clips
    assert (long.label, long.keypoints.shape, long.model_labelled) == (0, (1, 20, 17, 3), True)
    assert (short.label, short.keypoints.shape) == (1, (1, 10, 17, 3))
    truth = np.array([scene.truth(time_s).keypoints[0] for time_s in np.arange(5, 25) / 10])
    assert np.median(np.linalg.norm(long.keypoints[0, ..., :2] - truth, axis=-1)) < 3
