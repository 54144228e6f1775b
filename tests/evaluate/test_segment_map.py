import json

import pytest

from actedge.evaluate.datasets.segments import Action, average_map, read_annotations, segment_map


@pytest.mark.parametrize("index", range(6))
def test_map_equals_the_official_evaluators(test_data, tmp_path, index):
    cases = json.loads((test_data / "reference/tad/golden/map_cases.json").read_text())
    assert len(cases) == 6
    case, expected = cases[index], cases[index]["expected"]
    (tmp_path / "truth.json").write_text(json.dumps(case["ground_truth"]))
    found = {
        video: [Action(each["label"], *each["segment"], each["score"]) for each in results]
        for video, results in case["predictions"]["results"].items()
    }
    truth = read_annotations(tmp_path / "truth.json", "validation")
    scores = segment_map(truth, found, case["tiou_thresholds"])
    for label, precisions in expected["ap"].items():
        assert [each.by_label[label] for each in scores.values()] == pytest.approx(precisions)
    assert [each.mean for each in scores.values()] == pytest.approx(expected["mAP"])
    assert average_map(scores) == pytest.approx(expected["average_mAP"])


def test_a_repeated_truth_must_be_found_twice(tmp_path):
    video = {"annotations": [{"label": "dive", "segment": [4, 6]}] * 2}
    (tmp_path / "truth.json").write_text(json.dumps({"database": {"v": video}}))
    truth = read_annotations(tmp_path / "truth.json")
    assert segment_map(truth, {"v": [Action("dive", 4, 6)]}, [0.5])[0.5].mean == 0.5
