import numpy as np
import pytest
from onnx import TensorProto

from actedge.calib import Plan, collect_statistics, plan_fp16, realise, simulate
from actedge.calib.graph import run
from support.onnx_graphs import Sketch, relative_error


def planned(g, model, **options):
    return plan_fp16(model, collect_statistics(model, g.feeds()), **options)


def error(g, model, plan):
    (feed,) = g.feeds(1, seed=9)
    with np.errstate(all="ignore"):
        return relative_error(run(model, feed), run(simulate(model, plan), feed))


def test_the_simulation_rounds_and_overflows_as_fp16_does():
    g = Sketch(5)
    model = g.model(g.Mul(g.Add("x", 0.1), 3.0, name="y"))
    x = np.array([[1e-8, 0.3337, 2049, 30000, -30000]], np.float32)
    with np.errstate(over="ignore"):
        expected = (x.astype(np.float16) + np.float16(0.1)) * np.float16(3)
    np.testing.assert_array_equal(run(simulate(model, Plan()), {"x": x})["y"], expected)


@pytest.mark.parametrize("gain", [1e5, 1e-7])
def test_a_layer_outside_the_range_is_held_with_its_reader(gain):
    g = Sketch(16, 4, 4)
    x = g.Relu(g.conv(g.conv("x"), gain=gain, name="wild"), name="relu")
    x = g.Conv(x, g.random.normal(size=(16, 16, 1, 1)) / gain, name="reader")
    model = g.model(g.conv(x))
    plan = planned(g, model)
    assert set(plan.fp32) == {"wild", "relu", "reader"}
    assert not error(g, model, Plan()) < 0.05
    assert error(g, model, plan) < 0.003


def test_values_that_fit_without_headroom_are_held():
    g = Sketch(16, 4, 4)
    model = g.model(g.conv(g.conv("x", gain=3000, name="large"), gain=1e-3))
    assert "large" in planned(g, model).fp32


@pytest.mark.parametrize("gain", [0.1, 100])
@pytest.mark.parametrize("squash", ["Softmax", "Tanh"])
def test_a_gram_product_is_held_whatever_the_samples_show(gain, squash):
    g = Sketch(16, 49)
    x = g.conv("x", kernel=(1,), gain=gain)
    gram = g.MatMul(x, g.Transpose(x, perm=[0, 2, 1]), name="gram")
    scores = g.Sub(g.ReduceMax(gram, axes=[-1], name="max"), gram, name="sub")
    mixed = g.MatMul(getattr(g, squash)(scores, name="squash"), x)
    model = g.model(g.conv(mixed, kernel=(1,)))
    plan = planned(g, model)
    assert set(plan.fp32) == {"gram", "max", "sub", "squash"}
    assert error(g, model, plan) < 0.02
    assert np.isnan(error(g, model, Plan())) == (gain == 100)


@pytest.mark.parametrize("gain", [1, 200])
def test_a_norm_is_held_from_the_square_to_the_division(gain):
    g = Sketch(16, 48)
    x = g.conv("x", kernel=(1,), gain=gain)
    total = g.ReduceSum(g.Mul(x, x, name="square"), [-1], name="sum")
    size = g.Clip(g.Mul(g.Sqrt(total, name="root"), 0.1, name="mean"), 1e-5, name="floor")
    model = g.model(g.conv(g.Div(x, size, name="divide"), kernel=(1,)))
    plan = planned(g, model)
    assert set(plan.fp32) == {"square", "sum", "root", "mean", "floor", "divide"}
    assert error(g, model, plan) < 0.003
    assert (error(g, model, Plan()) > 0.5) == (gain == 200)


def test_a_tiny_epsilon_is_held_up_to_its_division():
    g = Sketch(16, 4, 4)
    x = g.conv("x")
    divisor = g.Add(g.Sigmoid(x), 1e-9, name="epsilon")
    model = g.model(g.conv(g.Div(x, divisor, name="divide")))
    assert set(planned(g, model).fp32) == {"epsilon", "divide"}


@pytest.mark.parametrize(("side", "held"), [(4, set()), (64, {"pool"})])
def test_a_mean_is_judged_by_its_sum(side, held):
    g = Sketch(16, side, side)
    model = g.model(g.conv(g.GlobalAveragePool(g.Add(g.conv("x"), 20.0), name="pool")))
    assert set(planned(g, model).fp32) == held


def test_decoding_is_held_but_features_for_another_graph_are_not():
    g = Sketch(16, 4, 4)
    x = g.Flatten(g.Relu(g.conv("x")))
    model = g.model(g.Transpose(g.Exp(x, name="exp"), name="y"))
    assert set(planned(g, model).fp32) == {"exp", "y"}
    assert not planned(g, model, half_io=["y"]).fp32


def test_a_history_of_moves_needs_no_cast():
    g = Sketch(4, 8)
    model = g.model(g.Concat(g.Slice("x", [1], [4], [1]), g.Slice("x", [0], [1], [1]), axis=1))
    ends = ["x", model.graph.output[0].name]
    graph = realise(model, planned(g, model), "tensorrt", ends).model.graph
    assert [node.op_type for node in graph.node] == ["Slice", "Slice", "Concat"]
    assert {end.type.tensor_type.elem_type for end in (*graph.input, *graph.output)} == {
        TensorProto.FLOAT16
    }


def test_an_output_that_would_overflow_cannot_be_made_fp16():
    g = Sketch(16, 4, 4)
    model = g.model(g.conv("x", gain=1e5, name="y"))
    plan = planned(g, model)
    assert plan.wide_io == ("y",)
    with pytest.raises(ValueError, match="'y'"):
        realise(model, plan, "tensorrt", ["y"])


def test_no_fp16_island_is_left_between_held_nodes():
    g = Sketch(16, 4, 4)
    x = g.LpNormalization(g.conv("x"))
    x = g.LpNormalization(g.Sigmoid(g.Transpose(x, perm=[0, 1, 3, 2])))
    model = g.model(g.conv(x))
    nodes = realise(model, planned(g, model), "tensorrt").model.graph.node
    assert sum(node.op_type == "Cast" for node in nodes) == 4


def test_sizes_stay_exact_but_pixels_that_pass_through_integers_are_not_held():
    g = Sketch(16, 4, 4, dtype=np.uint8)
    x = g.Cast(g.Cast("x", to=TensorProto.INT32), to=TensorProto.FLOAT)
    count = g.Cast(g.Size(x), to=TensorProto.FLOAT, name="count")
    model = g.model(g.conv(g.Div(g.conv(x), count)))
    assert set(planned(g, model).fp32) == {"count"}
