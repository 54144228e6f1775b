import numpy as np
import pytest

from actedge.calib import Statistics, collect_statistics, plan_fp16, plan_int8
from actedge.common.errors import ActedgeError
from support.onnx_graphs import Sketch, residual_network


def one_layer():
    g = Sketch(16, 32, 32)
    return g, g.model(g.conv("x", name="layer"))


def limit(model, feeds, method):
    return 127 * plan_int8(model, collect_statistics(model, feeds), method).int8["layer"]["x"]


def test_peaks_are_exact_over_all_batches():
    g, model = one_layer()
    feeds = g.feeds()
    feeds[1]["x"][1, 3, 4, 5] = -200
    assert collect_statistics(model, iter(feeds)).peaks["x"] == 200


@pytest.mark.parametrize(
    ("method", "low", "high"),
    [("minmax", 60, 60.1), ("percentile", 3.7, 4.1), ("entropy", 2.5, 8), ("mse", 10, 50)],
)
def test_each_method_treats_an_outlier_in_its_own_way(method, low, high):
    g, model = one_layer()
    feeds = g.feeds(8)
    feeds[0]["x"][0, 0, 0, 0] = 60
    assert low <= limit(model, feeds, method) <= high


def test_mse_finds_the_known_optimum_for_a_normal_distribution():
    g, model = one_layer()
    assert limit(model, g.feeds(16), "mse") == pytest.approx(3.92, abs=0.25)


@pytest.mark.parametrize("method", ["minmax", "percentile", "entropy", "mse"])
@pytest.mark.parametrize("value", [0, 3])
def test_a_constant_tensor_gets_a_scale_that_covers_it(method, value):
    _, model = one_layer()
    found = limit(model, [{"x": np.full((1, 16, 32, 32), value, np.float32)}], method)
    assert value <= found < value + 0.01
    assert found > 0


def test_saved_statistics_give_the_same_plan(tmp_path):
    g, model = residual_network()
    statistics = collect_statistics(model, g.feeds())
    statistics.save(tmp_path / "ranges")
    assert plan_int8(model, Statistics.load(tmp_path / "ranges")) == plan_int8(model, statistics)


@pytest.mark.parametrize("kept", [0, 3, 300])
def test_a_damaged_file_is_named(tmp_path, kept):
    g, model = one_layer()
    path = tmp_path / "ranges.npz"
    collect_statistics(model, g.feeds(1)).save(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ActedgeError, match=r"ranges\.npz"):
        Statistics.load(path)


def test_bad_samples_are_refused():
    g, model = one_layer()
    with pytest.raises(ActedgeError, match="no calibration samples"):
        collect_statistics(model, [])
    with pytest.raises(ActedgeError, match="NaN"):
        collect_statistics(model, [{"x": g.feeds(1)[0]["x"] * np.nan}])


def test_statistics_of_another_graph_are_refused():
    g, model = one_layer()
    with pytest.raises(ValueError, match="another graph"):
        plan_fp16(residual_network()[1], collect_statistics(model, g.feeds(1)))
