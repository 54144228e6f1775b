"""C3D on the Weizmann clips, leaving subjects out, beside linear SVMs on pixels."""

from __future__ import annotations

import csv
import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from actedge.evaluate.analyses.clips import draw_pairs, evaluate_clips, nearest_top1, roc_auc
from actedge.export import export_bundle, load_recipe
from actedge.export.stages.clips import sampling
from actedge.runtime import Pipeline
from actedge.runtime.analyses.clips import Describer, similarity_vector
from actedge.runtime.analyses.clips.analyser import cut_clips
from actedge.runtime.analyses.clips.descriptions import unit
from actedge.runtime.video import VideoFile
from actedge.train.tasks.clips.svm import fit_classifier, fit_same
from actedge.train.trainer import train_recipe

from ..console import TableRow

# Each subject is tested once. Of the other six, the last validates and five train.
_TESTED = ((1, 2, 3), (4, 5, 6), (7, 8, 9))
_BASELINES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "SVM on the mean frame": lambda clip: clip.mean(0).ravel(),
    "SVM on the mean frame difference": lambda clip: np.abs(np.diff(clip, axis=0)).mean(0).ravel(),
}
_HEADS = {"C3D, SVM on fc6": [], "C3D, SVM on 10 components": ["clips.train.pca=10"]}
_COLUMNS = ("videos right", "single clips right", "nearest alike", "same: accuracy", "same: AUC")

Videos = Sequence[tuple[Path, str]]


def measure(data: Path, folder: Path) -> list[TableRow]:
    root = data / "actions" / "weizmann"
    with (root / "labels.csv").open() as file:
        rows = list(csv.DictReader(file))
    figures = defaultdict(list)
    for fold, tested in enumerate(_TESTED):
        *taught, checked = (subject for subject in range(1, 10) if subject not in tested)
        training, validation, test = (
            [(root / row["file"], row["label"]) for row in rows if int(row["subject"]) in subjects]
            for subjects in (taught, [checked], tested)
        )
        for name, feature in _BASELINES.items():
            figures[name].append(_baseline(feature, training, test))
        for name, bundle in _bundles(folder / str(fold), training, validation).items():
            figures[name].append(_score(bundle, test, folder / str(fold) / "test.csv"))
    return [
        {"method": name, **{c: f"{x:.3f}" for c, x in zip(_COLUMNS, np.mean(each, 0), strict=True)}}
        for name, each in figures.items()
    ]


def _bundles(folder: Path, training: Videos, validation: Videos) -> dict[str, Path]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    data, held_out = _table(folder / "train.csv", training), _table(folder / "val.csv", validation)
    start = load_recipe("c3d-small", ["train.from_scratch=true"])
    recipe = train_recipe(start, [data], folder / "network", validation=[held_out]).recipe
    footage = [path for path, _ in training]
    int8 = export_bundle(recipe, folder / "int8", precision="int8", calibration=footage)
    print(f"{folder}: {int8.stages[0].int8_share:.0%} of the multiply-adds are INT8", flush=True)
    bundles = {
        "C3D from scratch, FP32": export_bundle(recipe, folder / "fp32", precision="fp32").bundle,
        "C3D from scratch, INT8": int8.bundle,
    }
    for index, (name, settings) in enumerate(_HEADS.items()):
        head = train_recipe(load_recipe(recipe, settings), [data], folder / f"svm{index}").recipe
        bundles[name] = export_bundle(head, folder / f"svm{index}-fp32", precision="fp32").bundle
    return bundles


def _table(path: Path, videos: Videos) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("file", "label"), *videos])
    return path


def _score(bundle: Path, test: Videos, table: Path) -> list[float]:
    with Pipeline(bundle) as pipeline:
        scores = evaluate_clips(pipeline, table.parent, _table(table, test))
        describer = Describer(pipeline)
        singles = [
            clip.best()[0][0] == label
            for path, label in test
            for clip in describer.describe_all(path, piece_s=0.01)
        ]
    same = scores.same_accuracy, scores.same_auc
    return [scores.top1, float(np.mean(singles)), scores.nearest_top1, *same]


def _baseline(
    feature: Callable[[np.ndarray], np.ndarray], training: Videos, test: Videos
) -> list[float]:
    """The product's frames, clips and classifiers, with `feature` in the network's place."""
    table = load_recipe("c3d-small").analyses["clips"]
    framing, names = sampling(table).framing, sorted({label for _, label in training})

    def rows_of(path: Path) -> np.ndarray:
        """The video's descriptor, and then its clips'."""
        frames = [framing(frame.image).mean(2) for frame in VideoFile(path)]
        clips = [feature(np.stack(clip)) for clip in cut_clips(frames, table.stride)]
        return unit(np.stack([np.mean(clips, 0), *clips]))

    def paired(rows: list[np.ndarray], labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pairs, same = draw_pairs(labels)
        features = [{"fc6": each[0]} for each in rows]
        return np.stack([similarity_vector(features[a], features[b]) for a, b in pairs]), same

    known, rows = ([rows_of(path) for path, _ in part] for part in (training, test))
    taught, truth = (np.array([names.index(n) for _, n in part]) for part in (training, test))
    owners = np.repeat(np.arange(len(known)), [len(each) for each in known])
    svm, _ = fit_classifier(np.concatenate(known), taught[owners], owners, None, None)
    right = [svm(each).argmax(1) == label for each, label in zip(rows, truth, strict=True)]
    vectors, same = paired(rows, truth)
    odds = fit_same(*paired(known, taught))(vectors)[:, 0]
    return [
        float(np.mean([each[0] for each in right])),
        float(np.concatenate([each[1:] for each in right]).mean()),
        nearest_top1(np.stack([each[0] for each in rows]), truth, np.arange(len(rows))),
        float(((odds > 0) == same).mean()),
        roc_auc(odds, same),
    ]
