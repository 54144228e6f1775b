import numpy as np
import pytest

from actedge.calib import lint
from support.onnx_graphs import Sketch

ZERO = np.int8(0)


def pair(g, x, scale=0.1, zero=ZERO, dq_scale=None, **axis):
    if isinstance(zero, np.generic):
        zero = np.full(np.shape(scale), zero)
    zeros = [] if zero is None else [zero]
    levels = g.QuantizeLinear(x, scale, *zeros, **axis)
    return g.DequantizeLinear(levels, dq_scale or scale, *zeros, **axis)


def layer(g, x=None, shape=(16, 16, 1, 1), axis=0, bias=(), group=1):
    weights = pair(g, np.ones(shape), np.full(shape[axis], 0.01), axis=axis)
    return g.Conv(x or pair(g, "x"), weights, *bias, group=group)


def silu(g, x):
    return g.Mul(x, g.Sigmoid(x))


def shared_zero(g):
    zero = g.constant(ZERO)
    return layer(g, pair(g, layer(g, pair(g, "x", zero=zero)), zero=zero))


def volume(g, channels):
    return pair(g, g.Unsqueeze(g.Slice("x", [0], [channels], [1]), [2]))


def rules(build, dialect="tensorrt8", opset=17):
    g = Sketch(16, 4, 4)
    model = g.model(build(g))
    model.opset_import[0].version = opset
    return {problem.rule for problem in lint(model, dialect)}


@pytest.mark.parametrize(
    "build",
    [
        layer,
        lambda g: layer(g, shape=(16, 1, 3, 3), group=16),
        lambda g: layer(g, shape=(16, 4, 1, 1), group=4),
        lambda g: layer(g, volume(g, 16), (16, 16, 1, 1, 1)),
        lambda g: layer(g, pair(g, g.Relu(g.Add(layer(g), pair(g, "x"))))),
    ],
)
def test_sound_graphs_pass(build):
    assert rules(build) == rules(build, "tensorrt") == set()


@pytest.mark.parametrize(
    ("rule", "build"),
    [
        ("zero-point", lambda g: layer(g, pair(g, "x", zero=np.int8(3)))),
        ("zero-point", lambda g: layer(g, pair(g, "x", zero=None))),
        ("signed", lambda g: layer(g, pair(g, "x", zero=np.uint8(0)))),
        ("positive-scale", lambda g: layer(g, pair(g, "x", 0.0))),
        ("positive-scale", lambda g: layer(g, pair(g, "x", np.inf))),
        ("constant-grid", lambda g: layer(g, pair(g, "x", g.ReduceMax("x", keepdims=0)))),
        ("activation-scale", lambda g: layer(g, pair(g, "x", np.full(16, 0.1), axis=1))),
        ("pair", lambda g: layer(g, pair(g, "x", dq_scale=0.2))),
        ("pair", lambda g: g.Cast(g.QuantizeLinear("x", 0.1, ZERO), to=1)),
        ("weight-axis", lambda g: layer(g, axis=1)),
        ("both-inputs", lambda g: layer(g, "x")),
        (
            "float-bias",
            lambda g: layer(g, bias=[g.DequantizeLinear(np.ones(16, np.int32), 0.1, np.int32(0))]),
        ),
        ("group-width", lambda g: layer(g, shape=(16, 2, 1, 1), group=8)),
        ("group-width", lambda g: layer(g, volume(g, 16), (16, 1, 1, 1, 1), group=16)),
        ("narrow-conv3d", lambda g: layer(g, volume(g, 3), (16, 3, 1, 1, 1))),
        ("residual", lambda g: layer(g, pair(g, g.Relu(g.Add(layer(g), "x"))))),
    ],
)
def test_each_planted_fault_is_found_in_both_dialects(rule, build):
    assert rules(build) == rules(build, "tensorrt") == {rule}


@pytest.mark.parametrize(
    ("rule", "build", "opset"),
    [
        ("depthwise-silu", lambda g: silu(g, layer(g, shape=(16, 1, 3, 3), group=16)), 17),
        ("shared-zero-point", shared_zero, 17),
        ("opset", layer, 19),
    ],
)
def test_faults_that_only_tensorrt_8_minds(rule, build, opset):
    assert rules(build, "tensorrt8", opset) == {rule}
    assert rules(build, "tensorrt", opset) == set()


def test_fp16_scales_need_opset_19_and_an_fp16_tensor():
    g = Sketch(16, 4, 4)
    model = g.model(pair(g, "x"))
    for constant in model.graph.initializer[::2]:
        constant.data_type, constant.raw_data = 10, np.float16(0.1).tobytes()
    assert {problem.rule for problem in lint(model, "tensorrt")} == {"opset", "scale-type"}
    assert "scale-type" in {problem.rule for problem in lint(model, "tensorrt8")}


def test_bytes_inside_a_graph_are_found():
    assert rules(lambda g: g.Cast(g.Cast("x", to=2), to=1)) == {"uint8"}
