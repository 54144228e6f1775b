"""The agreement of one stage with its reference, when both are given the same inputs."""

from __future__ import annotations

import numpy as np

from ...engines import Precision
from ...runtime.bundle.manifest import DetectorStage, Manifest, Role
from ...runtime.bundle.model import Outputs
from ...runtime.bundle.selfcheck import output_error
from ...runtime.people.detection import select_people
from ...runtime.results import People
from .agreement import Agreement

# The most that a network's raw outputs may move, relative to their size. The budget is blind
# where the samples hold nobody, and this is not.
RAW_ERROR_LIMITS: dict[Precision, float] = {"fp32": 1e-3, "fp16": 0.02, "int8": 0.25}

_DECODED = ("boxes", "scores", "actions", "keypoints")


def raw_error(reference: Outputs, outputs: Outputs) -> float:
    return max(
        output_error(name, reference[name], outputs[name]) for name in raw_outputs(reference)
    )


def raw_outputs(outputs: Outputs) -> list[str]:
    """Those from before decoding, if the network shows them."""
    return [name for name in outputs if name not in _DECODED] or list(outputs)


def stage_agreement(
    manifest: Manifest, role: Role, reference: Outputs, other: Outputs
) -> Agreement:
    agreement = Agreement()
    if role == "detector" and manifest.detector:
        for row in range(len(reference["scores"])):
            agreement.add_people(*(_people(manifest.detector, o, row) for o in (reference, other)))
    elif role == "pose" and manifest.pose:
        height, width = manifest.pose.size_hw
        in_pixels = np.array([width, height, 1], np.float32)
        # The box that a crop was made from is not known here, so take the largest that fits.
        areas = np.full(len(reference["keypoints"]), height * width / manifest.pose.padding**2)
        agreement.add_keypoints(
            reference["keypoints"] * in_pixels, other["keypoints"] * in_pixels, areas
        )
    elif "scores" in reference:  # Features mean nothing until a later network has read them.
        labels = reference["scores"].shape[-1]
        agreement.add_labels(*(each["scores"].reshape(-1, labels) for each in (reference, other)))
    return agreement


def _people(stage: DetectorStage, outputs: Outputs, row: int) -> People:
    found = select_people(stage, outputs, row, stage.size_hw)
    count = len(found.scores)
    no_joints = np.empty((count, 0, 3), np.float32)
    return People(
        np.arange(count),
        found.boxes_xyxy,
        found.scores,
        no_joints,
        found.actions,
        tuple(stage.labels),
    )
