"""What a frame moves and waits for on the GPU path. Its time is left to the benchmark."""

import pytest

pytestmark = pytest.mark.standin


def test_a_frame_of_1080p_is_cheap(starter_bundle):
    from benchmarks.components.frame_cost import measure, resizing_cost

    cost = measure(starter_bundle, ticks=10, passes=1, calls=12)
    assert cost.people > 2
    assert cost.conversions == cost.rebinds == 0
    assert cost.uploaded_mb < 3.2
    assert cost.copied_mb < 1
    assert cost.idle_waits == 0
    gflop, share_in_floats = resizing_cost(starter_bundle)
    assert gflop < 0.2 and share_in_floats < 0.5
