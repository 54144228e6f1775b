"""Decoding, as exported to ONNX, against the published code's own results."""

import numpy as np
import pytest
import torch

from actedge.calib.graph import run
from actedge.export.stages.detector_heads import YowoHead, YowoV2Head
from actedge.export.stages.pose_heads import QuarterPixelHead, SimccHead, UnbiasedHead
from actedge.export.stages.skeleton import StreamFusionHead
from actedge.export.tracing import trace
from actedge.runtime.people.detection import suppress_overlaps
from support.yowo import golden_case

SIZE = (224, 224)


def decode(head, *arrays):
    feeds = {f"given{i}": np.asarray(array, np.float32) for i, array in enumerate(arrays)}
    graph = trace(head, {name: torch.from_numpy(a) for name, a in feeds.items()}, head.names)
    return {name: output[0] for name, output in run(graph, feeds).items()}


def best_of_each_level(scores, count):
    """Flat indices into [cells, columns] scores, as YOWOv2 picks its candidates."""
    width = scores.shape[1]
    levels = np.split(np.arange(scores.size), [28 * 28 * width, (28 * 28 + 14 * 14) * width])
    return np.concatenate(
        [at[np.argsort(-scores.flat[at], kind="stable")[:count]] for at in levels]
    )


@pytest.mark.parametrize("data", ["ucf24", "jhmdb21", "ava"])
def test_yowo(test_data, data):
    golden = golden_case(test_data, f"v1_resnext101_{data}")
    classes = int(golden["num_classes"])
    anchors = golden["anchors"].reshape(5, 2).tolist()
    out = decode(
        YowoHead(SIZE, anchors, classes, 14 if data == "ava" else classes), golden["full_out"]
    )
    scores = out["scores"]
    cells = np.flatnonzero(
        (scores if data == "ava" else out["actions"].max(1)) > golden["conf_thresh"]
    )
    cells = cells[
        suppress_overlaps(out["boxes"][cells], scores[cells], float(golden["nms_thresh"]))
    ]
    boxes, p = out["boxes"][cells], out["actions"][cells] / scores[cells, None]
    labels = p if data == "ava" else np.stack([p.max(1), p.argmax(1)], axis=1)
    found = np.c_[
        (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2], scores[cells], labels
    ]
    np.testing.assert_allclose(found, golden["full_det"], rtol=1e-3, atol=1e-5)


def test_yowov2_multi_label(test_data):
    golden = golden_case(test_data, "v2_nano_ava")
    out = decode(YowoV2Head(SIZE, (8, 16, 32), multi_label=True), golden["full_out"])
    scores = out["scores"]
    cells = best_of_each_level(scores[:, None], int(golden["topk"]))
    cells = cells[scores[cells] > golden["conf_thresh"]]
    cells = cells[
        suppress_overlaps(out["boxes"][cells], scores[cells], float(golden["nms_thresh"]))
    ]
    p = out["actions"][cells] ** 2 / scores[cells, None]
    found = np.c_[out["boxes"][cells].clip(0, 1), scores[cells], p]
    np.testing.assert_allclose(found, golden["full_det"], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("size", ["nano", "tiny", "medium", "large"])
def test_yowov2_single_label(test_data, size):
    golden = golden_case(test_data, f"v2_{size}_ucf24")
    out = decode(YowoV2Head(SIZE, (8, 16, 32), multi_label=False), golden["full_out"])
    np.testing.assert_array_equal(out["scores"], out["actions"].max(axis=1))
    picks = best_of_each_level(out["actions"], int(golden["topk"]))
    picks = picks[out["actions"].flat[picks] > golden["conf_thresh"]]
    (cells, labels), scores = np.divmod(picks, 24), out["actions"].flat[picks]
    kept = np.zeros(len(picks), bool)
    for rows in (np.flatnonzero(labels == label) for label in range(24)):
        kept[
            rows[
                suppress_overlaps(
                    out["boxes"][cells[rows]], scores[rows], float(golden["nms_thresh"])
                )
            ]
        ] = True
    found = np.c_[out["boxes"][cells].clip(0, 1), scores, labels][kept]
    np.testing.assert_allclose(found, golden["full_det"], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "head"),
    [("simcc", SimccHead()), ("quarter", QuarterPixelHead()), ("udp", UnbiasedHead())],
)
def test_pose(test_data, kind, head):
    golden = np.load(test_data / "reference/pose/golden/decode.npz")
    centres, sizes = golden["center"].reshape(-1, 2), golden["size"].reshape(-1, 2)
    expected_xy = golden[f"{kind}_image_xy"].reshape(-1, 17, 2)
    for row, expected in enumerate(expected_xy):
        if kind == "simcc":
            keypoints = decode(head, golden["simcc_x"][row][None], golden["simcc_y"][row][None])[
                "keypoints"
            ]
        else:
            keypoints = decode(head, golden["heatmaps"][None])["keypoints"]
        in_image = (keypoints[:, :2] - 0.5) * sizes[row] + centres[row]
        np.testing.assert_allclose(in_image, expected, atol=1e-3)
        np.testing.assert_allclose(
            keypoints[:, 2], golden[f"{kind}_score"].reshape(-1, 17)[row], atol=1e-6
        )


def test_streams_are_fused_as_each_code_base_does():
    logits = torch.randn(1, 4, 5, generator=torch.manual_seed(0))
    streams = ["joint", "bone", "joint_motion", "bone_motion"]
    p = logits[0].softmax(-1).numpy()
    weighted = decode(StreamFusionHead(streams, add_logits=False), logits)["scores"]
    np.testing.assert_allclose(weighted, (2 * p[0] + 2 * p[1] + p[2] + p[3]) / 6, atol=1e-6)
    summed = decode(StreamFusionHead(streams[:2], add_logits=True), logits[:, :2])["scores"]
    np.testing.assert_allclose(summed, (logits[0, 0] + logits[0, 1]).softmax(-1), atol=1e-6)
