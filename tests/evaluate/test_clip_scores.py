import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from actedge.evaluate.analyses.clips import draw_pairs, nearest_top1, roc_auc
from actedge.evaluate.datasets.clips import is_clip_list, read_clip_list
from actedge.runtime import ActedgeError


@given(st.lists(st.integers(0, 3), min_size=1, max_size=12))
def test_half_of_the_pairs_are_alike_and_none_comes_twice(labels):
    labels = np.array(labels)
    pairs, same = draw_pairs(labels)
    assert np.array_equal(labels[pairs[:, 0]] == labels[pairs[:, 1]], same)
    assert (
        2 * same.sum() == len(same) == len({frozenset(p) for p in pairs.tolist() if p[0] != p[1]})
    )


def test_the_area_under_the_curve_counts_ties_as_half():
    rng = np.random.default_rng(0)
    scores, positive = rng.integers(0, 5, 40), rng.random(40) < 0.4
    assert roc_auc(scores, positive) == pytest.approx(roc_auc_score(positive, scores))


def test_a_clip_does_not_find_its_own_video():
    descriptors = np.array([[1, 0], [1, 0], [0.8, 0.6], [0, 1]], np.float32)
    assert nearest_top1(descriptors, np.array(list("aabb")), np.array([0, 0, 1, 2])) == 0.25


def test_ucf101s_lists_name_videos_by_class(tmp_path):
    videos = [tmp_path / "Yo Yo" / "v_1.avi", tmp_path / "Swing" / "v_2.mp4"]
    for video in videos:
        video.parent.mkdir()
        video.touch()
    path = tmp_path / "trainlist01.txt"
    path.write_bytes(b"\xef\xbb\xbfYo Yo/v_1.avi 101\r\n\r\nSwing\\v_2.avi\r\n")
    assert is_clip_list(path)
    assert read_clip_list(path, [tmp_path]) == [(videos[0], "Yo Yo"), (videos[1], "Swing")]
    path.write_text("Swing/v_2.avi\nSwing/v_3.avi\n")
    with pytest.raises(ActedgeError, match=r"line 2: Swing/v_3\.avi is not in"):
        read_clip_list(path, [tmp_path])
