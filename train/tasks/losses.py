"""The losses of YOWOv2, RTMPose and 2s-AGCN."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from ..processes import divisor

NO_LABEL = -1
"""An action that is unknown. Someone with only such teaches only where people are."""

_CENTRE_RADIUS_CELLS = 2.5
_CANDIDATES = 10
_OFF_CENTRE_COST = 1e3
_BOX_WEIGHT = 5.0

_SIMCC_SIGMA_BINS = 3.0
_SIMCC_SMOOTHING = 0.01
_SIMCC_SHARPNESS = 4.0
_SIMCC_LOG_TOTAL = 5.2


def grid_cells(size_hw: tuple[int, int], strides: tuple[int, ...]) -> Tensor:
    """[cells, 3]: each cell's centre x and y and its stride, in the order of YOWOv2's output."""
    height, width = size_hw
    return torch.tensor(
        [
            (x + stride / 2, y + stride / 2, stride)
            for stride in strides
            for y in range(0, height, stride)
            for x in range(0, width, stride)
        ]
    )


def decode_boxes(raw: Tensor, cells: Tensor) -> Tensor:
    """YOWOv2's raw output to xyxy boxes in input pixels."""
    centres = cells[:, :2] + raw[..., -4:-2] * cells[:, 2:]
    halves = raw[..., -2:].clamp(max=8).exp() * cells[:, 2:] / 2
    return torch.cat([centres - halves, centres + halves], -1)


def is_present(boxes: Tensor) -> Tensor:
    """Which xyxy boxes are people, and not padding."""
    return (boxes[..., 2:] > boxes[..., :2]).all(-1)


@torch.no_grad()
def assign_cells(raw: Tensor, cells: Tensor, boxes: Tensor, actions: Tensor) -> Tensor:
    """[B, cells]: the person that each cell must find, or -1. SimOTA (Ge et al., 2021).

    Each person takes the cells that already predict them best, and takes more of them the better
    those are. `boxes` is [B, people, 4], padded with empty boxes.
    """
    truth, present = boxes[:, :, None], is_present(boxes)[..., None]
    xy, strides = cells[:, :2], cells[:, 2:]
    inside = ((xy > truth[..., :2]) & (xy < truth[..., 2:])).all(-1)
    offsets = (xy - (truth[..., :2] + truth[..., 2:]) / 2).abs()
    central = (offsets < _CENTRE_RADIUS_CELLS * strides).all(-1)
    overlap = box_overlaps(decode_boxes(raw, cells)[:, None], truth)[0] * (inside | central)

    scores = functional.logsigmoid(raw[..., :-4]).transpose(1, 2)
    confidence, wanted = scores[:, :1], (actions > 0).to(scores.dtype)
    labelled = wanted.sum(-1, keepdim=True)
    own = torch.where(labelled > 0, wanted @ scores[:, 1:] / labelled, confidence)
    cost = -(confidence + own) / 2 - 3 * (overlap + 1e-8).log()
    cost += _OFF_CENTRE_COST * (2 - inside.float() - central.float())

    count = min(_CANDIDATES, len(cells))
    quota = overlap.topk(count).values.sum(-1, keepdim=True).floor().clamp(min=1)
    cheapest = cost.topk(count, largest=False).indices
    granted = (torch.arange(count, device=raw.device) < quota) & present
    taken = torch.zeros_like(inside).scatter(-1, cheapest, granted)
    return torch.where(taken.any(1), cost.masked_fill(~taken, torch.inf).argmin(1), -1)


def detection_loss(raw: Tensor, cells: Tensor, boxes: Tensor, actions: Tensor) -> dict[str, Tensor]:
    """YOWOv2's loss: binary cross-entropy for confidence and classes, and GIoU for boxes.

    `actions` is [B, people, classes] of 1, 0 or NO_LABEL; a person may have any number of ones.
    The paper makes a box's IoU the target of its class. Here it is the target of the confidence,
    because that alone decides which of several overlapping boxes the runtime keeps.
    """
    owners = assign_cells(raw, cells, boxes, actions)
    sample, cell = torch.nonzero(owners >= 0, as_tuple=True)
    person, found = owners[sample, cell], raw[sample, cell]
    overlap, generalised = box_overlaps(decode_boxes(found, cells[cell]), boxes[sample, person])

    quality = torch.zeros_like(raw[..., 0]).index_put((sample, cell), overlap.detach())
    confidence = functional.binary_cross_entropy_with_logits(raw[..., 0], quality, reduction="sum")
    wanted = actions[sample, person]
    classes = functional.binary_cross_entropy_with_logits(
        found[:, 1:-4], wanted.clamp(min=0), (wanted != NO_LABEL).float(), reduction="sum"
    )
    matched = divisor((owners >= 0).sum())
    return {
        "box": _BOX_WEIGHT * (1 - generalised).sum() / matched,
        "confidence": confidence / matched,
        "class": classes / matched,
    }


def simcc_loss(logits: Tensor, bins: Tensor, known: Tensor) -> Tensor:
    """One axis of SimCC: `logits` [B, joints, bins] against a Gaussian at `bins` [B, joints].

    The runtime reads the largest raw logit as the joint's score, which a softmax leaves free to
    drift. Pinning the softmax's denominator makes it a function of the peak probability: about
    0.75 for a sharp peak, and below 0.3 once the spread passes some 20 bins.
    """
    logits = logits * _SIMCC_SHARPNESS
    distance = (
        torch.arange(logits.shape[-1], device=bins.device) - bins[..., None]
    ) / _SIMCC_SIGMA_BINS
    # The floor keeps the far bins out of the denormal range, where a CPU is very slow.
    target = (-distance.square() / 2).clamp(min=-30).softmax(-1)
    target = target * (1 - _SIMCC_SMOOTHING) + _SIMCC_SMOOTHING / logits.shape[-1]
    log_total = logits.logsumexp(-1)
    divergence = (target * (target.log() - logits)).sum(-1) + log_total
    drift = (log_total - _SIMCC_LOG_TOTAL).square().mean()
    return (divergence * known).sum() / divisor(known.sum()) + 0.1 * drift


def action_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits, labels, label_smoothing=0.02)


def box_overlaps(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU of xyxy boxes, broadcast."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        extent = (high - low).clamp(min=0)
        return extent[..., 0] * extent[..., 1]

    a_low, a_high, b_low, b_high = a[..., :2], a[..., 2:], b[..., :2], b[..., 2:]
    shared = area(a_low.maximum(b_low), a_high.minimum(b_high))
    union = area(a_low, a_high) + area(b_low, b_high) - shared + 1e-7
    hull = area(a_low.minimum(b_low), a_high.maximum(b_high)) + 1e-7
    return shared / union, shared / union - (hull - union) / hull
