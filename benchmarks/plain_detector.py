"""The Visual Genome network and the original selection rule, written the plain way on torch and torchvision.

It shares no code with the engines. It is the baseline on a GPU, and a reference wherever detectron2 is absent.
"""

import math
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torchvision.ops import clip_boxes_to_image, nms, roi_pool

from regionfeat.data.regions import Labels, Regions


class PlainDetector:
    def __init__(self, checkpoint: Path, labels: Labels, device: str, size: int = 600, regions: int = 36) -> None:
        self.state = torch.load(checkpoint, map_location=device, weights_only=True)
        self.labels, self.device, self.size, self.regions = labels, device, size, regions

    @torch.no_grad()
    def __call__(self, path: Path) -> Regions:
        image = torch.from_numpy(np.array(Image.open(path).convert("RGB"))).to(self.device)
        height, width = image.shape[:2]
        scale = min(self.size / min(height, width), round(self.size / 0.6) / max(height, width))
        shape = int(height * scale + 0.5), int(width * scale + 0.5)
        pixels = functional.interpolate(image.permute(2, 0, 1)[None, [2, 1, 0]].float(), shape, mode="bilinear")
        pixels = pixels - pixels.new_tensor([102.9801, 115.9465, 122.7717])[:, None, None]

        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            maps = self.trunk(pixels)
            proposals = self.propose(maps, shape)
            features = self.res5(maps, proposals)
        logits = self.linear("cls_score", features)
        embeddings = self.state["roi_heads.box_predictor.cls_embedding.weight"][logits.argmax(1)]
        attributes = self.linear("attr_score", self.linear("fc_attr", torch.cat([features, embeddings], 1)).relu())

        boxes = proposals * proposals.new_tensor([width / shape[1], height / shape[0]] * 2)
        probabilities = logits.softmax(1)[:, :-1]
        scores, rows = confidence_after_nms(boxes, probabilities).topk(min(self.regions, len(boxes)))
        return Regions(
            path.name,
            width,
            height,
            *(tensor.cpu().numpy() for tensor in (features[rows], boxes[rows], scores)),
            object_ids=probabilities[rows].argmax(1).int().cpu().numpy(),
            attribute_ids=attributes[rows, :-1].argmax(1).int().cpu().numpy(),
            labels=self.labels,
        )

    def trunk(self, pixels: Tensor) -> Tensor:
        x = functional.max_pool2d(self.normed("backbone.stem.conv1", pixels, 2).relu(), 3, 2, ceil_mode=True)
        for stage, depth, stride in (("res2", 3, 1), ("res3", 4, 2), ("res4", 23, 2)):
            x = self.stage(f"backbone.{stage}", x, depth, stride, dilation=1)
        return x

    def propose(self, maps: Tensor, shape: tuple[int, int]) -> Tensor:
        hidden = self.rpn("conv", maps).relu()
        scores = self.rpn("objectness_logits", hidden).permute(0, 2, 3, 1).flatten()
        dx, dy, dw, dh = self.rpn("anchor_deltas", hidden).permute(0, 2, 3, 1).reshape(-1, 4).T
        ys, xs = torch.meshgrid(*(16 * torch.arange(n, device=self.device) for n in maps.shape[2:]), indexing="ij")
        shifts = torch.stack([xs, ys, xs, ys], -1).reshape(-1, 1, 4)
        x1, y1, x2, y2 = (shifts + self.state["proposal_generator.anchor_generator.cell_anchors.0"]).reshape(-1, 4).T
        x, y = (x1 + x2) / 2 + dx * (x2 - x1), (y1 + y2) / 2 + dy * (y2 - y1)
        w, h = (side * d.clamp(max=math.log(1000 / 16)).exp() for side, d in ((x2 - x1, dw), (y2 - y1, dh)))
        scores, best = scores.topk(min(6000, len(scores)))
        boxes = clip_boxes_to_image(torch.stack([x - w / 2, y - h / 2, x + w / 2, y + h / 2], 1)[best], shape)
        proper = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
        return boxes[proper][nms(boxes[proper], scores[proper], 0.7)[:300]]

    def res5(self, maps: Tensor, boxes: Tensor) -> Tensor:
        return self.stage("roi_heads.res5", roi_pool(maps, [boxes], 14, 1 / 16), 3, 1, dilation=2).mean((2, 3))

    def stage(self, name: str, x: Tensor, depth: int, stride: int, dilation: int) -> Tensor:
        for index in range(depth):
            block = f"{name}.{index}"
            shortcut = self.normed(f"{block}.shortcut", x, stride) if index == 0 else x
            x = self.normed(f"{block}.conv1", x, stride if index == 0 else 1).relu()
            x = self.normed(f"{block}.conv2", x, dilation=dilation).relu()
            x = (self.normed(f"{block}.conv3", x) + shortcut).relu()
        return x

    def normed(self, name: str, x: Tensor, stride: int = 1, dilation: int = 1) -> Tensor:
        weight = self.state[f"{name}.weight"]
        x = functional.conv2d(x, weight, None, stride, dilation * (weight.shape[-1] // 2), dilation)
        fields = ("running_mean", "running_var", "weight", "bias")
        mean, variance, gain, bias = (self.state[f"{name}.norm.{field}"] for field in fields)
        return functional.batch_norm(x, mean, variance, gain, bias)

    def rpn(self, name: str, x: Tensor) -> Tensor:
        weight, bias = (self.state[f"proposal_generator.rpn_head.{name}.{field}"] for field in ("weight", "bias"))
        return functional.conv2d(x, weight, bias, padding=weight.shape[-1] // 2)

    def linear(self, name: str, x: Tensor) -> Tensor:
        weight, bias = (self.state[f"roi_heads.box_predictor.{name}.{field}"] for field in ("weight", "bias"))
        return functional.linear(x, weight, bias)


def confidence_after_nms(boxes: Tensor, probabilities: Tensor) -> Tensor:
    """NMS for every class in turn, with Caffe's inclusive corners."""
    inclusive = boxes + boxes.new_tensor([0, 0, 1, 1])
    confidence = boxes.new_zeros(len(boxes))
    for scores in probabilities.T.contiguous():
        kept = nms(inclusive, scores, 0.3)
        confidence[kept] = torch.maximum(confidence[kept], scores[kept])
    return confidence
