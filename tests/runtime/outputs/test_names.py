import re
from urllib.parse import unquote

from hypothesis import given
from hypothesis import strategies as st

from actedge.runtime.outputs.names import slug, topic_level


@given(st.text(max_size=15) | st.text("/+#%2F\0a", max_size=60))
def test_a_name_is_one_topic_level_and_can_be_read_back(name):
    level = topic_level(name)
    assert level.isprintable() and not set(level) & set("/+#")
    assert unquote(level) == name


def test_long_names_get_short_levels_that_differ():
    first, second = (topic_level("x" * 70_000 + end) for end in "ab")
    assert first != second and len(first) < 256


@given(st.text(st.characters(), max_size=300))
def test_a_slug_is_safe_in_a_file_name(name):
    assert re.fullmatch(r"[\w-]+", slug(name)) and len(slug(name).encode()) <= 64


@given(st.sets(st.text("a1. /-_é", max_size=6) | st.text(max_size=2).map(("x" * 70).__add__)))
def test_distinct_names_have_distinct_slugs(names):
    names |= {"Room 1.01", "Room 1.02", "a/hall.mp4", "b/hall.mp4", "hall"}
    assert len({slug(name) for name in names}) == len(names)


def test_a_plain_name_is_its_own_slug():
    assert [slug(name) for name in ("hall", "front-door_2")] == ["hall", "front-door_2"]
    assert re.fullmatch("Room-1-01-[0-9a-f]{8}", slug("Room 1.01"))
