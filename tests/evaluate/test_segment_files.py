import json

import pytest

from actedge.evaluate.datasets.segments import (
    FOR_TRAINING,
    Action,
    distinct,
    read_annotations,
    write_predictions,
)
from actedge.evaluate.datasets.videos import find_named_video
from actedge.runtime import ActedgeError


def database(tmp_path, **videos):
    entries = {
        name: {"subset": subset, "annotations": [{"label": "dive", "segment": s} for s in segments]}
        for name, (subset, *segments) in videos.items()
    }
    text = json.dumps({"version": "x", "database": entries}, indent=1).replace("\n", "\r\n")
    (tmp_path / "a.json").write_bytes(text.encode("utf-8-sig"))
    return tmp_path / "a.json"


@pytest.mark.parametrize(
    "subsets", [{"a": "Validation", "b": "Test"}, {"a": "training", "b": "validation"}]
)
def test_each_data_set_is_trained_and_scored_on_its_usual_subsets(tmp_path, subsets):
    path = database(tmp_path, **{k: (v, [1, 2]) for k, v in subsets.items()}, c=("testing",))
    assert list(read_annotations(path, usual=FOR_TRAINING)) == ["a"]
    assert list(read_annotations(path)) == ["b"]
    assert list(read_annotations(path, subsets["a"].upper())) == ["a"]
    with pytest.raises(ActedgeError, match=r"called testing\. Name one of these: .*validation"):
        read_annotations(path, "testing")


def test_repeated_and_empty_actions_are_read_and_can_be_left_out(tmp_path):
    path = database(tmp_path, a=("test", ["1.5", "3"], [1.5004, 3], [7, 7], [1.5, 4]), b=("test",))
    videos = read_annotations(path)
    assert (len(videos["a"]), videos["b"]) == (4, [])
    assert distinct(videos["a"]) == [Action("dive", 1.5, 3), Action("dive", 1.5, 4)]


@pytest.mark.parametrize("segment", [[3, 1], [1], [1, "soon"], [1, "nan"], None])
def test_a_bad_segment_names_its_video(tmp_path, segment):
    with pytest.raises(ActedgeError, match=r"a\.json, video b: "):
        read_annotations(database(tmp_path, a=("test", [1, 2]), b=("test", segment)))


@pytest.mark.parametrize("text", ["", "[]", '{"results": {}}', '{"database": {"a": '])
def test_other_json_is_refused(tmp_path, text):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(ActedgeError, match="not in ActivityNet's format"):
        read_annotations(tmp_path / "a.json")


def test_thumos_text_files(tmp_path):
    (tmp_path / "Cliff_Diving_test.txt").write_bytes(b"\xef\xbb\xbfv1  2.5 4\r\n\r\nv2\t1 2\r\n")
    (tmp_path / "Diving_Test.TXT").write_text("v1 2.5 4\n")
    (tmp_path / "Diving_val.txt").write_text("v0 0 1")
    (tmp_path / "Ambiguous_test.txt").write_text("v3 0 1\n")
    assert read_annotations(tmp_path) == {
        "v1": [Action("Cliff_Diving", 2.5, 4), Action("Diving", 2.5, 4)],
        "v2": [Action("Cliff_Diving", 1, 2)],
    }
    assert read_annotations(tmp_path, usual=FOR_TRAINING) == {"v0": [Action("Diving", 0, 1)]}
    (tmp_path / "Diving_val.txt").write_text("v0 0 1\nv0 5 4\nv0 5\n")
    with pytest.raises(ActedgeError, match=r"(?s)line 2: Diving cannot last.*line 3: expected"):
        read_annotations(tmp_path)


def test_activitynet_videos_are_found_with_their_prefix(tmp_path):
    (tmp_path / "v_-a1.mkv").touch()
    assert find_named_video([tmp_path], "-a1") == tmp_path / "v_-a1.mkv"
    assert find_named_video([tmp_path], "b") is None


def test_predictions_have_the_fields_that_the_official_evaluator_needs(tmp_path):
    write_predictions(tmp_path / "p.json", {"a": [Action("dive", 1.0, 2.5, 0.5)], "b": []})
    assert json.loads((tmp_path / "p.json").read_text()) == {
        "version": "VERSION 1.3",
        "external_data": {},
        "results": {"a": [{"segment": [1, 2.5], "label": "dive", "score": 0.5}], "b": []},
    }
