import numpy as np
import pytest
import torch

from actedge.models.agcn import Agcn, AgcnConfig, adjacency
from support.networks import (
    AGCN_VARIANTS,
    golden_agcn,
    key_table,
    keys_of,
    record_outputs,
    tiny_agcn,
)
from support.synthetic import relative_error, uniform

FLAVOURS = ["paper", "mmaction2"]


@pytest.mark.parametrize("variant", AGCN_VARIANTS)
def test_keys_and_graph_match_the_published_networks(test_data, variant):
    config = AGCN_VARIANTS[variant]
    network = Agcn(config)
    assert keys_of(network) == key_table(test_data / f"reference/agcn/keys/{variant}.tsv")
    assert AgcnConfig.from_tensors(network.state_dict()) == config
    golden = np.load(test_data / "reference/agcn/golden/adjacency.npz")[variant]
    np.testing.assert_allclose(adjacency(config.layout, config.flavour), golden, atol=1e-7)


@pytest.mark.parametrize("variant", AGCN_VARIANTS)
@pytest.mark.parametrize(
    "case", ["wide", *(pytest.param(case, marks=pytest.mark.slow) for case in ("short", "full"))]
)
@torch.no_grad()
def test_golden_outputs(test_data, variant, case):
    golden = np.load(test_data / f"reference/agcn/golden/{variant}.npz")
    network = golden_agcn(test_data, variant)
    skeletons = uniform(golden[f"{case}_input_shape"])
    if case == "wide":
        skeletons = (skeletons - 0.5) * float(golden["wide_gain"])
    if network.config.flavour == "paper":
        skeletons = skeletons.permute(0, 4, 2, 3, 1)
    numbers = () if case == "full" else (1, 5, 8, 10)
    blocks = record_outputs({f"{case}_block{n}": network.blocks[n - 1] for n in numbers})
    np.testing.assert_allclose(network(skeletons), golden[f"{case}_logits"], rtol=0, atol=1e-4)
    for name, output in blocks.items():
        np.testing.assert_allclose(output[:, ::16], golden[name], rtol=0, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_narrow_shallow_networks_are_read_from_their_tensors(flavour):
    network = tiny_agcn(flavour, "openpose18", classes=5, slots=3, widths=(8, 12, 12))
    assert AgcnConfig.from_tensors(network.state_dict()) == network.config
    assert network(uniform((2, 3, 7, 18, 3))).shape == (2, 5)


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_training_starts_from_the_skeleton_graph(flavour):
    network = Agcn(AgcnConfig(flavour, widths=(8, 16)))
    for block in network.blocks:
        graph = block.graph.static_graph().detach()
        np.testing.assert_allclose(graph, adjacency("coco17", flavour), atol=2e-6)
        assert block.graph.bn.weight.max().item() == pytest.approx(1e-6)
    network(uniform((2, 2, 8, 17, 3))).sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())


@torch.no_grad()
def test_similarity_holds_in_fp16():
    unit = tiny_agcn("paper", widths=(16, 16)).blocks[1].graph
    for conv in (*unit.conv_a, *unit.conv_b):
        conv.bias.fill_(8)  # The undivided sum is then about 4 * 300 * 64, past FP16's 65504.
    x = uniform((1, 16, 300, 17))
    expected = unit(x)
    assert relative_error(unit.half()(x.half()), expected) < 0.02
