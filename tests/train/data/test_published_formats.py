import json
import os
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

from actedge.common.errors import ActedgeError
from actedge.evaluate.datasets.pickles import read_pickle
from actedge.train.data import read_material


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def ucf(tmp_path):
    for name in ("Dive/v_Dive_g01_c01", "Dive/v_Dive_g08_c01", "Bike/v_Bike_g09_c01"):
        (tmp_path / "rgb-images" / name).mkdir(parents=True)
        for frame in (1, 2, 3):
            Image.new("RGB", (32, 24)).save(tmp_path / "rgb-images" / name / f"{frame:05}.jpg")
        write(tmp_path / "labels" / name / "00002.txt", "1 1 2 9 20\n1 20 2 30 20\n")
        write(tmp_path / "labels" / name / "00003.txt", "1 21 2 31 20\n")
    return tmp_path


def test_ucf_never_trains_on_its_test_videos(ucf):
    def names(path):
        return [video.path.name[2:10] for video in read_material([path]).videos]

    assert names(ucf) == ["Bike_g09", "Dive_g08"]
    assert names(write(ucf / "testlist.txt", "Bike/v_Bike_g09_c01")) == ["Bike_g09"]
    assert names(ucf) == ["Dive_g01", "Dive_g08"]
    write(ucf / "trainlist.txt", "labels/Dive/v_Dive_g08_c01/00002.txt\r\n")
    assert names(ucf) == ["Dive_g08"]


def test_ucf_keyframes(ucf):
    dataset = read_material([ucf])
    first, second = dataset.videos[1].keyframes
    assert (dataset.labels, dataset.videos[1].fps) == (["Bike", "Dive"], 25)
    assert (first.time_s, second.time_s) == (0.04, 0.08)
    assert first.boxes_xyxy.tolist() == [[1, 2, 9, 20], [20, 2, 30, 20]]
    assert first.actions.tolist() == [[False, True]] * 2
    assert second.tracks.tolist() == [first.tracks[1]]
    write(ucf / "labels/Bike/v_Bike_g09_c01/00004.txt", "1 1 2 9 20")
    write(ucf / "labels/Dive/v_Dive_g08_c01/00001.txt", "1 1 2 9")
    with pytest.raises(ActedgeError, match=r"(?s)labels frame 4.*00001.txt, line 1"):
        read_material([ucf])


@pytest.fixture
def ava(tmp_path, blank_video):
    blank_video(tmp_path / "videos/film.mp4")
    write(tmp_path / "annotations/map.pbtxt", 'item {name: "sit" id: 3} item {name: "talk" id: 7}')
    write(tmp_path / "annotations/ava_train_excluded_timestamps.csv", "film,0904")
    write(tmp_path / "annotations/ava_val.csv", "other,902")
    return tmp_path / "annotations/ava_train.csv"


@pytest.mark.parametrize("marks", [",.", ";,"])
def test_ava_joins_a_persons_rows(ava, marks):
    rows = "film,0902,0,0,0.5,1,3,0\nfilm,0902,0.5,0,1,0.5,7,1\nfilm,0902,0,0,0.5,1,7,0\n"
    write(ava, (rows + "film,0901\nfilm,0904,0,0,1,1,3,0").translate(str.maketrans(",.", marks)))
    dataset = read_material([ava.parent.parent])
    nobody, two = dataset.videos[0].keyframes
    assert dataset.labels == ["sit", "talk"]
    assert (nobody.time_s, nobody.actions.shape, two.time_s) == (1, (0, 2), 2)
    assert two.boxes_xyxy.tolist() == [[0, 0, 32, 48], [32, 0, 64, 24]]
    assert two.actions.tolist() == [[True, True], [False, True]]


def test_ava_mistakes(ava):
    write(ava, "film,1,0,0,1,1,4\nfilm,1,0,0,99,99,3\nlost,1\nfilm,30\n")
    pattern = r"(?s)line 1: .*no class 4.*line 2: .*line 4: .*no second 30.*line 3: .*video lost"
    with pytest.raises(ActedgeError, match=pattern):
        read_material([ava])


def test_coco_photographs(test_data):
    dataset = read_material([test_data / "data/images"])
    keyframes = [video.keyframes[0] for video in dataset.videos]
    assert (len(keyframes), dataset.labels, dataset.clips) == (4, [], [])
    assert sum(each.keypoints[..., 2].any(axis=1).sum() for each in keyframes) == 12


def test_coco_with_other_joints(tmp_path):
    (tmp_path / "train2017").mkdir()
    Image.new("RGB", (32, 24)).save(tmp_path / "train2017/a.jpg")
    person = {"image_id": 1, "bbox": [1, 2, 3, 4], "area": 5, "keypoints": [1, 2, 2, 0, 0, 0]}
    image = {"id": 1, "file_name": "a.jpg", "width": 32, "height": 24}
    coco = {"images": [image, image | {"id": 2}], "annotations": [person, person | {"iscrowd": 1}]}
    path = write(tmp_path / "annotations/person_keypoints_train2017.json", json.dumps(coco))
    dataset = read_material([tmp_path])
    (keyframe,) = dataset.videos[0].keyframes
    assert keyframe.boxes_xyxy.tolist() == [[1, 2, 4, 6]]
    assert keyframe.keypoints.tolist() == [[[1, 2, 1], [0, 0, 0]]]
    assert not keyframe.actions_known.any() and "1 images" in dataset.skipped[0]
    image["width"] = 64
    with pytest.raises(ActedgeError, match="annotated at 64x24"):
        read_material([write(path, json.dumps(coco))])


def pyskl(path, splits, **changes):
    entries = [
        {
            "frame_dir": name,
            "label": np.int64(label),
            "img_shape": (24, 32),
            "keypoint": np.full((1, 5, 17, 2), label + 1, np.float16),
            "keypoint_score": np.full((1, 5, 17), 0.5, np.float16),
            **changes,
        }
        for label, name in enumerate("abc")
    ]
    path.write_bytes(pickle.dumps({"split": splits, "annotations": entries}))
    return path


def test_pyskl_splits_and_names(tmp_path):
    path = pyskl(tmp_path / "set.pkl", {"train": ["a", "c"], "test": [np.str_("b")]})
    dataset = read_material([path])
    assert [(clip.origin, clip.label) for clip in dataset.clips] == [("a", 0), ("c", 2)]
    assert dataset.clips[1].keypoints[0, 4, 16].tolist() == [3, 3, 0.5]
    write(tmp_path / "set.txt", "\ufeffx\r\ny\r\nz\r\n")
    tested = read_material([f"{path}#test"])
    assert (tested.labels, [clip.label for clip in tested.clips]) == (["x", "y", "z"], [1])
    with pytest.raises(ActedgeError, match=r"Name one, as in .*set.pkl#train1"):
        read_material([pyskl(path, {"train1": ["a"], "train2": ["b"]})])
    with pytest.raises(ActedgeError, match=r"(?s)3 mistakes.*annotations\[1\] \(b\): `keypoint`"):
        read_material([pyskl(path, {}, keypoint=np.zeros(3))])


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickle_runs_nothing(tmp_path):
    with pytest.raises(ActedgeError, match="mkdir, and code is never run"):
        read_material([pyskl(tmp_path / "a.pkl", {}, label=MakesAFolder(tmp_path / "made"))])
    assert not (tmp_path / "made").exists()
    with pytest.raises(ActedgeError, match="not of numbers"):
        read_material([pyskl(tmp_path / "a.pkl", {}, keypoint=np.array([{}]))])


@given(
    arrays.arrays(
        arrays.floating_dtypes() | arrays.integer_dtypes(), arrays.array_shapes(min_side=0)
    ),
    st.integers(2, 5),
    st.booleans(),
)
def test_arrays_survive_every_protocol(tmp_path_factory, array, protocol, transposed):
    array = array.T if transposed else array
    path = tmp_path_factory.getbasetemp() / "array.pkl"
    path.write_bytes(pickle.dumps(array, protocol))
    np.testing.assert_array_equal(np.asarray(read_pickle(path)), array)
