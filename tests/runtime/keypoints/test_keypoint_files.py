import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from actedge.common.errors import ActedgeError
from actedge.runtime.keypoints import npz
from actedge.runtime.keypoints.file import KeypointFile, keypoint_sources
from actedge.runtime.outputs import FramesWriter, OutputSettings, open_outputs
from actedge.runtime.results import FrameResult, People

PERSON = {"track": 4, "keypoints": [[10, 20, 0.9], [30, 5, 0.5], [99, 99, 0.1]]}


def line(time_s=0, people=(PERSON,), **fields):
    return json.dumps({"time_s": time_s, "width": 64, "height": 48, "people": people, **fields})


@given(counts=st.lists(st.integers(0, 3), min_size=1, max_size=4), extent=st.sampled_from([2, 900]))
def test_frames_output_reads_back(tmp_path_factory, counts, extent):
    path, random, written = tmp_path_factory.mktemp("k") / "f.jsonl", np.random.default_rng(0), []
    with FramesWriter(path) as output:
        for index, count in enumerate(counts):
            keypoints = np.float32(random.random((count, 17, 3)) * (extent, extent, 1))
            boxes, scores = np.float32(random.random((count, 4)) * extent), keypoints[:, 0, 2]
            written.append(People(np.arange(count), boxes, scores, keypoints, boxes[:, :0], ()))
            output.write(FrameResult("a.mp4", index, index / 4, (48, 64), written[-1]))
    file = KeypointFile(path)
    assert (file.name, file.frame_count) == (str(path), len(counts))
    for index, (frame, people) in enumerate(zip(file, written, strict=True)):
        assert (frame.index, frame.time_s, frame.size_hw) == (index, index / 4, (48, 64))
        assert_array_equal(frame.tracks, people.tracks)
        assert_allclose(frame.scores, people.scores, atol=1e-4)
        assert_allclose(frame.boxes_xyxy, people.boxes_xyxy, atol=extent * 1e-4)
        assert_allclose(frame.keypoints.ravel(), people.keypoints.ravel(), atol=extent * 1e-4)


def test_a_file_from_windows_without_boxes(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(f"\ufeff{line(0, [])}\r\n\r\n{line(1, width=64.0)}".encode())
    empty, frame = KeypointFile(tmp_path / "a.jsonl")
    assert empty.keypoints.shape == (0, 3, 3) and frame.index == 1
    assert frame.boxes_xyxy.tolist() == [[10, 5, 30, 20]] and frame.scores.tolist() == [1]


def test_interleaved_sources_are_kept_apart(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text("\n".join(line(t, source=s) for s, t in zip("abab", (0, 0, 1, 2), strict=True)))
    found = {file.name: [frame.time_s for frame in file] for file in keypoint_sources(path)}
    assert found == {f"{path}#a": [0, 1], f"{path}#b": [0, 2]}
    with pytest.raises(ActedgeError, match="holds 2 sources"):
        KeypointFile(path)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        # A line that was merely cut is no error: a live run leaves one whenever it is killed.
        (line(1)[:-9] + "}", "malformed"),
        (line(float("nan")), "malformed"),
        (line(0), "must rise"),
        (line(1, width=0), r"\$\.width"),
        ('{"time_s": 1, "people": []}', "missing required field `width`"),
        (line(1, [PERSON, PERSON]), "same track"),
        (line(1, [{"track": 1, "keypoints": [[1, 2, 3]]}]), "1 keypoints, but others have 3"),
        (line(1, [{"track": 1, "keypoints": [[1, 2]]}]), r"keypoints\[0\]"),
        (line(1, [{"track": 1, "keypoints": [[1, 2, "nan"]]}]), r"keypoints\[0\]\[2\]"),
    ],
)
def test_a_bad_line_is_named(tmp_path, second, message):
    (tmp_path / "a.jsonl").write_text(f"{line()}\n\n{second}\n")
    with pytest.raises(ActedgeError, match=rf"a\.jsonl, line 3: .*{message}"):
        list(KeypointFile(tmp_path / "a.jsonl"))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", "", "is empty"),
        ("a.jsonl", "\n", "no frames"),
        ("a.jsonl", line()[:-9], "line 1: .*truncated"),
        ("a.jsonl", json.dumps(json.loads(line()), indent=1), "line 1: .*one frame"),
        ("a.jsonl", line(0, [{"track": 1, "keypoints": []}]), "pose stage"),
        ("a.npz", "text", "not an .npz"),
    ],
)
def test_a_file_without_keypoints_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ActedgeError, match=message):
        KeypointFile(tmp_path / name)


def test_a_last_line_that_was_cut_is_left_out(tmp_path, caplog):
    last = line(2)
    for length in range(1, len(last)):
        caplog.clear()
        (tmp_path / "a.jsonl").write_text(f"{line(0)}\n{line(1)}\n{last[:length]}")
        assert [frame.time_s for frame in KeypointFile(tmp_path / "a.jsonl")] == [0, 1]
        assert "cut short in line 3" in caplog.text


def test_a_line_that_was_cut_anywhere_costs_only_itself(tmp_path, caplog):
    fields = {"source": 'é"}\x01', "unix_s": -1e-07}
    cut = json.dumps(json.loads(line(1, **fields)), ensure_ascii=False).encode()
    first, last = (line(time_s, **fields).encode() for time_s in (0, 2))
    for torn in [*(cut[:length] for length in range(1, len(cut))), bytes(9), cut[:9] + bytes(9)]:
        for lines in [first, torn, last], [torn, first, last], [first, last, torn, b""]:
            caplog.clear()
            (tmp_path / "a.jsonl").write_bytes(b"\n".join(lines))
            assert [frame.time_s for frame in KeypointFile(tmp_path / "a.jsonl")] == [0, 2]
            assert f"cut short in line {lines.index(torn) + 1}." in caplog.text


def test_each_run_of_a_live_file_is_a_sequence_of_its_own(tmp_path):
    path = tmp_path / "f.jsonl"
    keypoints = np.ones((1, 17, 3), np.float32)
    person = People(
        np.arange(1), keypoints[:, :4, 0], keypoints[:, 0, 0], keypoints, np.ones((1, 0)), ()
    )
    runs = [[1, 2, 3], [0.5, 1.5], [7, 8]]  # The last camera was slow to connect.
    for times_s in runs:
        with open_outputs(
            OutputSettings(frames=str(path)), live=True, sources=["a", "b"]
        ) as output:
            for frame, time_s in enumerate(times_s):
                for source in "ab":
                    output.write(FrameResult(source, frame, time_s, (48, 64), person, unix_s=1e9))
        with path.open("ab") as file:
            file.write(b'{"source":"a","fra')
    found = {file.name: [frame.time_s for frame in file] for file in keypoint_sources(path)}
    assert found == {
        f"{path}#{source}{run}": times_s
        for source in "ab"
        for run, times_s in zip(("", "#2", "#3"), runs, strict=True)
    }


def test_too_many_people_are_refused_before_any_frame_is_read(tmp_path):
    crowd = [PERSON | {"track": track} for track in range(65)]
    (tmp_path / "a.jsonl").write_text(f"{line(0, crowd[:64])}\n{line(1, crowd)}")
    keypoints = np.ones((2, 65, 17, 3))
    keypoints[0, 0] = 0
    np.savez(tmp_path / "a.npz", keypoints=keypoints)
    for name, place in [("a.jsonl", "line 2"), ("a.npz", "frame 1")]:
        with pytest.raises(ActedgeError, match=f"{place} has 65 people, over the limit of 64"):
            KeypointFile(tmp_path / name)


def test_an_archive_of_several_people(tmp_path):
    keypoints = np.tile(np.float64(PERSON["keypoints"]), (3, 2, 1, 1))
    keypoints[1, 0], keypoints[2] = 0, np.nan
    np.savez_compressed(tmp_path / "a.npz", keypoints=keypoints, fps=4, image_hw=(48, 64))
    frames = list(KeypointFile(tmp_path / "a.npz"))
    assert [(f.time_s, f.tracks.tolist()) for f in frames] == [(0, [0, 1]), (0.25, [1]), (0.5, [])]
    assert frames[1].size_hw == (48, 64) and frames[1].boxes_xyxy.tolist() == [[10, 5, 30, 20]]
    assert frames[2].boxes_xyxy.shape == (0, 4) and frames[2].keypoints.dtype == np.float32


def test_an_archive_of_one_person_says_what_it_assumes(tmp_path, caplog):
    np.savez(tmp_path / "a.npz", keypoints=np.ones((2, 17, 3)), time_s=[0, 0.7])
    _, frame = KeypointFile(tmp_path / "a.npz")
    assert (frame.time_s, frame.size_hw, frame.keypoints.shape) == (0.7, (1080, 1920), (1, 17, 3))
    assert "no image_hw" in caplog.text


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"keypoints": np.ones((2, 17, 2))}, "has the shape"),
        ({"keypoints": np.ones((0, 17, 3))}, "no frames"),
        ({"keypoints": np.ones((99, 17, 3))}, "over the limit"),
        ({"keypoints": np.array([{}])}, "plain arrays"),
        ({"fps": "thirty"}, "not numbers"),
        ({"fps": 0}, "fps must be"),
        ({"time_s": [1, 1]}, "2 rising numbers"),
        ({"image_hw": [48, 64, 3]}, "image_hw must be"),
    ],
)
def test_a_bad_archive_is_refused(tmp_path, monkeypatch, arrays, message):
    monkeypatch.setattr(npz, "MAX_BYTES", 10_000)
    np.savez(tmp_path / "a.npz", **{"keypoints": np.ones((2, 17, 3)), **arrays})
    with pytest.raises(ActedgeError, match=message):
        KeypointFile(tmp_path / "a.npz")
