"""Stages made from the user's own ONNX files."""

import json

import numpy as np
import onnx
import pytest
import torch

from actedge.export import export_bundle
from actedge.export.tracing import trace_raw
from actedge.runtime import ActedgeError, Bundle, Pipeline
from support.networks import tiny_rtmpose
from support.recipes import write_recipe
from support.rtx import build_with_rtx


@pytest.fixture(scope="module")
def trained(test_data, tmp_path_factory):
    folder, models = tmp_path_factory.mktemp("trained"), test_data / "data/models"
    recipe = f"""
        rate_hz = 10
        [detector]
        weights = '{models / "yolox_nano.onnx"}'
        convention = "yolox"
        nms_iou = 0.45
        [pose]
        weights = '{models / "movenet_lightning.onnx"}'
        convention = "yx"
    """
    return export_bundle(write_recipe(folder, recipe), folder / "bundle").bundle


@pytest.mark.slow
def test_yolox_and_movenet_give_their_expected_outputs(test_data, trained):
    expected = json.loads((test_data / "data/models/expected.json").read_text())
    with Pipeline(trained, "onnxruntime") as pipeline:
        (result,) = pipeline.run(test_data / "data/images/000000000785.jpg")
    np.testing.assert_allclose(
        result.people.boxes_xyxy, [expected["yolox_nano_xyxy_score"][:4]], atol=0.05
    )
    np.testing.assert_allclose(
        result.people.scores, expected["yolox_nano_xyxy_score"][4], atol=0.002
    )
    joints = np.array(expected["movenet_on_yolox_box_x_y_score"])
    np.testing.assert_allclose(result.people.keypoints[0, :, :2], joints[:, :2], atol=0.5)
    np.testing.assert_allclose(result.people.keypoints[0, :, 2], joints[:, 2], atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rot90.mp4", "427x241.webm", "hevc_10bit.mp4", "vfr.mp4"])
def test_awkward_copies_of_a_clip_show_the_same_people(test_data, trained, name):
    def last_people(path):
        *_, last = pipeline.run(test_data / "data/videos" / path)
        boxes = last.people.boxes_xyxy / np.tile(last.size_hw[::-1], 2)
        return boxes[np.argsort(boxes[:, 0])]

    with Pipeline(trained, "onnxruntime") as pipeline:
        expected = last_people("demo/corridor.mp4")
        assert len(expected) == 2
        np.testing.assert_allclose(last_people(f"awkward/made_people_{name}"), expected, atol=0.05)


@pytest.mark.slow
@pytest.mark.rtx
def test_tensorrt_builds_yolox_and_movenet(trained):
    bundle = Bundle(trained)
    for model in bundle.manifest.models.values():
        (variant,) = (v for v in model.variants if v.dialect == "tensorrt")
        assert build_with_rtx(bundle.graph(variant.network))


class Spots(torch.nn.Module):
    """Three "joints": where each colour channel is brightest. Takes channels-last integers."""

    def forward(self, image):
        return torch.nn.functional.avg_pool2d(image.float().permute(0, 3, 1, 2), 4) / 255


@pytest.mark.parametrize("convention", ["heatmap", "heatmap_udp"])
def test_a_heatmap_network_finds_its_peaks_in_the_image(tmp_path, convention):
    example = {"image": torch.zeros(1, 128, 96, 3, dtype=torch.uint8)}
    onnx.save(trace_raw(Spots(), example, ["maps"]), tmp_path / "spots.onnx")
    recipe = f'[pose]\nweights = "spots.onnx"\nconvention = "{convention}"\ninput = {{}}'
    bundle = export_bundle(
        write_recipe(tmp_path, recipe), tmp_path / "bundle", precision="fp32"
    ).bundle
    spots = np.array([[130, 70], [160, 120], [145, 150]])
    y, x = np.mgrid[:240, :320]
    image = np.stack(
        [255 * np.exp(-((x - a) ** 2 + (y - b) ** 2) / 200) for a, b in spots], axis=-1
    )
    with Pipeline(bundle, "onnxruntime") as pipeline:
        keypoints = pipeline.estimate_pose(image.astype(np.uint8), [[110, 60, 190, 170]] * 2)
    np.testing.assert_allclose(keypoints[..., :2], [spots] * 2, atol=3)


def test_a_simcc_file_equals_its_checkpoint_and_a_wrong_convention_is_refused(tmp_path):
    network = tiny_rtmpose()
    torch.save(network.state_dict(), tmp_path / "net.pth")
    axes = {name: {0: "batch"} for name in ("input", "simcc_x", "simcc_y")}
    graph = trace_raw(network, {"input": torch.zeros(1, 3, 64, 48)}, ["simcc_x", "simcc_y"], axes)
    onnx.save(graph, tmp_path / "net.onnx")
    image = np.random.default_rng(0).integers(0, 256, (90, 90, 3), np.uint8)

    def keypoints(keys):
        recipe = write_recipe(tmp_path, f"[pose]\n{keys}")
        with Pipeline(
            export_bundle(recipe, tmp_path / "bundle", precision="fp32").bundle, "onnxruntime"
        ) as pipeline:
            return pipeline.estimate_pose(image, [[5, 5, 50, 80], [20, 0, 90, 60]])

    from_onnx = keypoints('weights = "net.onnx"\nconvention = "simcc"')
    np.testing.assert_allclose(from_onnx, keypoints('weights = "net.pth"'), atol=1e-3)
    with pytest.raises(ActedgeError, match=r'gives \[1, 17, 96\].*"heatmap" convention needs'):
        keypoints('weights = "net.onnx"\nconvention = "heatmap"')
    with pytest.raises(ActedgeError, match=r"set pose\.convention"):
        keypoints('weights = "net.onnx"')
    (tmp_path / "net.onnx").write_text("<html>Not found</html>")
    with pytest.raises(ActedgeError, match="not a valid ONNX file"):
        keypoints('weights = "net.onnx"\nconvention = "simcc"')
