"""The losses of YOWOv2, and of the original YOWO (Köpüklü, Wei and Rigoll, 2019)."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ....export.stages.detector_heads import YowoHead
from ...processes import divisor

NO_LABEL = -1
"""An action that is unknown. Someone with only such counts only for where people are."""

_CENTRE_RADIUS_CELLS = 2.5
_CANDIDATES = 10
_OFF_CENTRE_COST = 1e3
_BOX_WEIGHT = 5.0
_DETECTION_WEIGHT = 0.5
_OBJECT_WEIGHT = 5.0
_IGNORED_IOU = 0.6
_FOCUS = 2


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


class YowoLoss(nn.Module):
    """Gives the box, confidence and class terms, each summed over the batch.

    `anchors` are in cells. The first `exclusive` labels share a softmax, and the others are
    independent. `shares` is the share of people who have each label.
    """

    anchors: Tensor
    shares: Tensor

    def __init__(
        self, anchors: Sequence[tuple[float, float]], exclusive: int, shares: Sequence[float]
    ) -> None:
        super().__init__()
        self._exclusive = exclusive
        self.register_buffer("anchors", torch.tensor(anchors).float(), persistent=False)
        self.register_buffer("shares", torch.tensor(shares).float(), persistent=False)

    def forward(self, raw: Tensor, boxes: Tensor, actions: Tensor) -> dict[str, Tensor]:
        """`boxes` and `actions` are as `detection_loss` takes them."""
        if self._exclusive == actions.shape[-1]:
            # A softmax would give some action to a person who does none, so they are background.
            boxes = boxes * actions.any(-1, keepdim=True)
        # [B, rows, columns, anchors, 5 + labels]
        slots = raw.permute(0, 2, 3, 1).unflatten(-1, (len(self.anchors), -1))
        boxes = boxes / YowoHead.stride
        sample, person, cell, anchor = self.assign(boxes, slots.shape[1], slots.shape[2])
        where = (sample, cell[:, 1], cell[:, 0], anchor)
        found, truth = slots[where], boxes[sample, person]

        centres, sizes = (truth[:, :2] + truth[:, 2:]) / 2, truth[:, 2:] - truth[:, :2]
        wanted = torch.cat([centres - cell, (sizes / self.anchors[anchor]).log()], 1)
        offsets = torch.cat([found[:, :2].sigmoid(), found[:, 2:4]], 1)
        box = functional.smooth_l1_loss(offsets, wanted, reduction="sum")

        with torch.no_grad():
            predicted = self._decode(slots)
            best = box_overlaps(predicted[..., None, :], boxes[:, None, None, None])[0].amax(-1)
            # A slot that finds someone who is another's to find is neither right nor wrong.
            weights = (best <= _IGNORED_IOU).float()
            weights[where] = _OBJECT_WEIGHT
            quality = torch.zeros_like(best)
            quality[where] = box_overlaps(predicted[where], truth)[0]
        confidence = (weights * (slots[..., 4].sigmoid() - quality).square()).sum()

        return {
            "box": _DETECTION_WEIGHT * box,
            "confidence": _DETECTION_WEIGHT * confidence,
            "class": self._focal(found[:, 5:], actions[sample, person]),
        }

    def assign(self, boxes: Tensor, rows: int, columns: int) -> tuple[Tensor, ...]:
        """Each person's sample, place in it, cell (x, y) and anchor. `boxes` are in cells.

        A person belongs to the cell of their centre and the anchor most like their box. Where two
        want the same, the first has it.
        """
        sizes = (boxes[..., 2:] - boxes[..., :2])[..., None, :]
        shared = sizes.minimum(self.anchors).prod(-1)
        anchor = (shared / (sizes.prod(-1) + self.anchors.prod(-1) - shared)).argmax(-1)
        centres = (boxes[..., :2] + boxes[..., 2:]) / 2
        cell = centres.minimum(centres.new_tensor([columns - 1, rows - 1])).long()
        slot, present = torch.cat([cell, anchor[..., None]], -1), is_present(boxes)
        rivals = (slot[:, :, None] == slot[:, None]).all(-1) & present[:, None]
        sample, person = torch.nonzero(present & ~rivals.tril(-1).any(-1), as_tuple=True)
        return sample, person, cell[sample, person], anchor[sample, person]

    def _decode(self, slots: Tensor) -> Tensor:
        rows, columns = (torch.arange(count, device=slots.device) for count in slots.shape[1:3])
        cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
        centres = slots[..., :2].sigmoid() + cells[:, :, None]
        halves = slots[..., 2:4].clamp(max=8).exp() * self.anchors / 2
        return torch.cat([centres - halves, centres + halves], -1)

    def _focal(self, logits: Tensor, actions: Tensor) -> Tensor:
        """Focal loss (Lin et al., 2017). A rare label counts up to e times as much as a common one.

        Someone with none of the exclusive labels is left out of their loss, and someone with
        several counts for each in equal parts.
        """
        split, known, actions = self._exclusive, actions != NO_LABEL, actions.clamp(min=0)
        chosen = actions[:, :split] / actions[:, :split].sum(1, keepdim=True).clamp(min=1)
        free, wanted = logits[:, split:], actions[:, split:]
        log_right = torch.cat(
            [logits[:, :split].log_softmax(1), functional.logsigmoid(free * (2 * wanted - 1))], 1
        )
        balance = torch.where(actions > 0, -self.shares, self.shares - 1).exp()
        weights = known * balance * torch.cat([chosen, torch.ones_like(wanted)], 1)
        return -(weights * (1 - log_right.exp()) ** _FOCUS * log_right).sum()
