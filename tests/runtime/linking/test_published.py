import json
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actedge.runtime.geometry import iou
from actedge.runtime.linking.published import best_paths, link_as_published


@pytest.mark.parametrize(("link", "key"), [(best_paths, "paths"), (link_as_published, "tubes")])
def test_golden(test_data, link, key):
    cases = json.loads((test_data / "reference/yowo/golden/linker.json").read_text())["cases"]
    assert len(cases) == 9
    for case in cases:
        for path, expected in zip(link(case["frames"]), case[key], strict=True):
            np.testing.assert_allclose(path, np.array(expected)[:, 1:], 1e-6, err_msg=case["name"])


def worth(path):
    return sum(iou(a[:4], b[:4]) + a[4] + b[4] + a[4] * b[4] / 2 for a, b in pairwise(path))


@given(st.integers(0, 2**32 - 1), st.lists(st.integers(1, 3), min_size=2, max_size=4))
def test_each_path_is_the_best_of_the_remaining_boxes(seed, counts):
    rng = np.random.default_rng(seed)
    corners = [rng.uniform(0, 30, (count, 2)) for count in counts]
    frames = [np.c_[xy, xy + 20, rng.random(len(xy))].astype(np.float32) for xy in corners]
    paths = best_paths(frames)
    assert len(paths) == min(counts)
    for path in paths:
        assert worth(path) == pytest.approx(max(map(worth, product(*frames))), abs=1e-5)
        frames = [rows[(rows != row).any(axis=1)] for rows, row in zip(frames, path, strict=True)]


def test_an_empty_frame_borrows_from_the_nearest_and_earlier_one():
    a, b = [[0, 0, 9, 9, 0.5]], [[5, 0, 14, 9, 0.5]]
    (path,) = best_paths([[], a, [], [], [], b, []])
    assert path[:, 0].tolist() == [0, 0, 0, 0, 5, 5, 5]
