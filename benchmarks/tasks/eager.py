"""The networks as published, in PyTorch eager and FP32, alone or in the runtime's chain."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import torch

from actedge.engines import BackendName, Engine, Resident, TensorSpec, open_backend
from actedge.engines.feeds import parts_of
from actedge.engines.protocol import Feed
from actedge.export.exportable import Exportable, TorchExportable, Traceable
from actedge.runtime import Bundle
from actedge.runtime.bundle.manifest import Role
from actedge.runtime.bundle.model import Model, Outputs
from actedge.runtime.bundle.settings import MAX_PEOPLE
from actedge.runtime.preprocess.image_ops import HostImageOps

from ..recipes import stages_for
from ..worker import Rounds
from .chains import pipelined, time_frames
from .networks import stored_sample, ticker, time_ticks
from .scene_chain import SceneChain


def has_cuda() -> Rounds:
    yield {"cuda": torch.cuda.is_available()}


def network(
    recipe: str, bundle: str, backend: BackendName, role: Role, rows: int, seconds: float
) -> Rounds:
    model = _model(stages_for(recipe).networks[role], backend)
    assert isinstance(model.network, _EagerEngine)
    sample = stored_sample(Bundle(bundle), role)
    tick = ticker(model, role, sample, rows, model.network.upload, streamed=False)
    return time_ticks(tick, seconds)


def chain(recipe: str, backend: BackendName, clip: str, seconds: float) -> Rounds:
    stages = stages_for(recipe)
    models = {role: _model(each, backend) for role, each in stages.networks.items()}
    whole = SceneChain(stages.manifest, models, HostImageOps(stages.manifest), clip)
    return time_frames(whole, pipelined(whole, clip), backend, seconds)


def _model(exportable: Exportable, backend: BackendName) -> Model:
    """Unlike the parity check's reference, it takes batches and keeps its clip on the device."""
    assert isinstance(exportable, TorchExportable)
    torch.backends.cudnn.benchmark = True
    device = "cuda" if backend == "tensorrt" else "cpu"
    module, history = exportable.modules(None)
    return Model(
        open_backend("onnxruntime"),  # It only holds a new clip's zeros.
        _EagerEngine(module, device),
        _EagerEngine(history, device) if history else None,
        exportable.clip_frames,
        MAX_PEOPLE,
    )


class _EagerEngine(Engine):
    def __init__(self, traceable: Traceable, device: str) -> None:
        self._module = traceable.module.to(device).eval()
        self._names, self._device = traceable.outputs, device
        self.inputs = {
            name: TensorSpec(tuple(example.shape), example.numpy().dtype)
            for name, example in traceable.inputs.items()
        }
        self.outputs: dict[str, TensorSpec] = {}

    def upload(self, array: Resident) -> Any:
        if isinstance(array, torch.Tensor):
            return array
        return torch.tensor(array, device=self._device)

    def run(self, feeds: Mapping[str, Feed], fetch: Collection[str] | None = None) -> Outputs:
        outputs = self.run_resident(feeds)
        return {name: outputs[name].cpu().numpy() for name in fetch or outputs}

    @torch.inference_mode()
    def run_resident(self, feeds: Mapping[str, Feed]) -> dict[str, Any]:
        parts = ([self.upload(part) for part in parts_of(feeds[name])] for name in self.inputs)
        inputs = [each[0] if len(each) == 1 else torch.cat(each) for each in parts]
        return dict(zip(self._names, self._module(*inputs), strict=True))
