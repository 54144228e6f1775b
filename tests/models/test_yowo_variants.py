"""YOWO's other backbones and its ablations, on narrow networks."""

import pytest
import safetensors.torch
import torch

from actedge.common.errors import CheckpointError
from actedge.models.loading import load_network
from actedge.models.yowo_variants import varied_config, vary
from support.checkpoints import save_official
from support.synthetic import relative_error, uniform
from support.yowo import NARROW_CLIP_BACKBONES, tiny_yowo

CLIPS = uniform((2, 3, 8, 32, 64))
ABLATIONS = [("2d", True), ("3d", True), (None, False), ("3d", False)]


def ablated(network, branches, attention):
    variation = vary(network, varied_config(network.config, branches, attention))
    assert variation.untrained == ()
    return variation.network


@pytest.mark.parametrize("backbone", NARROW_CLIP_BACKBONES)
def test_a_backbone_is_recognised_and_a_missing_tensor_of_it_named(backbone, tmp_path):
    network, path = tiny_yowo(backbone=backbone), tmp_path / "weights"
    assert load_network(save_official(network, path)).config == network.config
    tensors = network.state_dict()
    first = next(key for key in tensors if key.startswith("backbone_3d."))
    del tensors[first]
    safetensors.torch.save_file(tensors, path)
    with pytest.raises(CheckpointError, match=f"lacks the YOWO tensor {first}"):
        load_network(path)


@pytest.mark.parametrize(("branches", "attention"), ABLATIONS)
@torch.no_grad()
def test_an_ablation_is_the_network_with_that_part_silenced(branches, attention, tmp_path):
    whole = tiny_yowo()
    network = load_network(save_official(ablated(whole, branches, attention), tmp_path / "file"))
    assert relative_error(network(CLIPS), whole(CLIPS)) > 1e-2
    whole.cfam.sc.gamma *= attention
    image = whole.backbone_2d(CLIPS[:, :, -1]) * (branches != "3d")
    clip = whole.backbone_3d(CLIPS) * (branches != "2d")
    assert relative_error(network(CLIPS), whole.fuse(image, clip)) < 1e-5


@pytest.mark.parametrize(("branches", "attention"), ABLATIONS)
def test_every_weight_of_an_ablation_gets_a_gradient(branches, attention):
    network = ablated(tiny_yowo(), branches, attention).train()
    network(CLIPS).square().mean().backward()
    assert all(weight.grad is not None for weight in network.parameters())


@torch.no_grad()
def test_another_backbone_is_reported_as_untrained_and_the_rest_is_kept():
    whole = tiny_yowo()
    config = varied_config(whole.config, backbone_3d=NARROW_CLIP_BACKBONES["mobilenet"])
    variation = vary(whole, config)
    assert variation.untrained == ("backbone_3d",)
    kept, expected = (ablated(each, "2d", True) for each in (variation.network, whole))
    assert torch.equal(kept(CLIPS), expected(CLIPS))


def test_a_checkpoint_that_lost_a_whole_branch_is_no_ablation(tmp_path):
    tensors = {k: t for k, t in tiny_yowo().state_dict().items() if "backbone_3d" not in k}
    safetensors.torch.save_file(tensors, tmp_path / "weights")
    with pytest.raises(CheckpointError, match=r"cfam\.conv_bn_relu1\.0\.weight has shape"):
        load_network(tmp_path / "weights")
