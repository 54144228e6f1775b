"""Any 3D backbone, rewritten: streamed for clips that overlap, or whole for those that do not."""

from torch import Tensor, nn

from ....models.clip_backbones import ClipBackbone
from ....models.layers import Lambda
from ....models.mobilenet import InvertedResidual, MobileNet3d
from ....models.resnext import ResNeXt3d
from ....models.shufflenet import ShuffleNet3d, ShuffleNetV1
from .. import Target
from ..folded_conv import FoldedConv, fold, fold_all
from .flat_layers import FlatLayers, flat_blocks, layers_of
from .folded_shuffle import Order, fold_shuffles
from .streamed_stem import PlaneHistory, ShortClip, StemHistory
from .time_axis import Maps, TimeAxis, mean_over_time

# A MobileNet has no pool, and the planes of its stem are too large to be worth keeping. Those of
# the next layers are a quarter of that size. Together they see this many frames.
_MOBILE_SPAN = 5


class ClipBranch(nn.Module):
    """Yields the clip features, with their channels in `self.order`."""

    def __init__(self, layers: nn.Module, order: Order) -> None:
        super().__init__()
        self.layers, self.order = layers, order

    def forward(self, source: Tensor | Maps) -> Tensor:
        return mean_over_time(self.layers(source))

    def in_original_order(self) -> nn.Module:
        if self.order == list(range(len(self.order))):
            return self
        places = [self.order.index(i) for i in range(len(self.order) - self.order.count(None))]
        return nn.Sequential(self, Lambda(lambda x: x[:, places]))


def streamed_branch(
    backbone: ClipBackbone, frames: int, size_hw: tuple[int, int], target: Target
) -> tuple[PlaneHistory, ClipBranch] | None:
    """A history, and a branch that reads its planes. None if the clip is too short to stream."""
    time = TimeAxis(frames, target)
    history: PlaneHistory

    def unfold(planes: Tensor) -> Maps:
        return time.unfold(planes, history.width, history.plane_hw)

    if isinstance(backbone, MobileNet3d):
        if frames <= _MOBILE_SPAN:
            return None
        front, step, rest = _split_mobilenet(backbone, time)
        new_planes = ShortClip(front, TimeAxis(_MOBILE_SPAN, target), size_hw)
        waits = [frames - _MOBILE_SPAN] * (_MOBILE_SPAN // 2)
        history = PlaneHistory(new_planes, waits, frames, size_hw)
        layers = nn.Sequential(Lambda(lambda planes: time.every(step, unfold(planes))), rest)
        return history, ClipBranch(layers, list(range(backbone.width)))
    stem = _stem(backbone)
    if frames < stem.weight.shape[2]:
        return None
    history = StemHistory(stem, frames, size_hw, target)
    rest, order = _after_pool(backbone, time.halved())
    pooled = Lambda(lambda planes: time.pool(unfold(planes)))
    return history, ClipBranch(nn.Sequential(pooled, rest), order)


def whole_branch(backbone: ClipBackbone, frames: int, target: Target) -> ClipBranch:
    """A branch that reads a list of two or more frames, oldest first."""
    time = TimeAxis(frames, target)
    if isinstance(backbone, MobileNet3d):
        layers = flat_blocks(backbone.features, time)
        return ClipBranch(nn.Sequential(Lambda(time.stack), layers), list(range(backbone.width)))
    rest, order = _after_pool(backbone, time.halved())
    stem = _PooledStem(_stem(backbone), time)
    return ClipBranch(nn.Sequential(Lambda(time.stack), stem, rest), order)


def _stem(backbone: ResNeXt3d | ShuffleNetV1 | ShuffleNet3d) -> FoldedConv:
    if isinstance(backbone, ResNeXt3d):
        return fold(backbone.conv1, backbone.bn1)
    return fold_all(backbone.conv1)[0]


def _after_pool(
    backbone: ResNeXt3d | ShuffleNetV1 | ShuffleNet3d, time: TimeAxis
) -> tuple[nn.Module, Order]:
    unchanged: Order = list(range(backbone.width))
    if not isinstance(backbone, ShuffleNet3d):
        layers = (layer for name, layer in backbone.named_children() if name.startswith("layer"))
        return flat_blocks(
            (block for layer in layers for block in layer.children()), time
        ), unchanged
    stages, (*_, order) = fold_shuffles(backbone, time)
    if not backbone.conv_last:
        return stages, order
    ((conv, activation),) = layers_of(backbone.conv_last)
    last = FlatLayers([(conv.with_inputs(order), activation)], time.halved().halved().halved())
    return stages.append(last), unchanged


def _split_mobilenet(backbone: MobileNet3d, time: TimeAxis) -> tuple[nn.Module, int, nn.Module]:
    """The layers to stream, with a time stride of 1; the stride that they had; and the others."""
    stem, first, *later = backbone.features
    span = TimeAxis(_MOBILE_SPAN, time.target)
    if isinstance(first, InvertedResidual):
        return flat_blocks([stem, first], span), 1, flat_blocks(later, time)
    (strided, activation), pointwise = layers_of(first)
    depthwise = FoldedConv(strided.weight, strided.bias, (1, *strided.stride[1:]), strided.groups)
    rest = FlatLayers([pointwise], time.halved()), flat_blocks(later, time.halved())
    return FlatLayers([*layers_of(stem), (depthwise, activation)], span), 2, nn.Sequential(*rest)


class _PooledStem(nn.Module):
    def __init__(self, stem: FoldedConv, time: TimeAxis) -> None:
        super().__init__()
        self.time, self.stem = time, FlatLayers([(stem, nn.ReLU())], time)
        self.pool = nn.MaxPool2d(3, 2, 1) if time.target == "cpu" else nn.MaxPool3d(3, 2, 1)

    def forward(self, maps: Maps) -> Maps:
        maps = [self.pool(x) for x in self.stem(maps)]
        return self.time.pool(maps) if self.time.target == "cpu" else maps
