from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from actedge.train.data.dataset import Dataset, SkeletonClip
from actedge.train.data.split import split_dataset


def dataset(pairs):
    clips = [SkeletonClip(None, (1, 1), label, str(origin)) for origin, label in pairs]
    return Dataset(list("abcde"), clips=clips)


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 4))), st.floats(0, 0.5))
def test_no_origin_is_on_both_sides_and_every_class_is_trained(pairs, share):
    training, validation = (part.clips for part in split_dataset(dataset(pairs), share, 0))
    assert len(training) + len(validation) == len(pairs)
    assert not {clip.origin for clip in training} & {clip.origin for clip in validation}
    assert {clip.label for clip in training} == {label for _, label in pairs}


def test_each_class_gives_its_share():
    _, validation = split_dataset(dataset(enumerate([0] * 20 + [1] * 5 + [2] * 2)), 0.2, 0)
    # A fifth of two rounds to none, but then the score would not cover that class.
    assert Counter(clip.label for clip in validation.clips) == {0: 4, 1: 1, 2: 1}


@given(st.lists(st.integers(0, 4)), st.floats(0.01, 0.5), st.integers(0, 9))
def test_every_class_with_two_videos_is_validated(labels, share, seed):
    labels = [0, 1, *labels]
    _, validation = split_dataset(dataset(enumerate(labels)), share, seed)
    assert {clip.label for clip in validation.clips} == {n for n in labels if labels.count(n) > 1}


def test_ucf101s_clips_of_one_video_stay_together():
    names = [f"Dive/v_Dive_g{group}_c0{clip}.avi" for group in range(10, 15) for clip in range(4)]
    _, validation = split_dataset(dataset((name, 0) for name in names), 0.2, 0)
    assert list(Counter(clip.origin[:15] for clip in validation.clips).values()) == [4]


def test_a_file_and_a_link_to_it_stay_together(tmp_path):
    for index in range(10):
        (tmp_path / f"b{index}").symlink_to(tmp_path / f"a{index}")
    pairs = [(tmp_path / f"{name}{i}", label) for label, name in enumerate("ab") for i in range(10)]
    _, validation = split_dataset(dataset(pairs), 0.2, 0)
    assert list(Counter(clip.origin[-1] for clip in validation.clips).values()) == [2, 2]
