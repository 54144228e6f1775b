"""What users stored with release 0.2.0 opens whole, and gives the values that it gave.

`stored-0.2.0.tar.xz` was written by that release, and stands for files that users hold: never make
it again. Its `answers/` has what the release read or computed from the rest. Only the names of the
TensorBoard logs and the paths of the evidence clips were changed, to leave out the machine's own.
Results and archives come from the bundle of format 1, on `footage/hall.mp4` with `rules.toml`.
"""

import json
import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from actedge.runtime import Pipeline, load_config
from actedge.runtime.analyses.clips import Describer, Index
from actedge.runtime.live import Replay
from actedge.runtime.outputs import OutputSettings, open_outputs

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def stored(own_folder):
    for path in (HERE / "stored-0.2.0.tar.xz", next(HERE.parent.rglob("format-1.tar.xz"))):
        with tarfile.open(path) as archive:
            archive.extractall(filter="data")


def read(path):
    text = Path(path).read_text()
    return json.loads(text) if path.endswith(".json") else list(map(json.loads, text.splitlines()))


def assert_holds(now, then, tolerance=0, place=""):
    """`now` has every value of `then`. It may have gained keys, and may be an object."""
    if isinstance(then, dict):
        for key, value in then.items():
            found = now[key] if isinstance(now, dict) else getattr(now, key)
            assert_holds(found, value, tolerance, f"{place}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), place
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, tolerance, f"{place}[{index}]")
    elif isinstance(then, float):
        assert now == pytest.approx(then, abs=tolerance), place
    else:
        assert (os.fspath(now) if isinstance(now, Path) else now) == then, place


def test_a_site_config(monkeypatch):
    monkeypatch.setenv("HALL_PASSWORD", "p@ss/word")
    assert_holds(load_config("site.toml"), read("answers/site.json"))


@pytest.mark.slow
def test_a_recipe(actedge):
    actedge("export", "recipe.toml", "-o", "exported")
    assert_holds(read("exported/manifest.json"), read("answers/manifest.json"))


def test_a_trained_folder(actedge):
    actedge("export", "finished/recipe.toml", "-o", "exported", "--precision", "fp32")
    actedge("run", "exported", "skeletons/wave/0.npz", "--frames", "now.jsonl")
    assert_holds(read("now.jsonl"), read("answers/finished.jsonl"), 1e-3)


@pytest.mark.slow
def test_an_interrupted_training_resumes_where_it_stopped(actedge):
    """It is the run that gave `finished/`, stopped two steps before its end."""
    from torch.optim.optimizer import register_optimizer_step_post_hook

    steps = []
    with register_optimizer_step_post_hook(lambda *_: steps.append(1)):
        actedge("train", "skeleton.toml", "--data", "skeletons", "-o", "interrupted")
    assert len(steps) == 2
    for stream in ("joint", "bone"):
        now, then = (
            load_file(f"{run}/{stream}.safetensors") for run in ("interrupted", "finished")
        )
        # Adam turns the rounding of a gradient that is truly zero into a whole step.
        errors = np.concatenate([np.abs(now[key] - then[key]).ravel() for key in then])
        assert np.median(errors) < 1e-5


def test_a_clip_index_serves_a_new_export_of_its_network(actedge):
    actedge("export", "c3d/recipe.toml", "-o", "exported", "--precision", "fp32")
    with Describer("exported") as describer:
        query = describer.describe("videos/down/0.mp4")
    now = {"best": query.best(3), "matches": Index.load("index.npz").search(query, 6)}
    assert_holds(now, read("answers/search.json"), 1e-3)


@pytest.mark.parametrize(
    ("sample", "options"), [("plain", []), ("with-rules", ["--config", "rules.toml"])]
)
def test_an_archive_is_up_to_date(actedge, sample, options):
    def state():
        return {path.name: (path.stat().st_mtime_ns, path.read_bytes()) for path in place.iterdir()}

    place = Path("results", *Path("footage/hall.mp4").resolve().parts[1:])
    shutil.copytree(f"archive/{sample}", place)
    before = state()
    actedge("archive", "bundle", "footage", "-o", "results", *options)
    assert state() == before
    assert list(Path("results").rglob("done.json")) == [place / "done.json"]


@pytest.mark.parametrize("run", ["file", "live"])
def test_frames_are_read_back(actedge, run):
    actedge("run", "bundle", f"{run}/frames.jsonl", "--frames", "now.jsonl")
    assert_holds(read("now.jsonl"), read(f"answers/{run}-frames.jsonl"), 1e-3)


def test_a_file_gives_the_events_and_ids_that_it_gave(actedge):
    outputs = "--frames", "frames.jsonl", "--tubes", "tubes.json", "--events", "events.jsonl"
    options = "--config", "rules.toml", "--evidence", "clips"
    actedge("run", "bundle", "footage/hall.mp4", *outputs, *options)
    now, then = read("events.jsonl"), read("file/events.jsonl")
    for event, earlier in zip(now, then, strict=True):
        if earlier.pop("clip", None):
            assert Path(event["clip"]).is_file()
    assert_holds(now, then, 1e-2)
    # The seeded pose network's joints, and all that follows from them, depend on OpenCV's version.
    for name in ("frames.jsonl", "tubes.json"):
        assert read(name)[0].keys() >= read(f"file/{name}")[0].keys()


def run_hall(settings, live):
    source = Replay("footage/hall.mp4") if live else "footage/hall.mp4"
    with (
        open_outputs(settings, live=live, sources=["hall"]) as outputs,
        Pipeline("bundle", config="rules.toml") as pipeline,
    ):
        for result in pipeline.run({"hall": source}):
            outputs.write(result)
            if any(event.type == "start" for event in result.events) or result.time_s > 30:
                pipeline.stop()


def test_a_live_run_goes_on_from_the_results_of_an_earlier_one():
    paths = {"frames": "live/frames.jsonl", "events": "live/events.jsonl"}
    before = {path: read(path) for path in paths.values()}
    tubes = read("live/tubes.json")
    run_hall(OutputSettings(tubes="live/tubes.json", **paths), live=True)
    for path, lines in before.items():
        assert read(path)[: len(lines)] == lines
        assert read(path)[len(lines)].keys() >= lines[0].keys()
    (set_aside,) = Path("live").glob("tubes.*Z.json")
    assert read(str(set_aside)) == tubes


@pytest.mark.parametrize("run", ["file", "live"])
def test_earlier_evidence_clips_count_towards_the_quota(run):
    oldest, newer = sorted(Path(run, "clips").iterdir())
    for age, clip in enumerate((newer, oldest)):
        os.truncate(clip, 2**19)
        os.utime(clip, (1_700_000_000 - age,) * 2)
    Path("clips.toml").write_text(f'[outputs.evidence]\nfolder = "{run}/clips"\nquota_mib = 1')
    run_hall(load_config("clips.toml").outputs, live=run == "live")
    assert (oldest.exists(), newer.exists()) == (False, True)
