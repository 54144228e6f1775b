import shutil

import pytest

from actedge.cli import main
from actedge.scenes import Scene
from support.scenes import write_scene

FILES = ("frames.jsonl", "tubes.json", "events.jsonl")


@pytest.fixture(scope="package")
def originals(tmp_path_factory):
    """Three videos, of which two share a name and the name of their folder."""
    folder = tmp_path_factory.mktemp("originals")
    for seed, name in enumerate(("north/cam/a.mp4", "south/cam/a.mp4", "south/cam/día 2/b.mp4"), 1):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_scene(folder / name, Scene(seed, duration_s=1.6, people=2))
    return folder


@pytest.fixture(scope="package")
def expected(originals, starter_bundle, tmp_path_factory):
    """What `actedge run` writes for each video, with its default number of threads."""
    results = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(originals)
        for video in sorted(originals.rglob("*.mp4")):
            name, out = str(video.relative_to(originals)), tmp_path_factory.mktemp("run")
            options = [f"--{file.partition('.')[0]}={out / file}" for file in FILES]
            assert main(["run", str(starter_bundle), name, "--backend=onnxruntime", *options]) == 0
            results[name] = {file: (out / file).read_bytes() for file in FILES}
    assert all(b'"keypoints":[[' in files["frames.jsonl"] for files in results.values())
    assert any(files["events.jsonl"] for files in results.values())
    return results


@pytest.fixture
def footage(originals, tmp_path, monkeypatch):
    """The working directory, with a copy of the videos in it."""
    folder = shutil.copytree(originals, tmp_path / "footage")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def written(footage):
    """Reads the results that the folder `out` has for each video, where the docs say they are."""

    def read():
        top = footage.joinpath("out", *footage.resolve().parts[1:])
        return {
            str(done.parent.relative_to(top)): {
                file: (done.parent / file).read_bytes()
                for file in FILES
                if (done.parent / file).exists()
            }
            for done in top.rglob("done.json")
        }

    return read
