"""The protocols on the real runtime, with graphs so simple that the right scores are known.

The detector finds the middle of any frame that is not black, and its labels are the frame's colour.
The pose graph puts every joint in the middle of the box. The skeleton graph says whether a
person is to the right in the frame, or low in it.
"""

import json

import msgspec
import numpy as np
import PIL.Image
import pytest
import scipy.io

from actedge.common.errors import ActedgeError
from actedge.common.files import sha256_of
from actedge.evaluate import protocols
from actedge.runtime.pipeline import Pipeline
from actedge.runtime.video import write_video
from support.tiny_graphs import make_graph

RATE_HZ = 10
BLACK, RED, DIM_RED, GREEN = (0, 0, 0), (255, 0, 0), (200, 0, 0), (0, 255, 0)
DETECTOR = """(uint8[1, 16, 16, 3] input)
    => (float[1, 1, 4] boxes, float[1, 1] scores, float[1, 1, 3] actions) {
    pixels = Cast<to = 1>(input)
    colour = ReduceMean<axes = [1, 2], keepdims = 0>(pixels)
    actions = Mul(colour, scale)
    scores = ReduceMax<axes = [2], keepdims = 0>(actions)
    boxes = Identity(middle)
}"""
POSE = "(uint8[1, 16, 16, 3] input) => (float[1, 17, 3] keypoints) { keypoints = Identity(joints) }"
SKELETON = """(float[1, 1, 1, 4, 17, 3] input) => (float[1, 2] scores) {
    place = ReduceMean<axes = [1, 2, 3, 4], keepdims = 0>(input)
    logits = MatMul(place, xy)
    scores = Softmax(logits)
}"""
GRAPHS = {
    "detector": (
        DETECTOR,
        {"scale": np.float32([[[1 / 255]]]), "middle": np.float32([[[0.25, 0.25, 0.75, 0.75]]])},
        np.zeros((1, 16, 16, 3), np.uint8),
    ),
    "pose": (POSE, {"joints": np.full((1, 17, 3), 0.5, "f")}, np.zeros((1, 16, 16, 3), np.uint8)),
    "skeleton": (SKELETON, {"xy": np.eye(3, 2, dtype="f")}, np.zeros((1, 1, 1, 4, 17, 3), "f")),
}


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    models = {}
    for role, (text, weights, sample) in GRAPHS.items():
        make_graph(folder / f"{role}.onnx", text, weights)
        np.savez(folder / f"{role}.npz", input=sample)
        graph, samples = (
            {"name": name, "sha256": sha256_of(folder / name)}
            for name in (f"{role}.onnx", f"{role}.npz")
        )
        network = {"file": graph, "precision": "fp32"}
        variant = {"dialect": "onnxruntime", "network": network, "tolerances": {}}
        models[role] = {
            "architecture": role,
            "variants": [variant],
            "reference": variant,
            "samples": samples,
        }
    form = {"convention": "mmaction2", "layout": "coco17", "streams": ["joint"]}
    manifest = {
        "format_version": 1,
        "name": "colours",
        "rate_hz": RATE_HZ,
        "detector": {"size_hw": [16, 16], "labels": ["red", "green", "blue"]},
        "pose": {"size_hw": [16, 16], "joints": 17},
        "skeleton": {"input": form, "labels": ["right", "low"], "frames": 4},
        "models": models,
        **{section: {} for section in ("tracking", "linking", "budget")},
    }
    (folder / "manifest.json").write_bytes(msgspec.json.encode(manifest))
    with Pipeline(folder, "onnxruntime") as opened:
        yield opened


def frames(colours):
    return [np.full((48, 64, 3), colour, np.uint8) for colour in colours]


def write_frames(root, name, colours, labelled):
    """A video and its labels in the layout of UCF101-24 and J-HMDB."""
    for kind in ("rgb-images", "labels"):
        (root / kind / name).mkdir(parents=True)
    for number, image in enumerate(frames(colours), 1):
        PIL.Image.fromarray(image).save(root / f"rgb-images/{name}/{number:05}.png")
    for number in labelled:
        (root / f"labels/{name}/{number:05}.txt").write_text("1 16 12 48 36\n")


def test_ucf24_from_final_annots(pipeline, tmp_path):
    # The action fills a quarter of the video, which is a fifth of the annotated size.
    write_video(
        tmp_path / "v_red_g07_c01.mp4", frames([GREEN] * 10 + [RED] * 8 + [GREEN] * 14), RATE_HZ
    )
    tubes = {"sf": 11, "ef": 18, "class": 1, "boxes": np.uint8([[80, 60, 160, 120]] * 8)}
    annot = [(f"red/v_red_g{group:02}_c01", tubes) for group in (7, 8)]
    path = tmp_path / "finalAnnots.mat"
    scipy.io.savemat(path, {"annot": np.array(annot, [("name", "O"), ("tubes", "O")])})

    scores = protocols.evaluate_ucf24(pipeline, tmp_path, path)
    assert (scores.videos, scores.frames) == (1, 8)
    assert scores.frame_map.by_label == scores.video_map[0.75].by_label == {"red": 1}
    untrimmed = protocols.evaluate_ucf24(pipeline, tmp_path, path, published_linker=True)
    assert (untrimmed.video_map[0.2].mean, untrimmed.video_map[0.3].mean) == (1, 0)

    (tmp_path / "split.txt").write_text("red/v_red_g08_c01.avi\r\n")
    with pytest.raises(ActedgeError, match="lacks red/v_red_g08_c01"):
        protocols.evaluate_ucf24(pipeline, tmp_path, path, split=tmp_path / "split.txt")


def test_ucf24_from_frame_labels_ignores_frames_without_truth(pipeline, tmp_path):
    write_frames(tmp_path, "red/a", [RED] * 4 + [DIM_RED] * 3 + [BLACK], range(5, 9))
    scores = protocols.evaluate_ucf24(pipeline, tmp_path, tmp_path / "labels")
    assert (scores.frames, scores.frame_map.mean, scores.video_map) == (4, 0.75, {})


def test_jhmdb(pipeline, tmp_path):
    write_frames(tmp_path, "red/a", [DIM_RED] * 8, range(1, 9))
    write_frames(tmp_path, "green/looks_red", [RED] * 8, range(1, 9))
    scores = protocols.evaluate_jhmdb(pipeline, tmp_path, tmp_path)
    assert scores.frame_map.by_label == scores.video_map[0.5].by_label == {"red": 0.5, "green": 0}
    write_frames(tmp_path, "catch/c", [RED], [1])
    with pytest.raises(ActedgeError, match="lacks: 'catch'"):
        protocols.evaluate_jhmdb(pipeline, tmp_path, tmp_path)


def test_ava(pipeline, tmp_path):
    # One second of each colour, centred on the seconds 900 to 905 of the film.
    colours = [BLACK, BLACK, DIM_RED, RED, GREEN, RED]
    write_video(tmp_path / "-film.mp4", frames(np.repeat(colours, RATE_HZ, axis=0)[5:]), RATE_HZ)
    rows = [f"-film,{s},.25,.25,.75,.75,{label},0" for s, label in [(902, 1), (904, 2), (904, 3)]]
    (tmp_path / "val.csv").write_text("\n".join([*rows, "-film,903", "-film,905"]))
    (tmp_path / "excluded.csv").write_text("-film,0905\n")
    (tmp_path / "map.pbtxt").write_text('item { name: "red" id: 1 } item { name: "green" id: 2 }')
    given = pipeline, tmp_path, tmp_path / "val.csv"
    options = {"label_map": tmp_path / "map.pbtxt", "exclusions": tmp_path / "excluded.csv"}
    scores = protocols.evaluate_ava(*given, **options)
    assert (scores.key_frames, scores.frame_map.by_label) == (3, {"red": 0.5, "green": 1})
    assert protocols.evaluate_ava(*given, **options, every_s=4).frame_map.by_label == {"green": 1}
    assert scores.frame_map_top50 == scores.frame_map


def test_ava_with_its_own_ids_on_a_folder_of_frames(pipeline, tmp_path):
    (tmp_path / "film").mkdir()
    for index, image in enumerate(frames([BLACK] * 15 + [RED] * 30 + [GREEN] * 30)):
        PIL.Image.fromarray(image).save(tmp_path / "film" / f"{index}.png")
    (tmp_path / "val.csv").write_text("film,901,.25,.25,.75,.75,40\nfilm,902,.25,.25,.75,.75,7")
    label_map = tmp_path / "map.pbtxt"
    label_map.write_text('item { name: "green" id: 7 } item { name: "red" id: 40 }')
    scores = protocols.evaluate_ava(pipeline, tmp_path, tmp_path / "val.csv", label_map=label_map)
    assert scores.frame_map.by_label == {"red": 1, "green": 1}


def test_coco(pipeline, tmp_path):
    images = [{"id": n, "file_name": f"{n}.png", "width": 64, "height": 48} for n in range(3)]
    for image in images[:2]:
        PIL.Image.fromarray(frames([RED])[0]).save(tmp_path / image["file_name"])
    people = [
        {"id": n, "image_id": n, "bbox": [10, 4, 20, 40], "area": 100, "keypoints": joint * 17}
        for n, joint in enumerate([[20, 24, 2], [10, 4, 2], [0, 0, 0]])
    ]
    path = tmp_path / "person_keypoints.json"
    path.write_text(json.dumps({"images": images, "annotations": people}))
    scores = protocols.evaluate_coco(pipeline, tmp_path, path)
    assert (scores.images, scores.people, scores.pck) == (2, 2, 0.5)
    assert scores.mean_oks == pytest.approx(0.5)
    assert scores.ap == pytest.approx(51 / 101)  # COCO samples recall at 101 points.

    PIL.Image.new("RGB", (32, 24)).save(tmp_path / "1.png")
    with pytest.raises(ActedgeError, match="32x24, but it was annotated at 64x48"):
        protocols.evaluate_coco(pipeline, tmp_path, path)


def test_coco_without_areas_takes_a_share_of_the_box(pipeline, tmp_path):
    PIL.Image.fromarray(frames([RED])[0]).save(tmp_path / "0.png")

    def scores(**area):
        person = {"image_id": 0, "bbox": [10, 4, 20, 40], "keypoints": [21, 25, 2] * 17, **area}
        images, path = [{"id": 0, "file_name": "0.png"}], tmp_path / "people.json"
        path.write_text(json.dumps({"images": images, "annotations": [person, {"image_id": 0}]}))
        return protocols.evaluate_coco(pipeline, tmp_path, path)

    assert scores() == scores(area=0) == scores(area=0.53 * 20 * 40) != scores(area=20 * 40)


def test_skeletons(pipeline, tmp_path):
    joints = {"a": (90, 10, 1), "b": (10, 90, 1), "c": (90, 10, 1), "nobody": (0, 0, 0)}
    for name, joint in joints.items():
        np.savez(tmp_path / name, keypoints=np.full((6, 17, 3), joint), fps=30, image_hw=(99, 99))
    path = tmp_path / "labels.csv"
    path.write_text("file,label\na.npz,right\nb.npz,Low\nc.npz,low\nnobody.npz,low\n")
    scores = protocols.evaluate_skeletons(pipeline, tmp_path, path)
    assert scores == protocols.ClipScores(4, 0.5, {"low": 1 / 3, "right": 1})

    np.savez(tmp_path / "ntu", keypoints=np.ones((6, 25, 3)), fps=30)
    for row, message in [
        ("a.npz,left", "'left' is none"),
        ("d.npz,low", "does not exist"),
        ("a.mp4,low", "not a keypoint file"),
        ("ntu.npz,low", "25"),
    ]:
        path.write_text(f"file,label\n{row}\n")
        with pytest.raises(ActedgeError, match=message):
            protocols.evaluate_skeletons(pipeline, tmp_path, path)
