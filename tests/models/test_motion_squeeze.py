import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from actedge.export.tracing import trace
from actedge.models.boundaries import arriving_motion
from actedge.models.motion_squeeze import (
    RADIUS,
    SIDE,
    MotionSqueeze,
    clip_motion,
    correlate,
    displacement,
    unit_length,
)
from support.synthetic import fill_weights, uniform


def described(height, width, seed=0):
    return unit_length(uniform((1, 32, height, width), seed) ** 4)


def test_the_module_gives_the_golden_outputs(test_data):
    golden = np.load(test_data / "reference/gebd/golden/ms_module_c512.npz")
    module = fill_weights(MotionSqueeze(512), float(golden["g1"]), float(golden["g2"]))
    features = uniform(golden["input_shape"])
    with torch.no_grad():
        matched, output = module.describe(features), module(features, frames=4)
    actual = {
        "correlation_pair0": correlate(matched[:1], matched[1:2])[0].T.reshape(225, 10, 12),
        "displacement": clip_motion(matched, 4)[:3],
        "output_first32": output[:, :32],
        "output_mean": output.mean((2, 3)),
    }
    for name, values in actual.items():
        np.testing.assert_allclose(values, golden[name], rtol=0, atol=1e-4, err_msg=name)
    assert sum(each.numel() for each in module.parameters()) == 70_905


@given(st.integers(1, 18), st.integers(1, 18))
def test_correlation_is_a_product_with_each_shifted_map(height, width):
    first, second = described(height, width), described(height, width, 1)
    shifted = functional.unfold(second, SIDE, padding=RADIUS).unflatten(1, (32, -1))
    expected = (first.flatten(2)[:, :, None] * shifted).sum(1).mT
    torch.testing.assert_close(correlate(first, second), expected)


@pytest.mark.parametrize(("right", "down"), [(0, 0), (3, -2), (-7, 7)])
def test_looking_back_and_ahead_both_find_the_shift(right, down):
    earlier = described(20, 20)
    later = earlier.roll((down, right), (2, 3))
    expected = torch.tensor([right / RADIUS, down / RADIUS, 1])
    for motion in (clip_motion(torch.cat([earlier, later]), 2), arriving_motion(later, earlier)):
        torch.testing.assert_close(motion[0, :, 10, 10], expected, atol=1e-3, rtol=0)


def test_the_steady_peak_is_the_published_one_unless_matches_tie():
    correlation = correlate(described(12, 12), described(12, 12, 1))
    best, second = correlation.topk(2).values[0].T
    clear = best - second > 0.01
    assert clear.float().mean() > 0.5
    steady, published = displacement(correlation, steady=True), displacement(correlation)
    torch.testing.assert_close(steady[..., clear], published[..., clear], atol=1e-3, rtol=0)


def test_rounding_does_not_move_a_plain_wall():
    wall = torch.ones(1, 1, SIDE**2) + (uniform((50, 1, SIDE**2)) - 0.5) * 1e-6
    assert displacement(wall)[:, :2].abs().max() > 0.5
    assert displacement(wall, steady=True)[:, :2].abs().max() < 1e-3


def test_the_published_module_exports_to_standard_operators():
    from actedge.calib.graph import run

    class Clip(MotionSqueeze):
        def forward(self, features):
            return super().forward(features, frames=3)

    module, features = fill_weights(Clip(16, 16), g2=1.8), uniform((3, 16, 5, 6))
    graph = trace(module, {"input": features}, ["output"])
    assert {node.domain for node in graph.graph.node} == {""}
    actual = run(graph, {"input": features.numpy()})["output"]
    np.testing.assert_allclose(actual, module(features).detach(), atol=1e-4)
