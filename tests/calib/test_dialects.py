from functools import cache

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

from actedge.calib import Plan, collect_statistics, lint, plan_int8, realise, simulate
from actedge.calib.cost import int8_share, multiply_adds
from actedge.calib.graph import Network, run
from actedge.calib.int8.planning import without_broken_residuals
from actedge.engines.protocol import Graph
from support.onnx_graphs import Sketch, relative_error, residual_network
from support.rtx import build_with_rtx

LAYERS = ["stem", "shortcut", "a1", "a2", "b1", "b2", "head"]


@cache
def calibrated():
    g, model = residual_network()
    return model, plan_int8(model, collect_statistics(model, g.feeds())), g.feeds(1, seed=9)[0]


def sources(model, node):
    network = Network(model)
    return [network.producer[name].op_type for name in network.nodes[node].input]


def test_int8_is_close_to_fp32_but_not_equal():
    model, plan, feed = calibrated()
    assert list(plan.int8) == LAYERS
    assert 0.005 < relative_error(run(model, feed), run(simulate(model, plan), feed)) < 0.04


@settings(max_examples=20)
@given(st.sets(st.sampled_from(LAYERS)), st.sets(st.sampled_from([*LAYERS, "add_a", "add_b"])))
def test_any_mix_of_precisions_is_valid_and_does_what_was_simulated(fp16, fp32):
    model, plan, feed = calibrated()
    plan = without_broken_residuals(Network(model), plan.with_fp16(fp16).with_fp32(fp32, "test"))
    simulated = run(simulate(model, plan), feed)
    noise = relative_error(run(model, feed), simulated)
    for dialect in ("tensorrt", "tensorrt8"):
        realised = realise(model, plan, dialect).model
        onnx.checker.check_model(realised, full_check=True)
        assert lint(realised, dialect) == []
        # A difference in FP16 rounding moves a few values to the next level, and that spreads.
        assert relative_error(simulated, run(realised, feed)) < noise + 0.002


def test_a_rectified_tensor_uses_all_256_levels_and_needs_no_relu():
    g = Sketch(1, 1, 256)
    x = g.Relu(g.Conv("x", np.ones((8, 1, 1, 1))), name="relu")
    model = g.model(g.Conv(x, np.full((8, 8, 1, 1), 127 / 1024), name="y"))
    plan = Plan(int8={"y": {"relu": 2.0}})
    ramp = np.stack([np.arange(256), -np.arange(256)]).astype(np.float32).reshape(2, 1, 1, 256)
    expected = run(model, {"x": ramp})["y"]
    realised = realise(model, plan, "tensorrt8").model
    assert "Relu" not in {node.op_type for node in realised.graph.node}
    for graph in (realised, simulate(model, plan)):
        np.testing.assert_allclose(run(graph, {"x": ramp})["y"], expected, atol=0.07)


def test_only_the_skip_of_a_residual_is_quantised():
    model, plan, _ = calibrated()
    realised = realise(model, plan, "tensorrt8").model
    assert sources(realised, "add_a") == sources(realised, "add_b") == ["Conv", "DequantizeLinear"]
    nodes = Network(realised).nodes
    assert nodes["add_b"].input[1] == nodes["b1"].input[0]
    realised = realise(model, plan.with_fp16(["a2"]), "tensorrt8").model
    assert sources(realised, "add_a") == ["DequantizeLinear", "Conv"]


def test_the_dialects_share_interface_and_scales():
    model, plan, _ = calibrated()
    typed, old, cpu = (realise(model, plan, d) for d in ("tensorrt", "tensorrt8", "onnxruntime"))
    assert old.model.SerializeToString() == cpu.model.SerializeToString()
    assert (typed.fp32_layers, old.fp32_layers) == ((), ("decode", "score"))
    assert [r.model.opset_import[0].version for r in (typed, old)] == [19, 17]
    scales = []
    for realised in (typed.model, old.model):
        assert realised.graph.input == model.graph.input
        assert realised.graph.output == model.graph.output
        network = Network(realised)
        pairs = [node for node in network if node.op_type == "QuantizeLinear"]
        scales.append(np.concatenate([network.array(node.input[1]).ravel() for node in pairs]))
    np.testing.assert_array_equal(*scales)


def test_dead_channels_and_an_even_split_survive_the_newer_opset():
    g = Sketch(16, 4, 4)
    x = g.conv("x", gain=np.arange(16.0))
    g.nodes.append(helper.make_node("Split", [x], ["left", "right"], "split", axis=1))
    model = g.model("left", g.ReduceMean("right", axes=[2, 3]))
    typed = realise(model, plan_int8(model, collect_statistics(model, g.feeds())), "tensorrt").model
    assert lint(typed, "tensorrt") == []
    assert relative_error(run(model, g.feeds()[0]), run(typed, g.feeds()[0])) < 0.03


@pytest.mark.parametrize(
    ("layer", "is_quantised"),
    [
        ({"kernel": (3, 3, 3)}, True),
        ({"inputs": 3, "kernel": (3, 3)}, True),
        ({"inputs": 3, "kernel": (3, 3, 3)}, False),
        ({"outputs": 4}, False),
        ({"group": 16, "kernel": (3, 3)}, True),
        ({"group": 16, "kernel": (3, 3), "silu": True}, False),
        ({"kernel": (3, 3), "silu": True}, True),
        ({"group": 16, "kernel": (3, 3, 3)}, False),
        ({"group": 4}, False),
        ({"inputs": 64, "outputs": 64, "group": 2}, True),
        ({"inputs": 48, "outputs": 48, "group": 2}, True),
        ({"inputs": 128, "outputs": 128, "group": 8}, False),
    ],
)
def test_which_convolutions_are_worth_quantising(layer, is_quantised):
    options = {key: value for key, value in layer.items() if key != "silu"}
    g = Sketch(layer.get("inputs", 16), *[4] * len(layer.get("kernel", (1, 1))))
    x = g.conv("x", **options)
    model = g.model(g.Mul(x, g.Sigmoid(x)) if "silu" in layer else x)
    assert (
        int8_share(model, plan_int8(model, collect_statistics(model, g.feeds(1)))) == is_quantised
    )


def products():
    g = Sketch(16, 4, 4)
    x = g.ConvTranspose("x", g.random.normal(size=(16, 24, 2, 2)) / 4, strides=[2, 2], name="up")
    x = g.MatMul(g.Reshape(x, [0, 24, 64]), g.random.normal(size=(64, 32)) / 8, name="rows")
    x = g.Einsum(x, x, equation="...ik,...jk->...ij")
    return g, g.model(g.Gemm(g.Flatten(x), g.random.normal(size=(16, 576)) / 24, transB=1))


def test_products_are_counted_and_quantised_along_their_outputs():
    g, model = products()
    assert multiply_adds(model) == 16 * 16 * 24 * 4 + 24 * 64 * 32 + 24 * 24 * 32 + 576 * 16
    plan = plan_int8(model, collect_statistics(model, g.feeds()))
    assert list(plan.int8) == ["up", "rows"]
    realised = realise(model, plan, "tensorrt8").model
    assert lint(realised, "tensorrt8") == []
    assert relative_error(run(model, g.feeds()[0]), run(realised, g.feeds()[0])) < 0.03


def test_multiply_adds_behind_a_shape_that_cannot_be_inferred():
    g = Sketch(16, 4, 4)
    model = g.model(g.conv(g.Reshape("x", g.Abs(g.Shape("x")))))
    assert multiply_adds(model) == 16 * 16 * 16


def test_a_plan_fits_only_its_graph():
    _, plan, _ = calibrated()
    with pytest.raises(ValueError, match="another graph"):
        realise(products()[1], plan, "tensorrt")


@pytest.mark.rtx
@pytest.mark.parametrize("fp16", [[], ["a2", "b1"], LAYERS], ids=["int8", "mixed", "fp16"])
def test_tensorrt_builds_the_strongly_typed_graph(tmp_path, fp16):
    model, plan, _ = calibrated()
    path = tmp_path / "graph.onnx"
    onnx.save(realise(model, plan.with_fp16(fp16), "tensorrt", ["head"]).model, path)
    shapes = {"x": [(batch, 12, 12, 3) for batch in (1, 2, 4)]}
    assert bytes(build_with_rtx(Graph(path, "", "int8", shapes)))
