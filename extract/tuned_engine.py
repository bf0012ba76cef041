"""The Visual Genome network for inference, on torch and torchvision alone."""

import logging
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import nms

from regionfeat.extract import visual_genome as vg
from regionfeat.extract.architecture import PUBLISHED, Architecture
from regionfeat.extract.convolution import Convolution
from regionfeat.extract.precision import Precision, rounding_agrees
from regionfeat.extract.res5 import Res5
from regionfeat.extract.resnet import Trunk
from regionfeat.extract.screening import screened_features

_RECOMPUTED_BEFORE_WARNING = 20

_log = logging.getLogger(__name__)


class TunedEngine:
    """Runs on the device that holds `state`. Only res5 is ever rounded: rounding earlier changes the proposals.

    Only one that is made `dense` can give grids.
    """

    def __init__(
        self, state: vg.State, precision: Precision, architecture: Architecture = PUBLISHED, dense: bool = False
    ) -> None:
        self.feature_map = Trunk(state, vg.resnet_layout(architecture), stages=vg.RES5_STAGE)
        self.propose = Proposer(state)
        # The Fourier form trades arithmetic for memory traffic, which pays only where arithmetic is scarce.
        self.res5 = Res5(state, precision.dtype, fourier=state[vg.ANCHORS].is_cpu and not dense)
        self.precise_res5 = None if precision.dtype == torch.float32 else Res5(state, torch.float32, fourier=False)
        self.screened = precision.screened
        self.predictor = {name: tensor for name, tensor in state.items() if name.startswith(vg.PREDICTOR)}
        self.recomputed = 0  # images on which half precision failed its check

    def dense(self, feature_map: Tensor) -> Tensor:
        return self.res5.run(feature_map[:, :, ::2, ::2].contiguous(memory_format=torch.channels_last))

    def classify(self, features: Tensor) -> tuple[Tensor, Tensor]:
        object_logits = self._linear("cls_score", features)
        embeddings = self.predictor[f"{vg.PREDICTOR}.cls_embedding.weight"][object_logits.argmax(dim=1)]
        hidden = self._linear("fc_attr", torch.cat([features, embeddings], dim=1)).relu_()
        return object_logits, self._linear("attr_score", hidden)

    def pool(self, feature_map: Tensor, proposals: Tensor, contenders: vg.Contenders | None) -> Tensor:
        crops = self.res5.crop(feature_map, proposals)
        whole: Tensor | slice = slice(None)
        if self.screened and contenders:
            features, whole = screened_features(crops, partial(self._linear, "cls_score"), contenders)
        else:
            features = crops.features()
        precise = self.precise_res5
        if precise is None or rounding_agrees(precise, feature_map, proposals[whole], features[whole]):
            return features
        self.recomputed += 1
        if self.recomputed == _RECOMPUTED_BEFORE_WARNING:
            _log.warning("Half precision often fails its check on these images; --precision fp32 may be faster")
        return precise.crop(feature_map, proposals).features()

    def _linear(self, name: str, inputs: Tensor) -> Tensor:
        layer = f"{vg.PREDICTOR}.{name}"
        return functional.linear(inputs, self.predictor[f"{layer}.weight"], self.predictor[f"{layer}.bias"])


class Proposer:
    """The region proposal network, on the anchors that the checkpoint stores."""

    def __init__(self, state: vg.State) -> None:
        self.anchors = state[vg.ANCHORS]  # (A, 4)
        self.hidden, self.objectness, self.deltas = (
            Convolution(state[f"{vg.RPN}.{name}.weight"], state[f"{vg.RPN}.{name}.bias"], relu=name == "conv")
            for name in ("conv", "objectness_logits", "anchor_deltas")
        )

    def __call__(self, feature_map: Tensor, height: int, width: int) -> Tensor:
        """At most 300 boxes, (R, 4), in descending objectness, clipped to the resized image."""
        hidden = self.hidden(feature_map)
        logits = self.objectness(hidden).permute(0, 2, 3, 1).flatten()  # (H W A,)
        logits, best = (column[: vg.PROPOSALS_BEFORE_NMS] for column in logits.sort(descending=True, stable=True))
        deltas = self.deltas(hidden).permute(0, 2, 3, 1).reshape(-1, 4)[best]

        cells, columns = best // len(self.anchors), feature_map.shape[3]
        offsets = torch.stack([cells % columns, cells // columns], dim=1) * vg.STRIDE
        anchors = self.anchors[best % len(self.anchors)] + offsets.repeat(1, 2)
        sides = anchors[:, 2:] - anchors[:, :2]
        centres = deltas[:, :2] * sides + (anchors[:, :2] + 0.5 * sides)
        halves = 0.5 * deltas[:, 2:].clamp(max=vg.LARGEST_LOG_SCALE).exp() * sides
        boxes = torch.cat([centres - halves, centres + halves], dim=1)
        boxes[:, 0::2].clamp_(0, width)
        boxes[:, 1::2].clamp_(0, height)

        (proper,) = (boxes[:, 2:] > boxes[:, :2]).all(dim=1).nonzero(as_tuple=True)
        boxes = boxes[proper]
        return boxes[nms(boxes, logits[proper], vg.PROPOSAL_NMS_IOU)[: vg.PROPOSALS_AFTER_NMS]]
