"""C3D from training to every command, as a user types them."""

import json
import subprocess
import sys
from itertools import chain

import PIL.Image
import pytest
import torch
from safetensors.torch import load_file

from actedge.cli import main
from actedge.runtime import Pipeline
from actedge.runtime.video import write_video
from support.c3d import MOTIONS, stripes, write_classes

pytestmark = pytest.mark.slow

SCRATCH = "c3d-small --from-scratch --set clips.train={steps=40,batch=6,widths=[8,8,16,16,16]}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c3d")
    write_classes(folder / "taught", range(3))
    write_classes(folder / "unseen", (10, 11))
    write_classes(folder / "few", (20, 21))
    for motion in MOTIONS:
        (folder / "few" / motion).rename(folder / "few" / f"my {motion}")
    write_video(folder / "two.mp4", chain(stripes("down", 5, 50), stripes("still", 6, 50)), 25)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for command in (
            f"train {SCRATCH} --data taught -o net",
            "export net/recipe.toml -o bundle",
            "clips describe bundle unseen -o unseen.npz",
        ):
            assert main(command.split()) == 0
    return folder


@pytest.fixture
def actedge(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def run(command, status=0):
        assert main(command.split()) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in command else out

    return run


def test_run_gives_a_segment_for_each_action(folder):
    with Pipeline(folder / "bundle") as pipeline:
        first, second = (s for result in pipeline.run(folder / "two.mp4") for s in result.segments)
    assert (first.label, first.start_frame, second.label, second.end_frame) == (
        "down",
        0,
        "still",
        99,
    )
    assert first.end_frame + 1 == second.start_frame == pytest.approx(50, abs=10)


def test_eval_scores_unseen_videos_and_stretches(actedge, folder):
    rows = [f"unseen/{motion}/10.mp4,{motion.upper()},," for motion in MOTIONS]
    rows += ["two.mp4,down,0,2", "two.mp4,still,2,"]
    (folder / "test.csv").write_text("\n".join(["file,label,start,end", *rows]))
    scores = actedge("eval bundle clips . test.csv --json")
    assert (scores["clips"], scores["top1"], scores["same_auc"]) == (5, 1, 1)
    assert scores["nearest_top1"] == 0.8  # `across` has no other video.


def test_a_few_clips_make_an_svm_that_shares_the_index(actedge, folder):
    actedge("train net/recipe.toml --data few -o svm --set clips.train.pca=4")
    report = json.loads((folder / "svm/training.json").read_text())
    assert report["networks"]["svm"]["cross_validated_top1"] == 1
    actedge("export svm/recipe.toml -o svm-bundle --precision int8 --calib two.mp4")
    rows = actedge("clips describe svm-bundle unseen --json")
    assert [row["label"] for row in rows] == [f"my {m}" for m in MOTIONS for _ in range(2)]
    best, *_ = actedge("clips search svm-bundle taught/down/0.mp4 unseen.npz --json")
    assert "down" in best["source"]


def test_fine_tuning_reads_a_ucf101_list_and_keeps_shared_classes(actedge, folder):
    (folder / "taught/list.txt").write_text("still/0.avi 1\nstill/1.avi 1\nacross/0.avi 2\n")
    settings = "clips.train={method='network',steps=2,batch=2}"
    actedge(f"train net/recipe.toml --data taught/list.txt -o tuned --set {settings}")
    before, after = (load_file(folder / name / "clips.safetensors") for name in ("net", "tuned"))
    torch.testing.assert_close(after["fc8.weight"], before["fc8.weight"][[2, 0]], rtol=0, atol=2e-3)
    assert not torch.equal(after["conv1.weight"], before["conv1.weight"])


def test_search_finds_the_moment_in_a_longer_video(actedge):
    found = actedge("clips search bundle unseen/still/10.mp4 two.mp4 --piece-s 1 --top 2 --json")
    assert [match["start_s"] >= 2 for match in found] == [True, True]


def test_same_compares_two_videos(actedge):
    alike = actedge("clips same bundle unseen/down/10.mp4 unseen/down/11.mp4 --json")
    assert alike["same"] and len(alike["vector"]) == 48
    assert actedge("clips same bundle unseen/down/10.mp4 unseen/still/10.mp4").startswith(
        "different"
    )


def test_the_pictures_are_drawn(actedge, folder):
    (folder / "odd").mkdir()
    (folder / "odd/_$\\x$").symlink_to(folder / "taught/down")
    actedge("clips plot bundle unseen.npz odd/_$\\x$/0.mp4 -o map.svg")
    assert all(name in (folder / "map.svg").read_text() for name in (*MOTIONS, "_$\\x$"))
    listed = actedge("clips explain net/recipe.toml two.mp4 --layer conv3b -o why.png")
    assert listed.count("conv3b") == 3
    with PIL.Image.open(folder / "why.png") as picture:
        assert picture.width > 16 * 112 and picture.height > 6 * 112


def test_describing_needs_neither_pytorch_nor_scikit_learn(folder):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'onnx', 'sklearn', 'scipy']))\n"
        "from actedge.cli import main\n"
        "sys.exit(main('clips search bundle two.mp4 unseen.npz'.split()))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("clips describe bundle unseen -o two.mp4", "ends in .npz"),
        ("clips describe bundle missing.mp4", "no file or folder at missing.mp4"),
        ("clips describe bundle two.mp4 --piece-s nan", "at least 0.01 s"),
        ("clips search bundle unseen unseen.npz", "holds 6 videos"),
        ("clips plot bundle two.mp4 -o map.png", "4 to 20,000"),
        ("clips plot bundle unseen.npz -o unseen.npz", "ends in .png"),
        ("clips explain net/recipe.toml two.mp4 -o x.png --layer fc6", "no layer fc6"),
        ("clips explain net/recipe.toml two.mp4 -o x.png --channel 16", "from 0 to 15"),
        ("clips explain starter two.mp4 -o x.png", "no [clips] table"),
        ("train c3d-small --data taught -o x", "pass --from-scratch"),
        ("train net/recipe.toml --data taught -o x --set clips.train.steps=5", '"network"'),
        ("train net/recipe.toml --data taught --validation few -o x", "'my across'"),
        ("train net/recipe.toml --data taught --validation taught -o x", "in both"),
    ],
)
def test_a_mistake_is_named(actedge, command, message):
    assert message in actedge(command, status=1)


def test_a_plot_spares_the_frames_that_it_reads(tmp_path, capsys):
    """It is not with the other outputs' tests, which also run on a device with no matplotlib."""
    frame = tmp_path / "1.png"
    frame.write_bytes(b"a frame")
    assert main(["clips", "plot", "bundle", str(tmp_path), "-o", str(frame)]) == 1
    assert "among the inputs" in capsys.readouterr().err
    assert frame.read_bytes() == b"a frame"
