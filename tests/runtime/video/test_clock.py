import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actedge.runtime.video.file import rising_times


def times(stamps):
    return [time_s for time_s, _ in rising_times(((stamp, 0) for stamp in stamps), 1.0)]


@pytest.mark.parametrize(
    ("stamps", "expected"),
    [
        ([], []),
        ([7, 8, 12], [0, 1, 5]),
        ([None, None, None], [0, 1, 2]),
        ([None, 5, 7], [0, 1, 3]),
        ([0, None, 2, 5], [0, 1, 2, 5]),
        ([0, 1, 1, 2, 3], [0, 1, 1.5, 2, 3]),
        ([0, 0, 0, 0], [0, 1, 2, 3]),
        ([8, 9, 0, 1, 3], [0, 1, 2, 3, 5]),
        ([0, 1, 9000, 3, 4], [0, 1, 2, 3, 4]),
    ],
)
def test_stamps_are_kept_or_mended(stamps, expected):
    assert times(stamps) == expected


@given(st.lists(st.none() | st.floats(-1e6, 1e6), min_size=1))
def test_times_start_at_zero_and_rise(stamps):
    result = np.round(times(stamps), 6)
    assert len(result) == len(stamps) and result[0] == 0 and (np.diff(result) > 0).all()
