from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from actedge.train.data.material import Material, SkeletonClip
from actedge.train.split import split_material


def material(pairs):
    clips = [SkeletonClip(None, (1, 1), label, str(origin)) for origin, label in pairs]
    return Material(list("abcde"), clips=clips)


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 4))), st.floats(0, 0.5))
def test_no_origin_is_on_both_sides_and_every_class_is_trained(pairs, share):
    training, validation = (part.clips for part in split_material(material(pairs), share, 0))
    assert len(training) + len(validation) == len(pairs)
    assert not {clip.origin for clip in training} & {clip.origin for clip in validation}
    assert {clip.label for clip in training} == {label for _, label in pairs}


def test_each_class_gives_its_share():
    _, validation = split_material(material(enumerate([0] * 20 + [1] * 5 + [2] * 2)), 0.2, 0)
    assert Counter(clip.label for clip in validation.clips) == {0: 4, 1: 1}
