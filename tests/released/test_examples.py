"""Every example in release 0.2.0's docs still works as it was typed.

An example is named by its page and its block, and in a shell block by its command too: `clips-2.3`.
A test prepares the files that it names, with the starter under the name of any downloaded model,
and runs it. Whatever a test appends to a command is there to make it quick.
"""

import argparse
import ast
import hashlib
import json
import pickle
import pkgutil
import re
import shlex
import shutil
import socket
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
import onnx
import onnx.parser
import pytest
import scipy.io
from PIL import Image

from actedge.runtime import Pipeline, load_config
from actedge.runtime.video import VideoFile, write_video
from actedge.scenes import Scene

HERE = Path(__file__).parent
ROOT = HERE.parents[1]

NOT_RUN = {
    "It needs published weights.": """
        README-2.1 recipes-1.1 recipes-1.2 training-detectors-1.1 training-detectors-1.2""",
    "It needs a camera or a broker.": """
        README-2.6 events-1.1 live-1.1 live-2.1 monitoring-1.1 monitoring-2.1 monitoring-2.2
        outputs-4""",
    "It needs another machine, or four GPUs.": """
        README-2.2 fleet-3.3 fleet-6.1 fleet-6.2 jetson-3.1 training-3.1""",
    "It installs packages.": "README-1.1 README-1.2 clips-1.1",
    "It needs a Jetson, and sudo or Docker.": """
        jetson-1.1 jetson-1.2 jetson-2.1 jetson-2.2 jetson-2.3 jetson-2.4 jetson-4.1 jetson-4.2
        jetson-4.3 jetson-4.4 jetson-4.5 jetson-4.6 jetson-4.7 jetson-4.8 jetson-5.1 jetson-5.2
        jetson-5.3""",
    "It takes minutes, and has no setting to make it quick.": """
        boundaries-4.1 linking-1.1 live-5.1 performance-1.1 performance-2.1 starter-2.1 starter-2.2
        starter-2.3""",
    "It is a diagram, a listing, what a command prints, or Mosquitto's config.": """
        architecture-1 fleet-2 fleet-5 monitoring-3 training-data-1 training-data-2
        training-data-4""",
}
LISTED = [name for names in NOT_RUN.values() for name in names.split()]
RUN = []


@dataclass(frozen=True)
class Example:
    name: str
    language: str
    text: str

    @property
    def words(self):
        return shlex.split(self.text, comments=True)

    def save(self, path):
        return write(path, self.text)

    def on_local_disk(self):
        """A test cannot make `/nas`."""
        return replace(self, text=self.text.replace("/nas/", "nas/"))


def read_examples():
    for name, block in msgspec.toml.decode((HERE / "examples-0.2.0.toml").read_bytes()).items():
        if block["language"] == "sh":
            lines = filter(None, block["text"].replace("\\\n", "").splitlines())
            yield from (Example(f"{name}.{n}", "sh", line) for n, line in enumerate(lines, 1))
        else:
            yield Example(name, **block)


EXAMPLES = {example.name: example for example in read_examples()}


def runs(**arguments):
    """Gives a test these examples as arguments, and counts them as run."""
    RUN.extend(arguments.values())
    examples = pytest.param(
        *map(EXAMPLES.get, arguments.values()), id=next(iter(arguments.values()))
    )
    return pytest.mark.parametrize(list(arguments), [examples])


@pytest.fixture
def run(actedge, capsys):
    """A command gives what it printed. Python takes its free variables, and gives all of them."""

    def run_example(example, *appended, **variables):
        capsys.readouterr()
        if example.language == "python":
            exec(compile(example.text, example.name, "exec"), variables)
            return variables
        assert example.words[0] == "actedge"
        actedge(*example.words[1:], *appended)
        return capsys.readouterr().out

    return run_example


@pytest.fixture
def offline(monkeypatch):
    """For commands that name other hosts, and must stop before they come to them."""
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: pytest.fail(f"{host} sought"))


@pytest.fixture
def starter(starter_bundle, scene_clip):
    for name in ("build/starter", "build/ucf24", "build/ava", "starter", "ava"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).symlink_to(starter_bundle)
    film("clip.mp4")
    shutil.copy("clip.mp4", made("build/demo/scene.mp4"))


def made(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path)


def write(path, text):
    made(path).write_text(text, encoding="utf-8")
    return Path(path)


def film(path, seed=1, seconds=1.5):
    scene = Scene(seed, duration_s=seconds, size_hw=(108, 192), people=1)
    write_video(made(path), map(scene.render, scene.times(10)), 10)


def noise(path, frames, fps):
    rng = np.random.default_rng(list(str(path).encode()))
    write_video(made(path), rng.integers(0, 256, (frames, 48, 48, 3), np.uint8), fps)


def sets(*settings):
    return [word for setting in settings for word in ("--set", setting)]


def count_frames(path):
    return sum(1 for _ in VideoFile(path))


def read_json(path):
    return json.loads(Path(path).read_text())


def picture_size(path):
    with Image.open(path) as picture:
        return min(picture.size)


def test_every_example_is_either_run_or_listed():
    assert sorted(RUN + LISTED) == sorted(EXAMPLES)


@pytest.mark.parametrize("name", re.findall(r"(?m)^\w.*", (HERE / "names-0.2.0.txt").read_text()))
def test_a_documented_name_exists(name):
    owner, _, last = name.rpartition(".")
    found = pkgutil.resolve_name(owner)
    assert hasattr(found, last) or last in found.__annotations__


@pytest.mark.parametrize("name", [e.name for e in EXAMPLES.values() if e.language == "python"])
def test_the_imports_of_an_example_resolve(name):
    tree = ast.parse(EXAMPLES[name].text)
    imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    assert imports
    exec(compile(ast.Module(imports, []), name, "exec"), {})


class Parsed(BaseException):
    pass


def commands_in(words):
    """The `python -m` arguments for whatever of this project's a shell line would start."""
    words = words[: words.index("&&")] if "&&" in words else words
    words = words[1:] if re.match(r"[A-Z_]+=", words[0]) else words
    program = Path(words[0]).name
    if program == "actedge":
        yield ["actedge.cli", *words[1:]]
    elif program in ("python", "torchrun") and "-m" in words and "pip" not in words:
        if words[(start := words.index("-m") + 1)] != "venv":
            # One line is a synopsis: `[NAME...] [--backbone-only]`.
            module, *rest = (word.strip("[]") for word in words[start:] if word != "[NAME...]")
            # The changelog's upgrade step: `-m benchmarks.NAME` is now `-m benchmarks NAME`.
            yield [*(module.split(".") if module.startswith("benchmarks.") else [module]), *rest]
    elif program == "make":
        recipe = subprocess.check_output([*words, "--dry-run", "-s"], cwd=ROOT, text=True)
        for line in recipe.replace("\\\n", "").splitlines():
            yield from commands_in(shlex.split(line))


@pytest.mark.parametrize("name", [name for name in LISTED if EXAMPLES[name].language == "sh"])
def test_a_command_that_is_not_run_names_only_what_exists(name, python_m, offline, monkeypatch):
    parse = argparse.ArgumentParser.parse_args

    def parse_and_stop(*arguments, **options):
        parse(*arguments, **options)
        raise Parsed

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    project = msgspec.toml.decode((ROOT / "pyproject.toml").read_bytes())["project"]
    words = EXAMPLES[name].words
    for word in words:
        if word.startswith("deploy/"):
            assert (ROOT / word).is_file()
        if word.startswith(".["):
            assert set(word[2:-1].split(",")) <= project["optional-dependencies"].keys()
    for command in commands_in(words):
        with pytest.raises(Parsed):
            python_m(*command)


@pytest.fixture
def reads_recipe(actedge, offline, capsys):
    """An export that gets as far as a missing file of weights has accepted every key."""

    def check(recipe, weights, *settings):
        actedge("export", recipe, "-o", "bundle", *sets(*settings), status=1)
        assert f"{weights} does not exist" in capsys.readouterr().err

    return check


@pytest.mark.parametrize(
    ("stage", "names"),
    [
        ("detector", "starter paper paper-jhmdb21 paper-ava ava ava-tiny ava-medium ava-large"),
        ("detector", "ucf24 ucf24-tiny ucf24-medium ucf24-large"),
        ("clips", "c3d c3d-ucf101 c3d-small"),
        ("segments", "segments segments-tsm50"),
        ("boundaries", "boundaries boundaries-pc"),
    ],
)
def test_the_built_in_recipes_keep_their_names(reads_recipe, stage, names):
    for name in names.split():
        reads_recipe(name, "mine.pth", f"{stage}.weights=mine.pth", "pose=false", "skeleton=false")


@runs(finetuned="recipes-2", ablation="recipes-3", onnx_files="recipes-4")
def test_recipes_are_read_as_far_as_their_weights(reads_recipe, finetuned, ablation, onnx_files):
    reads_recipe(finetuned.save("a.toml"), "finetuned.pth", "pose=false")
    reads_recipe(ablation.save("b.toml"), "yowo_ucf101-24_16f_best.pth", "pose=false")
    reads_recipe(onnx_files.save("c.toml"), "yolox_nano.onnx")


@runs(site="events-2", mqtt="fleet-1", evidence="outputs-2")
def test_config_files(monkeypatch, site, mqtt, evidence):
    monkeypatch.setenv("HALL_PASSWORD", "one")
    monkeypatch.setenv("MQTT_PASSWORD", "two")
    config = load_config(site.save("site.toml"))
    assert config.sources["hall"].url == "rtsp://viewer:one@192.168.1.20/stream1"
    assert (config.rules["lingering"].zones, config.detector.threshold) == (["stairs"], 0.6)
    assert load_config(mqtt.save("mqtt.toml")).outputs.mqtt.device == "lobby"
    assert load_config(evidence.save("evidence.toml")).outputs.evidence.quota_mib == 1024


@runs(tubes="README-3", writers="outputs-3")
def test_a_pipeline_in_python(starter, run, capsys, tubes, writers):
    run(tubes)
    assert capsys.readouterr().out
    run(writers)
    assert read_json("tubes.json")
    assert count_frames("out.mp4") == 15


@runs(command="README-2.3", configured="events-3", event="outputs-1")
def test_run(starter, run, command, configured, event):
    run(command, "--events", "events.jsonl")
    assert read_json("tubes.json")
    assert count_frames("annotated.mp4") == 15
    first = json.loads(Path("events.jsonl").read_text().splitlines()[0])
    assert first.keys() >= json.loads(event.text).keys()
    write("site.toml", '[sources.hall]\nurl = "clip.mp4"')
    assert run(configured)["result"].source == "hall"


@runs(replay="live-4")
@pytest.mark.slow
def test_a_replayed_camera(starter, run, capsys, replay):
    assert run(replay)["result"].time_s > 3
    assert "start hall" in capsys.readouterr().out


@runs(build="jetson-3.2", on_board="jetson-3.3", readme="README-2.4", on_device="accuracy-1.1")
@pytest.mark.slow
def test_build_and_verify(starter, run, build, on_board, readme, on_device):
    assert "detector" in run(build)
    for example in (on_board, readme, on_device):
        assert "OKS" in run(example)


@runs(verify="accuracy-1.2", doctor="jetson-2.5")
@pytest.mark.slow
def test_verify_against_pytorch_and_the_doctor(starter, run, verify, doctor):
    assert "PyTorch" in run(verify)
    assert "ONNX Runtime" in run(doctor)


@runs(alone="performance-3.1", readme="README-2.5", board="jetson-3.4", cameras="live-3.1")
@pytest.mark.slow
def test_bench(starter, run, alone, readme, board, cameras):
    assert "FPS" in run(alone)
    for example in (readme, board, cameras):
        assert re.search(r"4 x \d+ fps live", run(example, "--seconds", "1"))


@runs(command="evaluation-1.1", python="evaluation-2", table="evaluation-3")
def test_evaluation(starter, actedge, run, capsys, command, python, table):
    scene = Scene(1, duration_s=1.5, size_hw=(240, 320), people=1)
    write_video(made("ucf24/v_walk_g01_c01.mp4"), map(scene.render, scene.times(10)), 10)
    boxes = np.array([scene.truth(time_s).boxes_xyxy[0] for time_s in scene.times(10)])
    boxes[:, 2:] -= boxes[:, :2]
    tubes = {"sf": 1, "ef": len(boxes), "class": 1, "boxes": boxes}
    annot = np.array([("walk/v_walk_g01_c01", tubes)], [("name", "O"), ("tubes", "O")])
    scipy.io.savemat("finalAnnots.mat", {"annot": annot})
    assert "frame_map" in run(command)
    assert run(python)["scores"].video_map[0.5].by_label.keys() == {"walk"}

    # The table's labels are NTU's, and the starter has its own.
    write("labels.csv", table.text.replace("falling", "fall").replace("hand waving", "wave"))
    joints = np.random.default_rng(0).uniform(0.5, 1, (12, 17, 3)) * (100, 100, 1)
    np.savez(made("clips/0001.npz"), keypoints=joints, fps=10, image_hw=(108, 192))
    actedge("run", "starter", "clip.mp4", "--frames", "clips/0002.jsonl")
    actedge("eval", "starter", "skeletons", ".", "labels.csv")
    assert "top1" in capsys.readouterr().out


@runs(archive="fleet-3.1")
def test_an_archive(starter, run, archive):
    shutil.copy("clip.mp4", made("nas/footage/0001.mp4"))
    run(archive.on_local_disk())
    (folder,) = Path("nas/results").glob("**/nas/footage/0001.mp4")
    names = {"frames.jsonl", "tubes.json", "events.jsonl", "done.json"}
    assert {path.name for path in folder.iterdir()} >= names


@runs(command="fleet-3.2", python="fleet-4")
@pytest.mark.slow
def test_an_archive_on_ray(private_ray, starter, run, command, python):
    shutil.copy("clip.mp4", made("nas/footage/0001.mp4"))
    run(command.on_local_disk())
    (outcome,) = run(python.on_local_disk())["summary"].outcomes
    assert not outcome.error
    assert read_json(outcome.folder / "tubes.json")


@runs(scene="starter-1", sources="sources-1", linker="linking-2")
def test_scenes_sources_and_the_linker(starter_bundle, run, capsys, scene, sources, linker):
    assert run(scene)["image"].shape == (360, 640, 3)

    noise("clip.mp4", frames=66, fps=1)
    Image.new("RGB", (48, 48)).save(made("frames/1.png"))
    variables = run(sources)
    assert variables["frame"].index in (4, 5)
    assert [len(list(variables[name])) for name in ("stills", "made")] == [1, 2]

    from actedge.runtime.results import People

    box, actions = np.float32([[0, 0, 9, 9]]), np.eye(1, 80, dtype=np.float32)
    labels, joints = tuple(map(str, range(80))), np.empty((1, 0, 3), np.float32)
    someone = People(np.int64([1]), box, np.float32([1]), joints, actions, labels)
    capsys.readouterr()
    run(linker, ticks=[someone] * 30)
    assert capsys.readouterr().out.splitlines()[-1] != "[]"


def graph(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> graph {text}')
    for node in model.graph.node:
        node.name = f"/{node.output[0]}"
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    return onnx.shape_inference.infer_shapes(model)


@runs(engines="engines-1")
def test_engines(run, engines):
    path = Path("crops.onnx")
    text = "(float[N, 256, 192, 3] crops) => (float[N, 256, 192, 3] y) { y = Neg(crops) }"
    onnx.save(graph(text), path)
    crops = np.ones((1, 256, 192, 3), np.float32)
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    outputs = run(engines, path=path, sha256=sha256, crops=crops, a=crops, b=crops)["outputs"]
    np.testing.assert_array_equal(outputs["y"], -crops)


@runs(calib="precision-1")
def test_calibration(run, calib):
    rng = np.random.default_rng(0)
    model = graph(
        """(float[2, 16, 8, 8] x) => (float[2, 16, 4, 4] y) {
            first = Conv(x, v)
            positive = Relu(first)
            y = Conv(positive, w)
        }""",
        **{name: rng.normal(0, 0.1, (16, 16, 3, 3)).astype(np.float32) for name in "vw"},
    )
    feeds = [{"x": rng.normal(size=(2, 16, 8, 8)).astype(np.float32)} for _ in range(4)]

    def harm(fp32_outputs, outputs):
        pairs = zip(fp32_outputs, outputs, strict=True)
        return max(float(np.abs(a["y"] - b["y"]).max()) for a, b in pairs)

    realised = run(calib, model=model, range_feeds=feeds[:2], choice_feeds=feeds[2:], harm=harm)
    assert "QuantizeLinear" in {node.op_type for node in realised["graph"].graph.node}


@runs(table="training-data-3", read="training-data-5")
@pytest.mark.slow
def test_a_table_of_segments(starter, run, table, read):
    table.save("labels.csv")
    film("door.mp4")
    scene = Scene(1, duration_s=71, size_hw=(108, 192), people=1)
    write_video(made("day1/hall.mp4"), map(scene.render, scene.times(2)), 2)
    assert sorted(run(read)["material"].labels) == ["fall", "sit down", "wave"]


@runs(train="training-1.1", export="training-1.2", use="training-1.3", python="training-2")
@pytest.mark.slow
def test_training(starter, run, train, export, use, python):
    for seed in range(4):
        film(f"clips/{('greeting', 'hopping')[seed % 2]}/{seed}.mp4", seed)
    film("new/1.mp4")
    run(train, "--labeller", "starter", *sets("train.skeleton={steps=2, batch=4}"))
    run(export, "--precision", "fp32")
    run(use)
    assert read_json("tubes.json")

    # The call has no settings, so it gets a small recipe in place of the starter, and skeletons.
    shutil.rmtree("trained")
    shutil.rmtree("clips")
    for seed in range(6):
        joints = np.random.default_rng(seed).uniform(0.5, 1, (12, 17, 3)) * (100, 100, 1)
        np.savez(made(f"clips/{seed % 2}/{seed}.npz"), keypoints=joints, fps=10, image_hw=(99, 99))
    write("small.toml", 'extends = "starter"\ntrain.skeleton = { steps = 2, batch = 4 }')
    small = replace(python, text=python.text.replace('"starter"', '"small.toml"'))
    assert run(small)["trained"].recipe.is_file()


ONLY_THE_DETECTOR = 'extends = "starter"\npose = false\nskeleton = false\n'


@runs(train="precision-2.1", export="precision-2.2")
@pytest.mark.slow
def test_fine_tuning_for_int8(run, train, export):
    write("mine.toml", ONLY_THE_DETECTOR + "train.detector = { steps = 2, batch = 2 }")
    for seed in range(3):
        film(f"footage/{seed}.mp4", seed)
        film(f"other-footage/{seed}.mp4", seed + 3)
    run(train)
    assert "INT8" in run(export, *sets("budget={people_matched=0.5, labels_unchanged=0.5}"))


@runs(export="feature-bank-1.1", centred="feature-bank-1.2", past_only="feature-bank-1.3")
@pytest.mark.slow
def test_the_feature_bank(run, export, centred, past_only):
    film("match.mp4")
    write("ucf24.toml", ONLY_THE_DETECTOR)
    run(replace(export, text=export.text.replace("ucf24", "ucf24.toml")), "--precision", "fp32")
    assert read_json("build/bank/manifest.json")["format_version"] >= 2
    run(centred, "--frames", "centred.jsonl")
    run(past_only, "--frames", "past.jsonl")
    assert Path("centred.jsonl").read_text() != Path("past.jsonl").read_text()
    with Pipeline("build/bank", past_only=True) as pipeline:
        assert len(list(pipeline.run("match.mp4"))) == 15


@runs(
    train="clips-1.2",
    export="clips-1.3",
    use="clips-1.4",
    describe="clips-2.1",
    search="clips-2.2",
    same="clips-2.3",
    plot="clips-2.4",
    explain="clips-2.5",
    python="clips-3",
    score="clips-4.1",
    score_ucf101="clips-4.2",
)
@pytest.mark.slow
def test_clips(
    run, train, export, use, describe, search, same, plot, explain, python, score, score_ucf101
):
    videos = [f"{label}/v_{label}_g0{n}_c01.mp4" for label in ("open", "shut") for n in (1, 2, 3)]
    for name in [*(f"clips/{v}" for v in videos), "video.mp4", "query.mp4", "first.mp4"]:
        noise(name, frames=24, fps=25)
    shutil.copy("first.mp4", "second.mp4")
    for name in ("archive", "videos", "UCF-101"):
        shutil.copytree("clips", name)
    write("labels.csv", "file,label\n" + "".join(f"{v},{v[:4]}\n" for v in videos))
    write("ucfTrainTestlist/testlist01.txt", "\n".join(videos))

    narrow = "clips.train={widths=[8, 8, 8, 8, 16], hidden=32, steps=2, batch=4}"
    run(train, "--from-scratch", *sets(narrow, "clips.size_hw=[32, 32]", "clips.scale_to=36"))
    run(export, "--precision", "fp32")
    run(use)
    assert count_frames("annotated.mp4") == 24
    assert videos[0] in run(describe)
    assert run(search).count("archive/") == 5
    assert "P(same)" in run(same)
    run(plot)
    run(explain)
    assert picture_size("map.png") and picture_size("why.png")
    assert run(python)["query"].descriptor.shape == (32,)
    Path("build/c3d-ucf101").symlink_to("mine")
    assert "top1" in run(score)
    assert "top1" in run(score_ucf101)


@runs(train="segments-1.1", export="segments-1.2", use="segments-1.3", score="segments-2.1")
@pytest.mark.slow
def test_segments(run, train, export, use, score):
    for name in ("videos/0.mp4", "videos/1.mp4", "videos/2.mp4", "match.mp4"):
        noise(name, frames=48, fps=8)
    rows = "".join(f"{n}.mp4,1,3,kick\n" for n in range(3))
    write("videos/actions.csv", f"file,start,end,label\n{rows}")
    truth = {"subset": "test", "annotations": [{"label": "kick", "segment": [1, 3]}]}
    write("thumos14.json", json.dumps({"database": {"0": truth}}))

    small = "segments={rate_hz=8, size_hw=[16, 16], scale_to=16, snippet_frames=4, window_steps=8}"
    narrow = "segments.train={width=8, depths=[1, 1, 1, 1], head_width=16, levels=2, steps=2}"
    run(train, *sets(small, narrow))
    run(export, "--precision", "fp32")
    run(use)
    assert count_frames("annotated.mp4") == 48
    assert "map@0.5" in run(score)
    assert "results" in read_json("found.json")


@runs(
    train="boundaries-1.1",
    export="boundaries-1.2",
    use="boundaries-1.3",
    motion="boundaries-2.1",
    score="boundaries-3.1",
)
@pytest.mark.slow
def test_boundaries(run, train, export, use, motion, score):
    for name in ("videos/0.mp4", "videos/1.mp4", "videos/2.mp4", "film.mp4"):
        noise(name, frames=50, fps=10)
    rated = {"fps": 10, "video_duration": 5, "f1_consis": [1], "f1_consis_avg": 1}
    rated |= {"num_frames": 50, "substages_timestamps": [[2.0]], "path_video": "0.mp4"}
    Path(score.words[-1]).write_bytes(pickle.dumps({"0": rated}))

    narrow = 'boundaries.train={backbone="resnet10", width=8, pretraining={steps=2, batch=2}}'
    run(train, "--from-scratch", *sets(narrow, "boundaries.size_hw=[32, 48]"))
    run(export, "--precision", "fp32")
    run(use)
    assert count_frames("timeline.mp4") == 50
    run(motion)
    assert picture_size("motion.png")
    assert "mean_f1" in run(score)
