"""What no output may cost: finished results, and inputs."""

import json
from pathlib import Path

import PIL.Image
import pytest

from actedge.cli import main
from actedge.common.errors import ActedgeError
from actedge.runtime.outputs import EvidenceSettings, OutputSettings, TubesWriter, open_outputs
from actedge.runtime.results import Event
from actedge.runtime.video import VideoFile


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in "frames", "videos", "poses", "linked":
        Path(folder).mkdir()
    PIL.Image.new("RGB", (8, 8)).save("frames/1.png")
    PIL.Image.new("RGB", (8, 8)).save("original.png")
    Path("linked/1.png").symlink_to("../original.png")
    Path("shortcut").symlink_to("frames")
    Path("videos/a.mp4").write_text("video")
    Path("poses/a.jsonl").write_text("poses")


def contents():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def settings_of(kind, path):
    return OutputSettings(**{kind: EvidenceSettings(folder=path) if kind == "evidence" else path})


def test_a_stopped_run_keeps_the_finished_results_and_marks_its_own(make_result):
    files = {"frames": "f.jsonl", "tubes": "t.json", "events": "e.jsonl", "video": "v.mp4"}
    settings = OutputSettings(**files, evidence=EvidenceSettings(folder="clips"))

    def run(frames, stopped):
        with open_outputs(settings, live=False, sources=["a.mp4"]) as outputs:
            for index in range(frames):
                events = [] if index else [Event("start", "a.mp4", 0, 3, "fall", 0.9)]
                outputs.write(make_result(index, index / 8, grey=9, events=events))
            if stopped:
                outputs.cut_short()
        return contents()

    finished = run(8, stopped=False)
    for frames, mark in (3, "partial"), (2, "partial-2"):
        now = run(frames, stopped=True)
        assert now.items() >= finished.items()
        assert now.keys() - finished.keys() == {
            name.replace(".", f".{mark}.") for name in files.values()
        }
        assert (
            len(list(VideoFile(f"v.{mark}.mp4"))) == now[f"f.{mark}.jsonl"].count(b"\n") == frames
        )
        finished = now


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(
    ("given", "source", "kind", "path"),
    [
        ("frames", "frames", "tubes", "frames/1.png"),
        ("frames", "hall", "frames", "shortcut/1.png"),
        ("frames", "frames", "events", "frames/2.png"),
        ("frames", "frames", "tubes", "frames/tubes.json"),
        ("frames", "frames", "video", "frames/out/v.mp4"),
        ("frames", "frames", "evidence", "frames"),
        ("linked", "linked", "tubes", "original.png"),
        ("linked", "linked", "tubes", "linked/1.png"),
        ("videos", "hall", "video", "videos/a.mp4"),
        ("videos", "videos/a.mp4", "video", "videos/out.mp4"),
        ("videos", "videos/a.mp4", "evidence", "videos/clips"),
        ("poses", "poses/a.jsonl#hall", "frames", "poses/b.jsonl"),
    ],
)
def test_no_output_replaces_an_input_or_lies_among_them(given, source, kind, path, live):
    before = contents()
    with (
        pytest.raises(ActedgeError, match=r"also an input|among the inputs"),
        open_outputs(settings_of(kind, path), live=live, sources=[source], inputs=[given]),
    ):
        pass
    assert contents() == before


@pytest.mark.parametrize(
    ("given", "source", "kind", "path"),
    [
        ("videos", "videos/a.mp4", "events", "videos/events.jsonl"),
        ("videos/a.mp4", "videos/a.mp4", "video", "videos/out.mp4"),
        ("frames", "frames", "tubes", "frames.json"),
        ("poses", "poses/a.jsonl", "video", "poses/out.mp4"),
        ("original.png", "videos", "evidence", "videos"),  # A source with a folder's name.
    ],
)
def test_other_places_near_the_inputs_are_free(make_result, given, source, kind, path):
    before, events = contents(), [Event("start", source, 0, 3, "fall", 0.9)]
    with open_outputs(settings_of(kind, path), live=False, sources=[source], inputs=[given]) as out:
        out.write(make_result(source=source, events=events))
    assert contents().items() > before.items()


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("kind", ["frames", "tubes", "events"])
def test_json_never_replaces_footage_that_an_option_took_for_its_name(kind, live):
    Path("first.MP4").write_bytes(b"footage")
    before = contents()
    with (
        pytest.raises(ActedgeError, match="it is a video or an image"),
        open_outputs(settings_of(kind, "first.MP4"), live=live, sources=["second.mp4"]),
    ):
        pass
    assert contents() == before


def test_a_writer_from_python_spares_the_frames_too(make_result):
    before = contents()
    with pytest.raises(ActedgeError, match="among the inputs"), TubesWriter("frames/1.png") as out:
        out.write(make_result(source="frames"))
    assert contents() == before


@pytest.mark.parametrize("live", [False, True])
def test_any_text_can_name_a_source_and_each_gets_its_own_files(make_result, live):
    Path("original.png").unlink()  # Or "." would name a folder of frames.
    odd = [
        "hall\0",
        "a/\0",
        "",
        ".",
        "..",
        "/",
        "\n",
        "x" * 5000,
        "é" * 200,
        "Room 1.01",
        "Room 1.02",
    ]
    sources = [*odd, *(f"poses/a.jsonl#{name}" for name in odd)]
    clips = EvidenceSettings(folder="out/clips")
    settings = OutputSettings(frames="out/f.jsonl", video="out/v.mp4", evidence=clips)
    with open_outputs(settings, live=live, sources=sources) as outputs:
        for source in sources:
            outputs.write(make_result(source=source, events=[Event("start", source, 0, 3, "a", 1)]))
    lines = Path("out/f.jsonl").read_text().splitlines()
    assert [json.loads(line)["source"] for line in lines] == sources
    assert len(list(Path("out").glob("v-*.mp4"))) == len(sources)
    assert len({path.name.rpartition("_")[0] for path in Path("out/clips").iterdir()}) == len(
        sources
    )
    assert len(list(Path("out").glob("v-Room?1?0[12]*.mp4"))) == 2


@pytest.mark.parametrize("predictions", ["videos/a.mp4", "poses/jump.txt"])
def test_predictions_replace_neither_a_video_nor_its_annotations(capsys, predictions):
    Path("poses/jump.txt").write_text("a 1 2")
    assert main(["eval", "B", "thumos14", "videos", "poses", "--predictions", predictions]) == 1
    assert f"Cannot write {predictions}" in capsys.readouterr().err
