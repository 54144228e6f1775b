import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from actedge.export.rewrites.folded_conv import FoldedConv
from actedge.export.rewrites.tsm import lower, rewrite_tsm
from support.segments import tiny_detector
from support.synthetic import relative_error, uniform


@given(
    st.tuples(st.integers(1, 30), st.integers(1, 30)),
    st.sampled_from([1, 3]),
    st.sampled_from([1, 2]),
    st.integers(1, 32),
)
def test_a_lowered_convolution_equals_the_original(size_hw, taps, stride, usual_frames):
    conv = FoldedConv(uniform((5, 4, taps, taps), 1) - 0.5, uniform((5,), 2), (stride, stride))
    maps = uniform((3, 4, *size_hw), 3)
    with torch.no_grad():
        found = lower(conv, size_hw, usual_frames)(maps.permute(2, 3, 0, 1)).permute(2, 3, 0, 1)
    assert relative_error(found, conv(maps)) < 1e-4


@pytest.mark.parametrize("bottleneck", [False, True])
@pytest.mark.parametrize("size_hw", [(16, 16), (75, 52)])
def test_the_backbone_for_a_cpu_equals_the_published_one(bottleneck, size_hw):
    backbone, frames = tiny_detector(bottleneck=bottleneck).base_model, uniform((8, 3, *size_hw))
    rewritten = rewrite_tsm(backbone, size_hw, "cpu")
    assert len(rewritten.late) == (4 if size_hw == (16, 16) else 2)
    with torch.no_grad():
        assert (
            relative_error(rewritten(frames), rewrite_tsm(backbone, size_hw, None)(frames)) < 1e-5
        )


def test_a_wide_convolution_with_a_matrix_for_each_point_equals_the_original():
    conv, maps = FoldedConv(uniform((5, 256, 3, 3), 1) - 0.5, None), uniform((3, 256, 7, 5), 2)
    lowered = lower(conv, (7, 5), 8)
    assert len(lowered.weights) > 1
    with torch.no_grad():
        found = lowered(maps.permute(2, 3, 0, 1)).permute(2, 3, 0, 1)
    assert relative_error(found, conv(maps)) < 1e-4
