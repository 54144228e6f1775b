"""Both detectors against the key tables and outputs of the authors' implementations."""

import numpy as np
import pytest
import torch

from actedge.models.clip_backbones import CLIP_BACKBONES
from actedge.models.yowo import Yowo
from support.synthetic import relative_error, uniform
from support.yowo import blank_network, golden_case, golden_network

CLASSES = {"ucf24": 24, "jhmdb21": 21, "ava": 80}
SMALL = ["v2_nano_ucf24", "v2_nano_ava", "v2_tiny_ucf24"]
LARGE = [
    "v2_medium_ucf24",
    "v2_large_ucf24",
    *(f"v1_{backbone}_ucf24" for backbone in CLIP_BACKBONES),
    "v1_resnext101_jhmdb21",
    "v1_resnext101_ava",
]


def key_table(test_data, variant):
    rows = (test_data / "reference/yowo/keys" / f"{variant}.tsv").read_text().splitlines()[1:]
    return [
        (key, tuple(int(n) for n in shape.split("x") if n.isdigit()), dtype)
        for key, shape, dtype in (row.split("\t") for row in rows)
    ]


def shapes_only(table):
    return {key: torch.empty(shape, device="meta") for key, shape, _ in table}


@pytest.mark.parametrize("variant", SMALL + LARGE)
def test_tensors_match_the_key_table_and_give_back_the_config(test_data, variant):
    with torch.device("meta"):
        network = blank_network(variant, CLASSES[variant.split("_")[-1]])
    table = key_table(test_data, variant)
    assert table == [
        (key, tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))
        for key, tensor in network.state_dict().items()
    ]
    assert network.config.from_tensors(shapes_only(table)) == network.config


def flattened(features):
    if isinstance(features, torch.Tensor):
        return features.flatten()
    return torch.cat([flattened(part) for part in features])


def fusion_output(network):
    random = np.random.RandomState(1)

    def draw(*shape):
        return torch.from_numpy(random.uniform(0, 1, (1, *shape)).astype(np.float32))

    if isinstance(network, Yowo):
        clip_features = draw(network.backbone_3d.width, 2, 3)
        return network.fuse(draw(425, 2, 3), clip_features)
    clip_features = draw(network.backbone_3d.backbone.width, 2, 3)
    width = network.config.feature_width
    cls, reg = ([draw(width, 2 * n, 3 * n) for n in (4, 2, 1)] for _ in range(2))
    return network.fuse(cls, reg, clip_features)


@pytest.mark.parametrize(
    "variant", SMALL + [pytest.param(variant, marks=pytest.mark.slow) for variant in LARGE]
)
@torch.no_grad()
def test_outputs_match_every_golden_case(test_data, variant):
    golden, network = golden_case(test_data, variant), golden_network(test_data, variant)
    seen = {}
    network.backbone_2d.register_forward_hook(lambda _, __, out: seen.update(feat2d=out))
    network.backbone_3d.register_forward_hook(lambda _, __, out: seen.update(feat3d=out))
    cases = [key.removesuffix("_input_shape") for key in golden if key.endswith("_input_shape")]
    assert "full" in cases
    for case in cases:
        output = network(uniform(golden[f"{case}_input_shape"]) * float(golden["input_scale"]))
        tolerance = 1e-3 if variant == "v2_large_ucf24" else 1e-4
        assert relative_error(output, golden[f"{case}_out"]) <= tolerance, case
        for branch in ("feat2d", "feat3d"):
            sampled = flattened(seen[branch])[:: int(golden[f"{case}_{branch}_step"])]
            assert relative_error(sampled, golden[f"{case}_{branch}"]) <= 1e-4, (case, branch)
    if variant.endswith("ucf24"):
        assert relative_error(fusion_output(network), golden["fusion_out"]) <= 1e-4
