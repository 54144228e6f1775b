"""A recipe's checkpoints as models that the runtime's chain can drive, in PyTorch."""

from __future__ import annotations

import numpy as np

from ..engines import TensorSpec, open_backend
from ..runtime.errors import ActedgeError
from ..runtime.function_engine import FunctionEngine
from ..runtime.manifest import Manifest, Role
from ..runtime.model import INPUT, NEXT, Model, Outputs
from .exportable import ClipDetector, Exportable
from .stages import Stages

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
    name = _CLIP if isinstance(network, ClipDetector) else INPUT
    size_hw = manifest.detector.size_hw if manifest.detector else ()
    inputs = {name: TensorSpec((1, network.clip_frames, *size_hw, 3), np.dtype(np.uint8))}
    checkpoint = FunctionEngine(lambda feeds: network.reference(feeds[name]), inputs)
    history = FunctionEngine(_shift_clip, inputs) if name == _CLIP else None
    return Model(backend, checkpoint, history, network.clip_frames)


def _shift_clip(feeds: Outputs) -> Outputs:
    return {_CLIP + NEXT: np.concatenate([feeds[_CLIP][:, 1:], feeds[INPUT][:, None]], axis=1)}


def _interface(manifest: Manifest, role: Role) -> object:
    stage = getattr(manifest, "skeleton" if role == "pair" else role)
    return [getattr(stage, key, None) for key in ("size_hw", "labels", "joints", "frames", "input")]
