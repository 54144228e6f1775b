import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from actedge.common.errors import ActedgeError
from actedge.evaluate.datasets.rows import Row
from actedge.train.data import read_material
from actedge.train.data.dataset import Dataset
from actedge.train.data.reading import read_path


def segments(path, root):
    raw = read_path(path, None)
    return [
        (each.path.relative_to(root).as_posix(), each.start_s, each.end_s, raw.labels[each.label])
        for each in raw.segments
    ]


@pytest.mark.parametrize(
    "text",
    [
        "file,start,end,label\nday/a.mp4,0.5,62.5,sit down\nday/a.mp4,2,,fall\n",
        "\ufeffsep=;\r\nLabel;End;START;File;\r\n;;;\r\nsit down;62,5;0,5;day\\a.mp4\r\n"
        "fall;;2;day\\a.mp4",
        'Clips\n\nvideo,Start (s),end_s,action,note\n"day/a.mp4","0,5",1:02.5, sit  down,"a, b"\n'
        "./day/a.mp4,00:00:02,,fall",
        "file\tstart\tend\tlabel\nday/a.mp4\t0:00,5\t0:01:02,5\tsit down\nday/a.mp4\t2\t\tfall\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, blank_video, text):
    blank_video(tmp_path / "day/a.mp4")
    (tmp_path / "labels.csv").write_bytes(text.encode())
    expected = [("day/a.mp4", 0.5, 62.5, "sit down"), ("day/a.mp4", 2, math.inf, "fall")]
    assert segments(tmp_path / "labels.csv", tmp_path) == expected
    assert segments(tmp_path, tmp_path) == expected


@given(st.integers(0, 10**7), st.sampled_from(".,"))
def test_every_spelling_of_a_time_agrees(centiseconds, mark):
    minutes, seconds = divmod(centiseconds / 100, 60)
    hours, rest = divmod(int(minutes), 60)
    cells = [
        f"{centiseconds / 100:.2f}",
        f"{minutes:.0f}:{seconds:05.2f}",
        f"{hours}:{rest:02}:{seconds:05.2f}",
    ]
    row = Row("f", 1, [cell.replace(".", mark) for cell in cells])
    assert [row.seconds(i, "t") for i in range(3)] == pytest.approx([centiseconds / 100] * 3)


def test_every_mistake_is_reported_before_a_bundle_is_made(tmp_path, blank_video):
    blank_video(tmp_path / "a.mp4")
    rows = ["b.mp4,0,1,x", "a.mp4,2,1,x", "a.mp4,1:75,,x", "a.mp4,9,10,x", "a.mp4,0,1,"]
    rows += ['a.mp4,0,"1,234",x', "a.mp4,0,1,x,me", "a.mp4,0,5,1,5,x", "a.mp4,0,1,x"]
    (tmp_path / "t.csv").write_text("\n".join(["file,start,end,label,who", *rows]))
    with pytest.raises(ActedgeError) as caught:
        read_material([tmp_path / "t.csv", tmp_path / "gone.xml"], labeller=pytest.fail)
    for part in (
        *("9 mistakes", "line 2: There is no file", "line 3: the end", "line 4: the start"),
        *("line 5: it starts at 9 s", "line 6: the label", "line 7: the end is '1,234'"),
        *("line 8: `who`", "line 9: 6 values", "gone.xml"),
    ):
        assert part in str(caught.value)


def test_class_folders_hold_videos_or_folders_of_frames(tmp_path, blank_video):
    for name in ("train/sit/a.mp4", "train/sit/day/b.MP4", "train/.trash/c.mp4", "val/sit/d.mp4"):
        blank_video(tmp_path / name)
    (tmp_path / "train/fall/one").mkdir(parents=True)
    Image.new("RGB", (8, 8)).save(tmp_path / "train/fall/one/1.png")
    (tmp_path / "train/notes.csv").write_text("camera,room\n1,hall\n")
    assert [(name, label) for name, *_, label in segments(tmp_path, tmp_path / "train")] == [
        *(("fall/one", "fall"), ("sit/a.mp4", "sit"), ("sit/day/b.MP4", "sit"))
    ]
    (tmp_path / "train/wave").mkdir()
    with pytest.raises(ActedgeError, match="wave holds no videos"):
        read_material([tmp_path])


def test_paths_are_joined_by_label_and_keypoint_files_need_no_bundle(tmp_path):
    for name in ("one/sit/a", "two/Sit/b", "two/Fall/c"):
        (tmp_path / name).parent.mkdir(parents=True)
        np.savez(tmp_path / name, keypoints=np.ones((5, 17, 3)), fps=10, image_hw=(4, 6))
    paths = [tmp_path / "one", tmp_path / "two", tmp_path / "one/../one"]
    dataset = read_material(paths)
    assert dataset.labels == ["sit", "Fall"]
    assert [clip.label for clip in dataset.clips] == [0, 1, 0]
    assert [c.label for c in read_material(paths, labels=["x", "fall", "sit"]).clips] == [2, 1, 2]
    with pytest.raises(ActedgeError, match="two has the label 'Fall', which is none of sit"):
        read_material(paths, labels=["sit"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,start_frame,end_frame,label\na.mp4,1,2,x", "line 1: the column '(start|end)_frame'"),
        ("a.mp4,1,2,x", "needs a header row"),
    ],
)
def test_a_header_that_cannot_be_trusted_is_refused(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(ActedgeError, match=message):
        read_material([tmp_path / "t.csv"])


def test_accents_match_however_they_are_encoded():
    assert Dataset(["caf\u00e9"]).column("Cafe\u0301") == 0


def test_a_keypoint_file_keeps_its_rate_and_holds_a_missed_pose(tmp_path):
    keypoints = np.ones((6, 17, 3)) * np.arange(6)[:, None, None]
    keypoints[3] = 0
    (tmp_path / "sit").mkdir()
    np.savez(tmp_path / "sit/a", keypoints=keypoints, fps=12.5, image_hw=(8, 8))
    (clip,) = read_material([tmp_path]).clips
    assert clip.rate_hz == pytest.approx(12.5)
    assert clip.keypoints[0, :, 0, 0].tolist() == [1, 2, 2, 4, 5]


def test_frames_that_are_passed_over_are_reported(tmp_path, blank_video):
    blank_video(tmp_path / "sit/a.mp4")
    (tmp_path / "sit/b").mkdir()
    Image.new("RGB", (8, 8)).save(tmp_path / "sit/b/1.png")
    assert read_path(tmp_path, None).skipped == [
        f"{tmp_path / 'sit/b'}: it is images beside videos"
    ]
