"""The tuned engine's region proposal network."""

import numpy as np
import torch
from torch import Tensor

from regionfeat.extract.detectors import faster_rcnn
from regionfeat.extract.detectors.resnet import spatial_convolution
from regionfeat.extract.tuned.convolution import Convolution


class Proposer:
    """The region proposal network, on the anchors that the checkpoint stores."""

    def __init__(self, state: faster_rcnn.State) -> None:
        self.anchors = state[faster_rcnn.ANCHORS].clone()  # (A, 4)
        hidden, *outputs = (
            (state[f"{faster_rcnn.RPN}.{name}.weight"].clone(), state[f"{faster_rcnn.RPN}.{name}.bias"].clone())
            for name in ("conv", "objectness_logits", "anchor_deltas")
        )
        self.hidden = spatial_convolution(*hidden)
        self.objectness, self.deltas = (Convolution(*layer, relu=False) for layer in outputs)

    def __call__(self, feature_map: Tensor, height: int, width: int) -> Tensor:
        """At most 300 boxes, (R, 4), in descending objectness, clipped to the resized image."""
        hidden = self.hidden(feature_map)
        logits = self.objectness(hidden).permute(0, 2, 3, 1).flatten()  # (H W A,)
        best = logits.argsort(descending=True, stable=True)[: faster_rcnn.PROPOSALS_BEFORE_NMS]
        deltas = self.deltas(hidden).permute(0, 2, 3, 1).reshape(-1, 4)[best]

        cells, columns = best // len(self.anchors), feature_map.shape[3]
        offsets = torch.stack([cells % columns, cells // columns], dim=1) * faster_rcnn.STRIDE
        anchors = self.anchors[best % len(self.anchors)] + offsets.repeat(1, 2)
        sides = anchors[:, 2:] - anchors[:, :2]
        centres = deltas[:, :2] * sides + (anchors[:, :2] + 0.5 * sides)
        halves = 0.5 * deltas[:, 2:].clamp(max=faster_rcnn.LARGEST_LOG_SCALE).exp() * sides
        boxes = torch.cat([centres - halves, centres + halves], dim=1)
        boxes[:, 0::2].clamp_(0, width)
        boxes[:, 1::2].clamp_(0, height)

        boxes = boxes[(boxes[:, 2:] > boxes[:, :2]).all(dim=1)]
        return boxes[(_nms_on_the_host if boxes.is_cpu else _nms_on_the_device)(boxes)]


def _nms_on_the_device(boxes: Tensor) -> Tensor:
    """The first rows to survive NMS, among boxes that are in descending score."""
    from torchvision.ops import nms

    scores = -torch.arange(len(boxes), dtype=boxes.dtype, device=boxes.device)
    return nms(boxes, scores, faster_rcnn.PROPOSAL_NMS_IOU)[: faster_rcnn.PROPOSALS_AFTER_NMS]


def _nms_on_the_host(boxes: Tensor) -> Tensor:
    """The same. torchvision's cannot stop at the last one wanted, and takes over a second to import."""
    x1, y1, x2, y2 = np.ascontiguousarray(boxes.detach().numpy().T)
    areas, alive = (x2 - x1) * (y2 - y1), np.ones(len(boxes), bool)
    kept: list[int] = []
    while len(kept) < faster_rcnn.PROPOSALS_AFTER_NMS and alive.any():
        kept.append(row := int(alive.argmax()))
        widths = np.minimum(x2, x2[row]) - np.maximum(x1, x1[row])
        shared = np.maximum(widths, 0) * np.maximum(np.minimum(y2, y2[row]) - np.maximum(y1, y1[row]), 0)
        alive &= shared / (areas[row] + areas - shared) <= faster_rcnn.PROPOSAL_NMS_IOU
    return torch.tensor(kept, dtype=torch.long)
