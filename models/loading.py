"""Recognise a checkpoint's architecture from its keys, and load it whole or not at all."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..common.errors import CheckpointError
from .actionformer import ActionFormer, ActionFormerConfig
from .agcn import Agcn, AgcnConfig
from .boundaries import BoundaryNet, EncoderConfig, Vclr
from .c3d import C3D_PREFIXES, C3d, C3dConfig, flat_keys
from .checkpoint import Tensors, read_tensors
from .motion_squeeze import MsNet
from .rtmpose import RtmPose, RtmPoseConfig
from .segment_detector import SegmentDetector, SegmentDetectorConfig
from .tsm import Tsm, TsmConfig
from .yowo import Yowo, YowoConfig
from .yowov2 import YowoV2, YowoV2Config

_Kind = TypeVar("_Kind", bound=nn.Module)


class _Architecture(NamedTuple):
    name: str
    prefixes: tuple[str, ...]  # Of the keys that only it has.
    config: Any = None  # What reads its sizes from the tensors, unless the network itself does.


ARCHITECTURES: dict[Any, _Architecture] = {
    Yowo: _Architecture("YOWO", ("cfam.", "conv_final."), YowoConfig),
    YowoV2: _Architecture(
        "YOWOv2", ("cls_channel_encoders.", "reg_channel_encoders."), YowoV2Config
    ),
    RtmPose: _Architecture("RTMPose", ("head.gau.", "head.cls_x."), RtmPoseConfig),
    Agcn: _Architecture("2s-AGCN", ("l1.gcn1.", "backbone.gcn.0.gcn.conv_a."), AgcnConfig),
    C3d: _Architecture("C3D", C3D_PREFIXES, C3dConfig),
    # Before TSM, whose tensors it has too.
    MsNet: _Architecture("MSNet", ("base_model.chnl_reduction.",)),
    Tsm: _Architecture("TSM", ("new_fc.",), TsmConfig),
    ActionFormer: _Architecture("ActionFormer", ("reg_head.",), ActionFormerConfig),
    SegmentDetector: _Architecture("TSM + ActionFormer", ("joint_head.",), SegmentDetectorConfig),
    Vclr: _Architecture("VCLR", ("fc_tsn.",), EncoderConfig),
    # Last, since any network may have a ResNet for a backbone.
    BoundaryNet: _Architecture("PC", ("backbone.layer1.",)),
}

# Networks that share most of 2s-AGCN's keys, by the key fragments that give them away.
_LOOK_ALIKES = {
    "AAGCN (2s-AGCN with attention)": (".conv_sa.", ".conv_ta.", ".fc1c."),
    "2s-AGCN from MMAction2 0.x": ("backbone.agcn_networks.",),
    "a pyskl or MMAction2 network with an fc_cls head": ("cls_head.fc_cls.",),
}


class _SkipRandomInitialisation(TorchFunctionMode):
    """Leaves weights unset, which saves seconds on large networks that are about to be loaded."""

    _FILLS = (
        Tensor.normal_,
        Tensor.uniform_,
        nn.init.normal_,
        nn.init.uniform_,
        nn.init.kaiming_uniform_,
    )

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in self._FILLS:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)


def load_network(path: str | os.PathLike[str]) -> nn.Module:
    """The network stored at `path`, in FP32 and eval mode.

    Raises `CheckpointError` unless the file holds just a supported network's tensors, all finite.
    """
    tensors = read_tensors(path)
    try:
        name, network = _build(tensors)
        load_tensors(network, flat_keys(tensors) if isinstance(network, C3d) else tensors, name)
    except CheckpointError as error:
        raise CheckpointError(f"{path}: {error}") from error
    return network.eval()


def load_checkpoint(path: Path, stage: str, *kinds: type[_Kind]) -> _Kind:
    """As `load_network`, for a stage that takes only these kinds of network."""
    network = load_network(path)
    if not isinstance(network, kinds):
        wanted = " or ".join(ARCHITECTURES[kind].name for kind in kinds)
        found = ARCHITECTURES[type(network)].name
        raise CheckpointError(
            f"{path} is a {found} checkpoint, but the {stage} stage needs {wanted}."
        )
    return network


def _build(tensors: Tensors) -> tuple[str, nn.Module]:
    supported = ", ".join(each.name for each in ARCHITECTURES.values())
    is_c3d = any(key.startswith(C3D_PREFIXES) for key in tensors)
    for name, fragments in _LOOK_ALIKES.items():
        if not is_c3d and any(fragment in key for fragment in fragments for key in tensors):
            raise CheckpointError(f"holds {name}; the supported networks are {supported}")
    for kind, (name, prefixes, config) in ARCHITECTURES.items():
        if not any(key.startswith(prefixes) for key in tensors):
            continue
        try:
            with _SkipRandomInitialisation():
                return name, kind(config.from_tensors(tensors)) if config else kind.from_tensors(
                    tensors
                )
        except KeyError as error:
            raise CheckpointError(f"lacks the {name} tensor {error.args[0]}") from error
        except (ArithmeticError, IndexError, RuntimeError, ValueError) as error:
            raise CheckpointError(f"its tensors fit no supported {name}: {error}") from error
    raise CheckpointError(f"holds none of {supported}; its tensors are {_some(list(tensors))}")


def load_tensors(network: nn.Module, tensors: Tensors, name: str) -> None:
    """Raises `CheckpointError` unless `tensors` are just those of `network`, and all finite."""
    targets: dict[str, Tensor] = network.state_dict()
    # Only training reads the batch counters, and files from before PyTorch 0.4.1 have none.
    weights = {key: t for key, t in targets.items() if not key.endswith("num_batches_tracked")}
    if missing := [key for key in weights if key not in tensors]:
        raise CheckpointError(f"lacks the {name} tensor {_some(missing)}")
    if extra := [key for key in tensors if key not in targets]:
        raise CheckpointError(f"has a tensor that {name} does not: {_some(extra)}")
    for key, target in weights.items():
        if tensors[key].shape != target.shape or not target.numel():
            raise CheckpointError(
                f"tensor {key} has shape {list(tensors[key].shape)}, "
                f"where the rest of this {name} needs {list(target.shape)}"
            )
        if not tensors[key].is_floating_point():
            raise CheckpointError(f"tensor {key} is {tensors[key].dtype}, not floating point")
        target.copy_(tensors[key].detach())
        # The extremes carry any NaN or infinity, and are far quicker to find than a mask.
        if not all(extreme.isfinite() for extreme in torch.aminmax(target)):
            raise CheckpointError(f"tensor {key} holds NaN or infinite values")


def _some(keys: Sequence[str]) -> str:
    return keys[0] if len(keys) == 1 else f"{keys[0]} (and {len(keys) - 1} more)"
