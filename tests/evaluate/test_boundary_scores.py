import json
import logging
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actedge.evaluate.analyses.boundaries import DISTANCES, Curve, best_level, count_hits
from actedge.evaluate.datasets.boundaries import RatedVideo, read_boundaries, read_kinetics_gebd
from actedge.runtime import ActedgeError
from actedge.runtime.analyses.boundaries import BoundarySettings
from actedge.runtime.video import write_video

TIMES = st.lists(st.floats(0, 10), max_size=8).map(sorted)


def test_scores_are_those_of_the_challenge_evaluator(test_data, tmp_path):
    cases = json.loads((test_data / "reference/gebd/golden/f1_cases.json").read_text())
    assert len(cases) == 9
    for case in cases:
        (tmp_path / "truth.pkl").write_bytes(pickle.dumps(case["ground_truth"]))
        truth = read_kinetics_gebd(tmp_path / "truth.pkl")
        assert list(DISTANCES) == case["rel_dis"]
        counts = [count_hits(truth, case["predictions"], distance) for distance in DISTANCES]
        for measure, expected in case["expected"].items():
            actual = [getattr(each, measure) for each in counts]
            assert actual == pytest.approx(expected, abs=1e-9), (case["name"], measure)


@given(TIMES, TIMES)
def test_nothing_is_hit_twice_and_the_truth_hits_itself(boundaries, found):
    truth = {"v": RatedVideo(10, [boundaries])}
    assert count_hits(truth, {"v": found}).hits <= min(len(boundaries), len(found))
    assert count_hits(truth, {"v": boundaries}).hits == len(boundaries)


def test_the_level_lies_midway_between_true_and_false_peaks():
    values = np.zeros(100)
    values[[20, 50, 80]] = 10, 4, 8
    truth, curves = {"v": RatedVideo(10, [[2, 8]])}, {"v": Curve(np.arange(100) / 10, values)}
    assert best_level(truth, curves, BoundarySettings(), 10) == (1, pytest.approx(6, abs=0.3))


def test_in_a_long_video_a_level_gains_nothing_from_distant_peaks():
    values = np.zeros(3000)
    values[[100, 200]] = 10, 4
    truth, curves = {"v": RatedVideo(300, [[20]])}, {"v": Curve(np.arange(3000) / 10, values)}
    assert best_level(truth, curves, BoundarySettings(), 10)[1] < 4


def entry(*raters, **more):
    return {"video_duration": 10, "substages_timestamps": list(raters), **more}


def test_raw_annotations_are_processed_by_the_benchmarks_rules(tmp_path):
    def change(label, start, end=None):
        return {"start_time": start, "end_time": end or start, "label": label}

    event, cut, fade = "EventChange: action", "ShotChangeImmediate", "ShotChangeGradualRange: fade"
    rater = [
        *(change(event, time) for time in (0.2, 1.0, 1.5, 3.4, 5.8, 9.8)),
        change(event, 8, 9),
        change(cut, 3.0),
        *(change(fade, start, end) for start, end in ((4.5, 5.2), (5.0, 5.6))),
    ]
    videos = {"three": entry(rater, [], []), "two": entry(rater, [])}
    (tmp_path / "raw.json").write_text(json.dumps(videos), "utf-8-sig")
    (marked,) = read_kinetics_gebd(tmp_path / "raw.json").values()
    assert marked.raters == [pytest.approx([1.0, 3.0, 5.05, 8.5]), [], []]


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    for name in ("a.mp4", "quiet.mp4", "class/youtube-id_000010_000020.mp4"):
        write_video(folder / name, np.zeros((10, 16, 16, 3), np.uint8), 2)
    return folder


def test_kinetics_videos_are_found_by_id_and_may_be_missing(videos, tmp_path, caplog):
    agreed = {"f1_consis": np.array([0.2, 0.9]), "f1_consis_avg": np.float64(0.55)}
    entries = {"youtube-id": entry([np.float64(1)], [2, 3.5], **agreed), "gone": entry([1])}
    (tmp_path / "k400.pkl").write_bytes(pickle.dumps(entries))
    with caplog.at_level(logging.WARNING):
        marks = read_boundaries(tmp_path / "k400.pkl", [videos])
    path = videos / "class/youtube-id_000010_000020.mp4"
    assert marks == {
        "youtube-id": RatedVideo(10, [[1], [2, 3.5]], 0.55, 1, path),
        "gone": RatedVideo(10, [[1]]),
    }
    assert "1 of the 2 videos" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "file,time\na.mp4,3.5\na.mp4,1\nquiet.mp4,\n",
        "\ufeffVideo;Time (s)\r\na.mp4;0:01\r\na.mp4;3,5\r\nquiet.mp4;\r\n",
        "file,start,end,label\na.mp4,0,1,sit\na.mp4,1.2,3.5,walk\na.mp4,3.5,5,sit\nquiet.mp4,,,sit",
    ],
)
def test_a_table_gives_times_or_the_ends_of_segments(videos, tmp_path, text):
    (tmp_path / "marks.csv").write_text(text, newline="")
    assert read_boundaries(tmp_path / "marks.csv", [videos]) == {
        "a.mp4": RatedVideo(5, [[1, 3.5]], path=videos / "a.mp4"),
        "quiet.mp4": RatedVideo(5, [[]], path=videos / "quiet.mp4"),
    }


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.csv", "file,label\na.mp4,sit", "needs a header row"),
        ("m.csv", "file,time\nb.mp4,1", "line 2: there is no video 'b.mp4'"),
        ("m.csv", "file,time\na.mp4,75", "line 2: it is at 75 s, but a.mp4 is 5.0 s long"),
        ("m.csv", "file,start,end\na.mp4,75,90", "line 2: it is at 75 s"),
        ("m.csv", "file,start,end\na.mp4,3,2", "must come after the start"),
        ("m.json", "[1]", "does not hold Kinetics-GEBD annotations"),
        ("m.json", '{"a": {"video_duration": 5}}', "video a: .*substages_timestamps"),
        ("m.json", json.dumps({"a": entry()}), "a rater's boundaries are missing"),
        ("m.json", json.dumps({"b": entry([1])}), "No video of .* such as b"),
        ("m.pkl", "damaged", "Cannot read the pickle"),
    ],
)
def test_a_mistake_is_named(videos, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ActedgeError, match=message):
        read_boundaries(tmp_path / name, [videos])
