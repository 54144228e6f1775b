from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actedge.common.errors import ActedgeError
from actedge.evaluate.datasets import ava


def read(reader, folder, text):
    (folder / "file").write_bytes(text.encode())
    return reader(folder / "file")


@given(
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from(["\n", "\r\n", "\r", ",,\n", "\n\n"]),
    st.sampled_from([",", ", "]),
    st.sampled_from(["{}", '"{}"']),
)
def test_csv_as_people_save_it(tmp_path_factory, mark, newline, comma, cell):
    rows = [["-5KQ", "0902", 0.1, 0.2, 0.3, 0.4, 80, 1], ["-5KQ", 902, 0, 0, 1, 1, 9], ["b", 903]]
    text = mark + newline.join(comma.join(map(cell.format, row)) for row in rows)
    assert read(ava.read_ava_csv, tmp_path_factory.getbasetemp(), text) == {
        ("-5KQ", 902): [[0.1, 0.2, 0.3, 0.4, 80], [0, 0, 1, 1, 9]],
        ("b", 903): [],
    }


@pytest.mark.parametrize("name", ["a;b", "a\tb"])
def test_another_separator_in_a_name_is_text(tmp_path, name):
    assert list(read(ava.read_ava_csv, tmp_path, f"{name},902,0,0,1,1,9")) == [(name, 902)]


def test_both_forms_of_label_map(tmp_path):
    text = """# item { name: "old" id: 2 }
    item { name: "watch (e.g., TV)" id: 61 }
    label {
      label_id: 1
      name: "bend/bow (at the waist)"
      label_type: PERSON_MOVEMENT
    }"""
    names = read(ava.read_label_map, tmp_path, text)
    assert names == {61: "watch (e.g., TV)", 1: "bend/bow (at the waist)"}
    assert ava.class_columns(["bend/bow", *"x" * 59, "watch"], names, names) == {1: 0, 61: 60}
    with pytest.raises(ActedgeError, match=r"no label for .*'watch .*' \(61\)"):
        ava.class_columns(["bend/bow", *"x" * 79], names, names)


def test_classes_are_found_by_name_whatever_their_ids():
    names = {11: "Sit", 12: "stand", 14: "kick (an object)", 15: "kick (a person)"}
    labels = ["kick (a person)", "stand", "sit"]
    assert ava.class_columns(labels, names, {11, 12, 15}) == {11: 2, 12: 1, 15: 0}
    with pytest.raises(ActedgeError, match="an object"):
        ava.class_columns(labels, names, {14})


def test_sixty_classes_count_by_default():
    assert ava.class_columns("x" * 80, None, ()) == {n: n - 1 for n in ava.EVALUATED_IDS}
    reordered = list(ava.official_names().values())[::-1]
    assert ava.class_columns(reordered, None, ()) == {n: 80 - n for n in ava.EVALUATED_IDS}
    assert len(ava.EVALUATED_IDS) == 60
    with pytest.raises(ActedgeError, match="24 labels"):
        ava.class_columns("x" * 24, None, ())


@pytest.mark.parametrize(("rivals", "official"), [(49, 1), (50, 0)])
def test_the_official_score_keeps_fifty_rows_of_the_evaluated_classes(rivals, official):
    box, columns = [0.2, 0.2, 0.6, 0.8], ava.class_columns("x" * 80, None, ())
    scores = np.zeros((2, 80))
    scores[:, [n - 1 for n in range(1, 81) if n not in columns]] = 0.9
    scores[0, [n - 1 for n in sorted(columns)[1 : rivals - 9]]] = 0.5
    scores[1, [n - 1 for n in sorted(columns)[1:11]]] = 0.5
    scores[0, 0] = 0.2
    given = {("a", 902): [[*box, 1]]}, {("a", 902): (np.array([box, box]), scores)}, "x" * 80
    assert ava.ava_map(*given, columns, ava.OFFICIAL_ROWS).mean == official
    assert ava.ava_map(*given, columns).mean == 1


@pytest.mark.parametrize(
    ("reader", "text", "message"),
    [
        (ava.read_ava_csv, "a,902\na,902,0,0,1", "line 2: expected"),
        (ava.read_ava_csv, "a,902,10,10,90,90,1,0", "fractions of the frame"),
        (ava.read_ava_csv, "a,902.5,0,0,1,1,1,0", "second must be a whole number"),
        (ava.read_ava_csv, "a,902,0,0,1,1,sit,0", "class must be a number, not 'sit'"),
        (ava.read_ava_csv, ",902", "the video is missing"),
        (ava.read_ava_csv, "a 902", "the values are .'a 902'"),
        (ava.read_ava_csv, "\n", "no annotations"),
        (ava.read_exclusions, "a,902,0,0,1,1,1,0", "line 1: expected `video,second`"),
        (ava.read_label_map, 'item { name: "a" id: 1 }\nitem { name: "b" }', "line 2"),
        (ava.read_label_map, 'item { name: "a" id: 1 }\nitem { name: "b" id: 1', "line 2"),
        (ava.read_label_map, "sit\nstand", "no labels"),
    ],
)
def test_mistakes(tmp_path, reader, text, message):
    with pytest.raises(ActedgeError, match=message):
        read(reader, tmp_path, text)


def film(length_s):
    for time_s in np.arange(0, length_s, 0.7):
        people = SimpleNamespace(boxes_xyxy=np.array([[0, 0, 100, 100]]), actions=time_s)
        yield SimpleNamespace(source="film", time_s=time_s, size_hw=(100, 200), people=people)


@pytest.mark.parametrize(("length_s", "times_s"), [(901, [2.1, 4.9]), (4000, [902.3, 905.1])])
def test_key_frames_of_a_cut_and_of_a_whole_film(length_s, times_s):
    boxes, found_s = zip(*ava.detect_key_frames(film(length_s), [902, 905]), strict=True)
    assert found_s == pytest.approx(times_s)
    assert boxes[0].tolist() == [[0, 0, 0.5, 1]]


def test_a_truncated_film_is_refused():
    with pytest.raises(ActedgeError, match="second 1200"):
        ava.detect_key_frames(film(1000), [1200])
