"""A recipe's checkpoints as models that the runtime's chain can drive, in PyTorch."""

from __future__ import annotations

import msgspec
import numpy as np

from ..common.errors import ActedgeError
from ..engines import TensorSpec, open_backend
from ..runtime.bundle.manifest import Manifest, Role, stage_of
from ..runtime.bundle.model import INPUT, NEXT, FunctionEngine, Model, Outputs, samples_of
from .exportable import ClipDetector, Exportable
from .stages.table import ANALYSES, Stages

_CLIP = "clip"


def reference_models(stages: Stages, manifest: Manifest) -> dict[Role, Model]:
    """Models to compare with the bundle that `manifest` describes."""
    for role in dict.fromkeys([*manifest.models, *stages.networks]):
        if _interface(manifest, role) != _interface(stages.manifest, role) or (
            role not in manifest.models
            or role not in stages.networks
            or manifest.models[role].clip_frames != stages.networks[role].clip_frames
        ):
            raise ActedgeError(
                f"The recipe {stages.manifest.name} and the bundle differ in their {role} stage. "
                "Give the recipe, and any --set, that the bundle was exported with."
            )
    return {role: _model(network, manifest) for role, network in stages.networks.items()}


def _model(network: Exportable, manifest: Manifest) -> Model:
    backend = open_backend("onnxruntime")  # It only holds arrays.
    if not isinstance(network, ClipDetector):
        # Only the names and their order are read.
        inputs = dict.fromkeys(network.input_names, TensorSpec((), np.dtype(np.uint8)))
        checkpoint = FunctionEngine(lambda feeds: network.reference(samples_of(feeds)), inputs)
        return Model(backend, checkpoint, None, network.clip_frames)
    assert manifest.detector
    shape = (1, network.clip_frames, *manifest.detector.size_hw, 3)
    inputs = {_CLIP: TensorSpec(shape, np.dtype(np.uint8))}
    checkpoint = FunctionEngine(lambda feeds: network.reference(feeds[_CLIP]), inputs)
    return Model(backend, checkpoint, FunctionEngine(_shift_clip, inputs), network.clip_frames)


def _shift_clip(feeds: Outputs) -> Outputs:
    return {_CLIP + NEXT: np.concatenate([feeds[_CLIP][:, 1:], feeds[INPUT][:, None]], axis=1)}


def _interface(manifest: Manifest, role: Role) -> object:
    if stage_of(role) in ANALYSES:
        # As it would be read back, with lists for tuples.
        return msgspec.json.decode(msgspec.json.encode(manifest.analyses.get(stage_of(role))))
    stage = getattr(manifest, stage_of(role))
    keys = "size_hw", "labels", "bank_clips", "joints", "frames", "input"
    return [getattr(stage, key, None) for key in keys]
