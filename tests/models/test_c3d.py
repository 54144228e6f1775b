import json

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from actedge.common.errors import CheckpointError
from actedge.export.rewrites.c3d import rewrite_c3d
from actedge.models.c3d import LAYERS, C3d, C3dConfig, flat_keys
from actedge.models.deconvolution import activate, deconvolve
from actedge.models.loading import load_network
from support.c3d import tiny_c3d
from support.checkpoints import openmmlab_container, save_container
from support.networks import key_table
from support.synthetic import fill_weights, uniform

VARIANTS = {
    "c3d_sports1m_flat": (487, "flat"),
    "c3d_ucf101_flat": (101, "flat"),
    "c3d_pretrained_sequential": (0, "sequential"),
    "c3d_sports1m_mmaction_backbone": (0, "mmaction2"),
    "c3d_ucf101_mmaction": (101, "mmaction2"),
}


def published(test_data, variant, device="cpu"):
    table = key_table(test_data / f"reference/c3d/keys/{variant}.tsv")
    return {key: torch.empty(json.loads(shape), device=device) for key, (shape, _) in table.items()}


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_published_table_is_the_network_layer_for_layer(test_data, variant):
    tensors = published(test_data, variant, "meta")
    config = C3dConfig.from_tensors(tensors)
    assert (config, config.layout) == (C3dConfig(VARIANTS[variant][0]), VARIANTS[variant][1])
    with torch.device("meta"):
        ours = C3d(config).state_dict()
    assert [(k, t.shape) for k, t in flat_keys(tensors).items()] == [
        (k, t.shape) for k, t in ours.items()
    ]


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_layout_loads_from_a_file(test_data, variant, tmp_path):
    network = tiny_c3d(classes=min(VARIANTS[variant][0], 3))
    keys = published(test_data, variant, "meta")
    tensors = dict(zip(keys, network.state_dict().values(), strict=True))
    contents = openmmlab_container(tensors) if "ucf101" in variant else tensors
    loaded = load_network(save_container(contents, tmp_path / "c3d.pth", legacy=True))
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.pop("conv4a.bias"), "lacks the C3D tensor conv4a.bias"),
        (lambda t: t.update({"bn1.weight": torch.ones(8)}), "C3D does not: bn1.weight"),
        (lambda t: t.update({"conv1a.weight": torch.ones(8)}), "two of them are conv1.weight"),
    ],
)
def test_a_tensor_too_many_or_too_few_is_named(change, message, tmp_path):
    tensors = tiny_c3d().state_dict()
    change(tensors)
    with pytest.raises(CheckpointError, match=message):
        load_network(save_container(tensors, tmp_path / "c3d.pth"))


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["c3d_sports1m_flat", "c3d_ucf101_flat", "c3d_ucf101_mmaction"])
@torch.inference_mode()
def test_golden_outputs(test_data, variant):
    golden = np.load(test_data / f"reference/c3d/golden/{variant}.npz")
    tensors, holder = published(test_data, variant), nn.Module()
    holder.state_dict = lambda: tensors
    fill_weights(holder, float(golden["g1"]), float(golden["g2"]))
    with torch.device("meta"):
        network = C3d(C3dConfig.from_tensors(tensors)).eval()
    network.load_state_dict(flat_keys(tensors), assign=True)
    found = {}
    for stage, name in enumerate(("conv2", "conv3a", "conv4a", "conv5a"), 1):
        getattr(network, name).register_forward_pre_hook(
            lambda _, inputs, key=f"pool{stage}_mean": found.update(
                {key: inputs[0].mean((2, 3, 4))}
            )
        )
    x = uniform(tuple(golden["input_shape"]))
    found |= dict(zip(("pool5", "fc6", "fc7", "logits"), network(x), strict=True))
    if "logits_ceil" in golden:
        network.pool5 = "caffe"
        found["pool5_ceil"], _, _, found["logits_ceil"] = network(x)
        np.testing.assert_allclose(
            rewrite_c3d(network, "cpu")(x)[3], golden["logits_ceil"], 0, 1e-4
        )
    assert found.keys() == set(golden) - {"g1", "g2", "input_shape"}
    for name, values in found.items():
        np.testing.assert_allclose(values.ravel(), golden[name].ravel(), 0, 1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("pool5", "form"), [("padded", {"padding": (0, 1, 1)}), ("caffe", {"ceil_mode": True})]
)
def test_pool5_is_the_ports_or_caffes(pool5, form):
    x = uniform((1, 2, 2, 7, 7))
    pooled = functional.max_pool3d(tiny_c3d(pool5=pool5).evened(x), 2)
    assert torch.equal(pooled, functional.max_pool3d(x, 2, **form))


@pytest.mark.parametrize("layer", ["conv1", "conv3a", "conv4b", "conv5b"])
def test_deconvolution_is_backpropagation_with_the_signal_rectified(layer):
    class Rectify(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.relu())
        backward = staticmethod(lambda _, signal: signal.relu())

    network, clip = tiny_c3d(), (uniform((1, 3, 16, 32, 32)) - 0.5).requires_grad_()
    x = clip
    for name, (_, pool) in LAYERS.items():
        x = Rectify.apply(getattr(network, name)(x))
        if name == layer:
            break
        x = functional.max_pool3d(x, pool) if pool else x
    channel = int(x.amax((0, 2, 3, 4)).argmax())
    (expected,) = torch.autograd.grad(x[0, channel].max() ** 2 / 2, clip)
    projection = deconvolve(network, activate(network, clip.detach(), layer), layer, channel)
    assert expected.any()
    torch.testing.assert_close(projection, expected, rtol=1e-4, atol=1e-5)
