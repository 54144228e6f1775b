import numpy as np
import pytest

from actedge.common.errors import ActedgeError
from actedge.runtime.people.skeleton.layouts import COCO17_JOINTS
from actedge.train.data import read_material


def box(frame, left, outside=0, more="", **attributes):
    inner = "".join(f'<attribute name="{k}">{v}</attribute>' for k, v in attributes.items())
    corners = f'xtl="{left}" ytl="0" xbr="{left + 20}" ybr="40"'
    return f'\n<box frame="{frame}" outside="{outside}" {corners} {more}>{inner}</box>'


def track(label, *shapes):
    return f'<track label="{label}">{"".join(shapes)}</track>'


@pytest.fixture
def read(tmp_path, blank_video):
    blank_video(tmp_path / "hall.mp4")

    def read(*tracks, meta=""):
        meta = f"<meta><task><source>C:\\v\\hall.mp4</source>{meta}</task></meta>"
        (tmp_path / "annotations.xml").write_text(
            f"<annotations>{meta}{''.join(tracks)}</annotations>"
        )
        dataset = read_material([tmp_path])
        return dataset, {round(k.time_s * 10): k for k in dataset.videos[0].keyframes}

    return read


def test_actions_as_attributes(read):
    dataset, frames = read(
        track(
            "worker",
            box(2, 0, action="walk", waving="false"),
            box(6, 8, more='occluded="1"', waving="true"),
            box(8, 8, outside=1),
            box(10, 0, action="none", waving="false"),
        ),
        meta="<stop_frame>11</stop_frame>",
    )
    assert dataset.labels == ["walk", "waving"]
    lefts = [keyframe.boxes_xyxy[:, 0].tolist() for keyframe in frames.values()]
    assert list(frames) == list(range(2, 12))
    assert lefts == [[0], [2], [4], [6], [8], [8], [], [], [0], [0]]
    assert [frames[n].actions.tolist() for n in (5, 6, 10)] == [[[1, 0]], [[1, 1]], [[0, 0]]]
    assert frames[10].actions_known.all()


def test_actions_as_labels_say_nothing_of_other_frames(read):
    dataset, frames = read(
        track("fall", box(0, 0), box(4, 0, outside=1)),
        track("shout", box(2, 1), box(4, 1, outside=1), box(8, 40), box(10, 40, outside=1)),
        meta="<frame_filter>step=2</frame_filter>"
        "<original_size><width>128</width><height>96</height></original_size>",
    )
    assert (dataset.labels, list(frames)) == (["fall", "shout"], [0, 2, 8])
    assert frames[2].actions.tolist() == [[True, True]]
    assert frames[8].boxes_xyxy.tolist() == [[20, 0, 30, 20]]


def test_tracks_that_list_every_frame_end_at_their_last(read):
    dataset, frames = read(
        track("pedestrian", *(box(n, n, action="walking") for n in range(3))),
        track("ped", *(box(n, 40) for n in range(1, 4))),
        track("ped", box(5, 40)),
        track("traffic_light", box(0, 20, state="red")),
    )
    assert dataset.labels == ["walking"]
    assert [len(each.boxes_xyxy) for each in frames.values()] == [1, 2, 2, 1, 0, 1]
    assert frames[1].actions_known.tolist() == [True, False]
    assert "`traffic_light` is no person" in dataset.skipped[0]


def test_people_without_any_action_are_boxes_only(read):
    dataset, frames = read(track("person", box(39, 10, more='rotation="90"')))
    assert dataset.labels == [] and not frames[39].actions_known.any()
    np.testing.assert_allclose(frames[39].boxes_xyxy, [[0, 10, 40, 30]], atol=1e-4)


def test_a_skeleton_joins_its_box_in_cocos_order(read):
    def skeleton(frame, shift):
        points = "".join(
            f'<points label="{name}" points="{i + shift},{2 * i}" outside="{int(i == 3)}" '
            'occluded="1"/>'
            for i, name in enumerate(COCO17_JOINTS)
        )
        return f'<skeleton frame="{frame}">{points}</skeleton>'

    labels = "".join(
        f"<label><name>{name}</name><parent>body</parent></label>" for name in sorted(COCO17_JOINTS)
    )
    dataset, frames = read(
        track("body", skeleton(0, 0), skeleton(4, 4)),
        track("wave", box(0, 0)),
        meta=f"<stop_frame>4</stop_frame><labels>{labels}</labels>",
    )
    assert frames[2].keypoints.tolist() == [[[i + 2, 2 * i, i != 3] for i in range(17)]]
    (clip,) = dataset.clips
    assert (clip.keypoints.shape, clip.rate_hz, clip.model_labelled) == ((1, 5, 17, 3), 10, False)


@pytest.mark.parametrize(
    ("tracks", "message"),
    [
        (
            [track("a", box("x", 0), box(2, 0), box(1, 0))],
            r"(?s)line 2: the frame.*line 4: a track",
        ),
        ([track("a", box(40, 0))], "reaches frame 40, but .* has 40 frames"),
        (['<image id="0"/>'], "CVAT for video"),
        (["<track>"], "not sound XML.*line 1"),
    ],
)
def test_mistakes(read, tracks, message):
    with pytest.raises(ActedgeError, match=message):
        read(*tracks)


@pytest.mark.parametrize("pattern", ["{}/annotations.xml", "hall_{}2.xml"])
def test_a_folders_test_part_is_not_trained_on(tmp_path, blank_video, pattern):
    for part in ("train", "val", "Test"):
        path = tmp_path / pattern.format(part)
        blank_video(path.with_suffix(".mp4"))
        path.write_text(f"<annotations>{track(part, box(39, 0))}</annotations>")
    assert read_material([tmp_path]).labels == ["train"]
