"""ONNX against PyTorch for every network, from a checkpoint in its published layout."""

import numpy as np
import pytest

from actedge.evaluate.parity.stages import raw_error
from actedge.export import load_recipe
from actedge.export.stages.table import load_stages
from actedge.runtime.bundle.selfcheck import output_error
from support.checkpoints import save_official
from support.networks import tiny_agcn, tiny_rtmpose
from support.recipes import write_recipe
from support.yowo import tiny_yowo, tiny_yowov2

CLIP = '[detector]\nweights = "net.pth"\nsize_hw = [64, 96]\nclip_frames = 8\n'
ANCHORS = "anchors = [[1, 1], [1, 2], [2, 1], [2, 2], [1, 3]]\n"
STREAMS = '[skeleton]\nweights = { joint = "net.pth", bone_motion = "net.pth" }\nframes = 18\n'
PAIRS = 'pair_labels = ["skeleton class 1"]\n'
CLIPS = (2, 8, 64, 96, 3)

CASES = {
    "yowo": (
        tiny_yowo,
        CLIP + ANCHORS + "multi_label = true\nexclusive_labels = 2",
        "detector",
        CLIPS,
    ),
    "yowov2-nano": (tiny_yowov2, CLIP, "detector", CLIPS),
    "yowov2-tiny": (lambda: tiny_yowov2(style="tiny"), CLIP, "detector", CLIPS),
    "yowov2-large": (lambda: tiny_yowov2(style="large"), CLIP, "detector", CLIPS),
    "rtmpose": (tiny_rtmpose, '[pose]\nweights = "net.pth"', "pose", (3, 64, 48, 3)),
    "agcn-mmaction2": (tiny_agcn, STREAMS, "skeleton", (3, 2, 1, 18, 17, 3)),
    "agcn-pair": (tiny_agcn, STREAMS + PAIRS, "pair", (3, 2, 2, 18, 17, 3)),
    "agcn-paper": (lambda: tiny_agcn("paper", "ntu25"), STREAMS, "skeleton", (3, 2, 1, 18, 25, 3)),
}


@pytest.mark.parametrize("target", [None, "cpu", "gpu"])
@pytest.mark.parametrize("case", CASES)
def test_onnx_gives_what_pytorch_gives(tmp_path, case, target):
    make, recipe, role, shape = CASES[case]
    save_official(make(), tmp_path / "net.pth")
    network = load_stages(load_recipe(write_recipe(tmp_path, recipe))).networks[role]
    random = np.random.default_rng(0)
    pixels = role in ("detector", "pose")
    samples = (
        random.integers(0, 256, shape, np.uint8)
        if pixels
        else random.normal(size=shape).astype("f")
    )
    model = network.graphs(target).model()
    model.max_batch = len(samples)
    expected, actual = network.reference(samples), model.evaluate(samples)
    assert (
        raw_error({k: v[:1] for k, v in expected.items()}, {k: v[1:2] for k, v in expected.items()})
        > 1e-3
    )
    assert list(actual) == list(expected)
    for name in expected:
        assert output_error(name, expected[name], actual[name]) < 1e-4
