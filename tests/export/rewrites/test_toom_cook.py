import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from actedge.export.rewrites.toom_cook import count_products, transforms
from support.synthetic import relative_error, uniform


@given(length=st.integers(1, 40), taps=st.integers(1, 9))
def test_transforms_correlate(length, taps):
    signal, kernel, output = transforms(length, taps)
    x, g = uniform(length + taps - 1).double(), uniform(taps, seed=1).double()
    expected = np.correlate(x.numpy(), g.numpy())
    assert relative_error(output @ ((kernel @ g) * (signal @ x)), expected) < 1e-12
    assert len(signal) == count_products(length, taps)
    assert output[:, 0].tolist() == [1] * length


@given(length=st.integers(1, 40), taps=st.sampled_from([3, 5, 9]))
def test_fp32_rounding_stays_small_at_any_tile_length(length, taps):
    signal, kernel, output = transforms(length, taps)
    x, g = uniform((length + taps - 1, 500)), uniform((taps, 500), seed=1).double() - 0.5
    expected = sum(g[tap] * x[tap : tap + length] for tap in range(taps))
    actual = output.float() @ ((kernel @ g).float() * (signal.float() @ x))
    assert relative_error(actual, expected) < 2e-5
