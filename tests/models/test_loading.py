import re

import pytest
import safetensors.torch
import torch

from actedge.common.errors import CheckpointError
from actedge.models.loading import load_network
from support.checkpoints import save_official
from support.networks import tiny_agcn, tiny_rtmpose
from support.synthetic import uniform
from support.yowo import tiny_yowo, tiny_yowov2

NETWORKS = {
    "yowo": tiny_yowo,
    "yowov2": tiny_yowov2,
    "rtmpose": tiny_rtmpose,
    "agcn-mmaction2": tiny_agcn,
    "agcn-paper": lambda: tiny_agcn("paper", "openpose18"),
}


@pytest.fixture(scope="module", params=NETWORKS)
def network(request):
    return NETWORKS[request.param]()


def refusal(tensors, path):
    safetensors.torch.save_file(tensors, path)
    with pytest.raises(CheckpointError) as raised:
        load_network(path)
    message = str(raised.value)
    assert message.startswith(f"{path}: ")
    assert "\n" not in message
    return message


def test_official_containers_load_unchanged(network, tmp_path):
    loaded = load_network(save_official(network, tmp_path / "weights.pth"))
    assert type(loaded) is type(network)
    assert loaded.config == network.config
    assert not any(module.training for module in loaded.modules())
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), rtol=0, atol=0)


def test_fp16_safetensors_load_as_fp32(network, tmp_path):
    halves = {k: t.half() for k, t in network.state_dict().items() if t.is_floating_point()}
    safetensors.torch.save_file(halves, tmp_path / "weights.safetensors")
    loaded = load_network(tmp_path / "weights.safetensors").state_dict()
    for key, half in halves.items():
        assert loaded[key].dtype == torch.float32
        assert torch.equal(loaded[key], half.float())


def test_the_papers_graph_is_rebuilt(tmp_path):
    network, skeletons = tiny_agcn("paper", "ntu25"), uniform((1, 2, 9, 25, 3))
    loaded = load_network(save_official(network, tmp_path / "weights.pt"))
    assert torch.equal(loaded(skeletons), network(skeletons))


def test_loading_draws_no_random_numbers(network, tmp_path):
    path, state = save_official(network, tmp_path / "weights.pth"), torch.get_rng_state()
    load_network(path)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_missing_tensor_is_named(network, tmp_path):
    tensors = network.state_dict()
    keys = [key for key, tensor in tensors.items() if tensor.is_floating_point()]
    for key in (keys[0], keys[1], keys[len(keys) // 2], keys[-2]):
        rest = {name: tensor for name, tensor in tensors.items() if name != key}
        assert re.search(f"lacks the .* tensor {key}$", refusal(rest, tmp_path / "weights"))


@pytest.mark.parametrize(
    ("key", "tensor", "cause"),
    [
        ("fc.extra", torch.ones(1), "has a tensor that 2s-AGCN does not: fc.extra"),
        ("fc.bias", torch.ones(7), r"fc.bias has shape \[7\], where .* needs \[6\]"),
        ("fc.bias", torch.ones(6, dtype=torch.int8), "fc.bias is torch.int8"),
        ("fc.bias", torch.tensor([0, 1, torch.nan, 3, 4, 5]), "fc.bias holds NaN or infinite"),
        ("fc.bias", torch.tensor([0, 1, -torch.inf, 3, 4, 5]), "fc.bias holds NaN or infinite"),
        ("fc.bias", torch.full((6,), 1e300, dtype=torch.float64), "fc.bias holds NaN or infinite"),
        ("fc.weight", torch.tensor(1.0), "fit no supported 2s-AGCN"),
        ("l1.gcn1.PA", torch.ones(3, 21, 21), "its skeleton has 21 joints"),
        ("l1.gcn1.conv_sa.weight", torch.ones(1), "holds AAGCN"),
        ("backbone.agcn_networks.0.gcn.PA", torch.ones(1), "MMAction2 0.x"),
        ("cls_head.fc_cls.weight", torch.ones(1), "pyskl"),
    ],
)
def test_a_wrong_tensor_is_named(tmp_path, key, tensor, cause):
    tensors = tiny_agcn("paper").state_dict() | {key: tensor}
    assert re.search(cause, refusal(tensors, tmp_path / "weights"))


def test_an_unknown_network_is_told_what_is_supported(tmp_path):
    message = refusal(torch.nn.Linear(2, 2).state_dict(), tmp_path / "weights")
    assert "none of YOWO, YOWOv2, RTMPose, 2s-AGCN" in message
