import numpy as np
import pytest

from actedge.calib import collect_statistics, plan_int8, simulate
from actedge.calib.graph import Network, run
from actedge.calib.int8.equalise import equalise
from actedge.calib.int8.planning import quantise_weights
from actedge.calib.int8.rounding import round_adaptively
from actedge.calib.int8.tuning import tune
from actedge.common.progress import no_progress
from support.onnx_graphs import Sketch, relative_error, residual_network


def planned(model, feeds):
    return plan_int8(model, collect_statistics(model, feeds))


def test_equalisation_keeps_the_function_across_residuals_and_groups():
    g, model = residual_network()
    balanced = equalise(model, planned(model, g.feeds()), g.feeds())
    before, after = Network(model), Network(balanced)
    assert list(before.nodes) == list(after.nodes)
    for name in ("stem", "a2", "shortcut", "b1", "b2", "head"):
        assert not np.allclose(*(n.array(n.nodes[name].input[1]) for n in (before, after)))
    assert relative_error(run(model, g.feeds()[0]), run(balanced, g.feeds()[0])) < 1e-5


def test_a_tensor_that_something_else_reads_is_left_alone():
    g = Sketch(16, 4, 4)
    x = g.Relu(g.conv("x", gain=np.geomspace(0.1, 1, 16)))
    for model in (g.model(g.conv(x), x), g.model(g.conv(x), g.Sigmoid(x))):
        assert equalise(model, planned(model, g.feeds()), g.feeds()) is model


def test_tuning_rescues_channels_of_very_different_sizes():
    g = Sketch(16, 8, 8)
    sizes = np.geomspace(1 / 50, 1, 16)
    x = g.conv(g.Relu(g.conv("x", gain=sizes)), kernel=(3, 3), group=16, gain=1 / sizes)
    model = g.model(g.conv(x))
    statistics = collect_statistics(model, g.feeds())
    plan = plan_int8(model, statistics)
    tuned = tune(model, plan, statistics, g.feeds(), no_progress)
    (feed,) = g.feeds(1, seed=9)
    plain = relative_error(run(model, feed), run(simulate(model, plan), feed))
    better = run(simulate(tuned.model_for(tuned.plan), tuned.plan), feed)
    assert relative_error(run(model, feed), better) < plain / 3


@pytest.mark.parametrize(
    "layer",
    [
        {},
        {"kernel": (3, 3), "strides": [2, 2]},
        {"kernel": (3, 3), "dilations": [2, 2], "pads": [2, 0, 1, 2]},
        {"kernel": (4, 4), "auto_pad": "SAME_UPPER"},
        {"kernel": (3, 3, 3)},
        {"inputs": 64, "outputs": 64, "group": 2},
    ],
)
def test_adaptive_rounding_beats_nearest_on_unseen_correlated_inputs(layer):
    channels = layer.get("inputs", 16)
    g = Sketch(channels, *[6] * len(layer.get("kernel", (1, 1))))
    model = g.model(g.conv("x", name="y", **layer))
    feeds = [{"x": 1 + f["x"][:, :1] + 0.1 * f["x"]} for f in g.feeds(17)]
    unseen = feeds.pop()
    network = Network(model)
    node = network.nodes["y"]
    nearest = quantise_weights(node, network.array(node.input[1]))
    rounded = round_adaptively(model, planned(model, feeds), feeds)

    def error(parameters):
        return relative_error(run(model, unseen), run(network.with_parameters(parameters), unseen))

    assert error(rounded) < 0.4 * error({"y": (nearest.values, network.array(node.input[2]))})
    again = quantise_weights(node, rounded["y"][0])
    np.testing.assert_array_equal(again.scales, nearest.scales)
    np.testing.assert_array_equal(again.values, rounded["y"][0])


@pytest.mark.parametrize("value", [0, 100.1])
def test_the_bias_absorbs_all_error_on_a_constant_input(value):
    g = Sketch(16, 6, 6)
    model = g.model(g.conv("x"))
    feeds = [{"x": np.full((2, 16, 6, 6), value, np.float32)}] * 4
    tuned = Network(model).with_parameters(round_adaptively(model, planned(model, feeds), feeds))
    assert relative_error(run(model, feeds[0]), run(tuned, feeds[0])) < 1e-5
