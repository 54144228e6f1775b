import json

import numpy as np
import pytest
import scipy.io

from actedge.common.errors import ActedgeError
from actedge.evaluate.datasets import ucf


def write_mat(path, videos):
    """`videos` maps a name to tubes of (first frame, last frame, xywh boxes), counted from 1."""
    annot = np.empty((1, len(videos)), [(field, "O") for field in ("num_imgs", "name", "tubes")])
    for index, (name, tubes) in enumerate(videos.items()):
        rows = [
            (np.uint16(last), np.uint8(first), np.uint8(1), boxes) for first, last, boxes in tubes
        ]
        annot[0, index] = (
            300,
            name,
            np.array([rows], [(f, "O") for f in ("ef", "sf", "class", "boxes")]),
        )
    scipy.io.savemat(path, {"annot": annot})
    return path


def write_labels(root, files):
    folder = root / "labels/wave/clip"
    folder.mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())
    return folder


def test_small_integers_do_not_wrap_round(tmp_path):
    boxes = np.uint8([[200, 100, 100, 139]])
    videos = {"A/one": [(255, 255, boxes)], "B/two": [(1, 2, boxes[[0, 0]]), (3, 3, boxes)]}
    tubes = ucf.read_final_annots(write_mat(tmp_path / "a.mat", videos))
    assert [(t.label, t.frames) for t in tubes["A/one"]] == [("A", range(254, 255))]
    assert [t.frames for t in tubes["B/two"]] == [range(2), range(2, 3)]
    assert tubes["A/one"][0].boxes_xyxy.tolist() == [[200, 100, 300, 239]]


def test_real_tubes_in_the_published_layout(test_data, tmp_path):
    videos = json.loads((test_data / "data/actions/ucf101_24/tubes.json").read_text())["videos"]
    written = {
        f"Class/{video['file']}": [
            (t["first_frame"] + 1, t["last_frame"] + 1, np.uint16(t["boxes_xywh"]))
            for t in video["tubes"]
        ]
        for video in videos
    }
    read = ucf.read_final_annots(write_mat(tmp_path / "a.mat", written))
    tubes = [tube for video in read.values() for tube in video]
    assert (len(tubes), sum(len(tube.frames) for tube in tubes)) == (16, 1940)
    assert (tubes[0].frames, tubes[0].boxes_xyxy[0].tolist()) == (
        range(8, 52),
        [189, 102, 236, 180],
    )


def test_a_wrong_mat_file_is_named(tmp_path):
    path = tmp_path / "a.mat"
    with pytest.raises(ActedgeError, match=r"a\.mat"):
        ucf.read_final_annots(path)
    write_mat(path, {"A/a": [(1, 1, np.ones((1, 4)))], "A/b": [(1, 3, np.ones((2, 4)))]})
    with pytest.raises(ActedgeError, match=r"annot\(2\).*frames 1 to 3"):
        ucf.read_final_annots(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ActedgeError, match="MATLAB"):
        ucf.read_final_annots(path)


def test_frame_labels_as_people_save_them(tmp_path):
    files = {
        "00010.txt": "\ufeff21 1.5 2 3 4\r\n\r\n",
        "00009.txt": "21\t5  6 7 8",
        "._00009.txt": "?",
    }
    folder = write_labels(tmp_path, files)
    assert ucf.find_label_folders(tmp_path) == {"wave/clip": folder}
    tube = ucf.read_single_tube(folder)
    assert (tube.label, tube.start_frame) == ("wave", 8)
    assert tube.boxes_xyxy.tolist() == [[5, 6, 7, 8], [1.5, 2, 3, 4]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"00001.txt": "1 0 0 9 9\n1 0 0 9"}, r"00001\.txt, line 2: expected"),
        ({"00001.txt": "1 0 nan 9 9"}, "line 1: y1 must be a number"),
        ({"00001.txt": "0 0 0 9 9"}, "from 1 up"),
        ({"00001.txt": "1 20 20 9 9"}, "ends before it starts"),
        ({"00001.txt": "1 0 0 9 9\n2 0 0 9 9"}, "classes 1 and 2"),
        ({"00000.txt": "1 0 0 9 9"}, "from 00001"),
        ({"00001.txt": "1 0 0 9 9\n1 0 0 9 9"}, "frame 1 has several boxes"),
        ({"00001.txt": "1 0 0 9 9", "00003.txt": "1 0 0 9 9"}, "frame 2 has no box"),
        ({}, "no frame labels"),
    ],
)
def test_mistakes_in_frame_labels(tmp_path, files, message):
    with pytest.raises(ActedgeError, match=message):
        ucf.read_single_tube(write_labels(tmp_path, files))


@pytest.mark.parametrize(
    "line", ["A/x", "A/x.avi", "A/x.avi 1", "A\\x.mp4", "labels/A/x/00009.txt", "A/x/1.png"]
)
def test_split_lines(tmp_path, line):
    (tmp_path / "list").write_text(f"{line}\nArchery/v_Archery_g01_c01.avi\n{line}\n")
    assert ucf.read_split(tmp_path / "list", {"A/x", "A/y"}) == ["A/x"]


def test_a_mistyped_split_line_is_named(tmp_path):
    (tmp_path / "list").write_text("A/x\nA/z\n")
    with pytest.raises(ActedgeError, match="line 2: 'A/z'"):
        ucf.read_split(tmp_path / "list", {"A/x", "A/y"})
