import json
import os

import numpy as np
import pytest

from actedge.common.errors import ActedgeError
from actedge.runtime.outputs import AnnotatedVideo, EventsWriter, FramesWriter, TubesWriter
from actedge.runtime.results import Event, Tube

SINKS = [FramesWriter, TubesWriter, EventsWriter, AnnotatedVideo]


def written(sink, path, results):
    with sink(path) as output:
        for result in results:
            output.write(result)
    return path.read_text("utf-8")


def test_a_frame_line(tmp_path, make_result, make_people):
    results = [make_result(0), make_result(1, 1 / 3, people=make_people([]))]
    first, second = map(json.loads, written(FramesWriter, tmp_path / "f", results).splitlines())
    (person,) = first["people"]
    keypoints = person.pop("keypoints")
    assert len(keypoints) == 17 and keypoints[0] == [20.13, 50, 0.9]
    assert person == {
        "track": 3,
        "box_xyxy": [10, 40, 70, 90],
        "score": 0.8,
        "actions": {"walk": 0.9, "wave": 0.2},
    }
    assert second == {
        "source": "a.mp4",
        "frame": 1,
        "time_s": 0.333333,
        "width": 129,
        "height": 97,
        "people": [],
    }


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ((0.2, 0.01, 0.7), [("c", 0.7), ("a", 0.2), ("b", 0.01)]),
        ((0.001, 0.005, 0), [("b", 0.005)]),
        ((np.nan, 0.5, np.inf), [("b", 0.5)]),
        ((0, 0, 0), [("a", 0)]),
        ((), []),
    ],
)
def test_actions_are_listed_best_first(tmp_path, make_result, make_people, scores, expected):
    people = make_people([scores], tuple("abc"[: len(scores)]), box=(np.nan, 0, np.inf, 90))
    line = written(FramesWriter, tmp_path / "f", [make_result(people=people)])
    (person,) = json.loads(line)["people"]
    assert list(person["actions"].items()) == expected
    assert person["box_xyxy"] == [0, 0, 0, 90]


@pytest.mark.parametrize("count", [0, 1, 3])
def test_tubes_are_one_json_list(tmp_path, make_result, count):
    boxes = np.float32([[1.234, 2, 30, 40]] * 2)
    tube = Tube("a.mp4", np.int64(3), 'é "x"', np.float32(0.1), 4, 5, 0.4, 0.5, boxes)
    results = [make_result(), *[make_result(tubes=[tube])] * count]
    expected = {
        "source": "a.mp4",
        "track": 3,
        "label": 'é "x"',
        "score": 0.1,
        "start_frame": 4,
        "end_frame": 5,
        "start_s": 0.4,
        "end_s": 0.5,
        "boxes_xyxy": [[1.23, 2, 30, 40]] * 2,
    }
    assert json.loads(written(TubesWriter, tmp_path / "t", results)) == [expected] * count


def test_events_go_to_standard_output_at_once(capfd, make_result):
    events = [Event("start", "a.mp4", 1.5, 0, "walk", 0.75), Event("offline", "a.mp4", 2.0)]
    with EventsWriter("-") as output:
        output.write(make_result(events=events))
        start, offline = map(json.loads, capfd.readouterr().out.splitlines())
    assert offline == {"type": "offline", "source": "a.mp4", "time_s": 2}
    action = {"track": 0, "label": "walk", "score": 0.75}
    assert start == {"type": "start", "source": "a.mp4", "time_s": 1.5, **action}


def test_a_name_that_is_not_utf8_is_escaped(tmp_path, make_result):
    line = written(FramesWriter, tmp_path / "f", [make_result(source="caf\udce9.mp4")])
    assert json.loads(line)["source"] == "caf\\udce9.mp4"


@pytest.mark.parametrize("sink", SINKS)
def test_a_failed_run_keeps_the_earlier_output_and_its_own_error(tmp_path, make_result, sink):
    path = tmp_path / "out.mp4"
    path.write_text("earlier")
    with pytest.raises(OSError, match="elsewhere"), sink(path) as output:
        output.write(make_result())
        raise OSError("elsewhere")
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("sink", SINKS)
@pytest.mark.parametrize("name", ["folder.mp4", "file/out.mp4", "x" * 300 + ".mp4"], ids=len)
def test_a_bad_path_fails_on_entry(tmp_path, sink, name):
    (tmp_path / "folder.mp4").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(ActedgeError, match="Cannot write"):
        sink(tmp_path / name).__enter__()


@pytest.mark.parametrize("sink", SINKS)
@pytest.mark.parametrize("part", ["", "#camera 1"])
def test_a_source_is_never_overwritten(tmp_path, make_result, sink, part):
    path = tmp_path / "take #2.mp4"
    path.write_text("footage")
    with pytest.raises(ActedgeError, match="also an input"):
        written(sink, path, [make_result(source=os.path.relpath(path) + part)])
    assert path.read_text() == "footage"
