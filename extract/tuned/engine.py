"""The Visual Genome network for inference, on torch and torchvision alone."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial

import torch
from torch import Tensor
from torch.nn import functional

from regionfeat.extract.detectors import faster_rcnn
from regionfeat.extract.detectors.resnet import Trunk, every_second_cell
from regionfeat.extract.tuned.convolution import Convolution
from regionfeat.extract.tuned.precision import EXACT, INT8, Precision
from regionfeat.extract.tuned.proposals import Proposer
from regionfeat.extract.tuned.quantised import QuantisedRes5, RoundingError
from regionfeat.extract.tuned.res5 import Crops, Res5
from regionfeat.extract.tuned.screening import CAREFUL, HASTY, USUAL, screened_features
from regionfeat.extract.weights.architecture import PUBLISHED, Architecture

_ROWS_AT_ONCE = {"cpu": 50, "cuda": faster_rcnn.PROPOSALS_AFTER_NMS}
_CHECKED_REGIONS, _CHECKED_ESTIMATES = 2, 4
# Under half of what is promised for every region, as others have had 2.2 times the checked regions' error.
_LARGEST_CHECKED_ERROR, _LARGEST_CHECKED_ERROR_IF_FAST = 4.5e-5, 2.25e-3
_LARGEST_ESTIMATED_ERROR = 0.015  # in one grid, of which the usual is under 0.005
_RECOMPUTED_BEFORE_WARNING = 5

_log = logging.getLogger(__name__)


class TunedEngine:
    """Runs on the device that holds `state`. Only res5 is ever rounded: rounding earlier changes the proposals.

    Only one that is made `dense` can give grids.
    """

    def __init__(
        self,
        state: faster_rcnn.State,
        precision: Precision,
        architecture: Architecture = PUBLISHED,
        *,
        fast: bool = False,
        dense: bool = False,
    ) -> None:
        self.feature_map = Trunk(state, faster_rcnn.resnet_layout(architecture), stages=faster_rcnn.RES5_STAGE)
        self.propose = Proposer(state)
        # The Fourier form trades arithmetic for memory traffic, which pays only where arithmetic is scarce.
        fourier = state[faster_rcnn.ANCHORS].is_cpu and not dense
        self.precise = Res5(state, torch.float32, fourier and precision.dtype == torch.float32)
        last_stage = {name: tensor for name, tensor in state.items() if ".res5." in name}
        # For a whole image that fails its check, the Fourier form is worth its weights.
        self._load_unrounded = (
            partial(Res5, last_stage, torch.float32, True) if fourier and precision.dtype != torch.float32 else None
        )
        self.res5: dict[torch.dtype, Res5 | QuantisedRes5] = {torch.float32: self.precise}
        for dtype in {precision.dtype, precision.estimates} - {torch.float32}:
            self.res5[dtype] = QuantisedRes5(state) if dtype == INT8 else Res5(state, dtype, fourier)
        self.precision, self.fast = precision, fast
        self.embeddings = state[f"{faster_rcnn.PREDICTOR}.cls_embedding.weight"].clone()
        self.objects, self.hidden, self.attributes = (
            _Linear(state, f"{faster_rcnn.PREDICTOR}.{name}") for name in ("cls_score", "fc_attr", "attr_score")
        )
        self.recomputed = 0  # images on which rounding failed its check

    def pool(self, feature_map: Tensor, boxes: Tensor, contenders: faster_rcnn.Contenders | None) -> Tensor:
        with suppress(RoundingError):
            return self._pool(feature_map, boxes, contenders, self.precision, self.res5)
        self.recomputed += 1
        if self.recomputed == _RECOMPUTED_BEFORE_WARNING:
            _log.warning("Rounding often fails its check on these images; --precision fp32 may be faster")
        return self._pool(feature_map, boxes, contenders, EXACT, {torch.float32: self._unrounded})

    def dense(self, feature_map: Tensor) -> Tensor:
        return self.precise.run(every_second_cell(feature_map))

    def classify(self, features: Tensor) -> tuple[Tensor, Tensor]:
        object_logits = self.objects(features)
        joined = torch.cat([features, self.embeddings[object_logits.argmax(dim=1)]], dim=1)
        return object_logits, self.attributes(self.hidden(joined).relu_())

    @cached_property
    def _unrounded(self) -> Res5:
        return self._load_unrounded() if self._load_unrounded else self.precise

    def _pool(
        self,
        feature_map: Tensor,
        boxes: Tensor,
        contenders: faster_rcnn.Contenders | None,
        precision: Precision,
        res5: Mapping[torch.dtype, Res5 | QuantisedRes5],
    ) -> Tensor:
        """Raises `RoundingError` if a sample disagrees with float32."""

        def crop(rows: Tensor | slice, dtype: torch.dtype = torch.float32) -> Crops:
            return res5[dtype].crop(feature_map, boxes[rows])

        _, dtype, estimates = precision
        if contenders and feature_map.is_cpu:  # On a GPU, screening would add waits and shapes to save arithmetic.
            rough = crop(slice(None), estimates)
            features, finished = screened_features(
                rough,
                None if estimates == dtype else lambda rows: crop(rows, dtype).features(),
                lambda features: faster_rcnn.probabilities(self.objects(features)),
                contenders,
                CAREFUL if self.precision == EXACT else HASTY if self.fast else USUAL,
            )
            # Screening learns its errors from the regions that it finishes. The faintest may fare far worse.
            if estimates != dtype:
                rows = features.norm(dim=1).argsort()[:_CHECKED_ESTIMATES]
                _require_alike(rough.features(rows, (0,)), crop(rows).features(grids=(0,)), _LARGEST_ESTIMATED_ERROR)
            (checkable,) = finished.nonzero(as_tuple=True)
        else:
            features, checkable = crop(slice(None), dtype).features(), torch.arange(len(boxes), device=boxes.device)
        if dtype != torch.float32:
            # Rounding turns the shortest features the most, and 8 bits may also clip the longest.
            order = checkable[features[checkable].norm(dim=1).argsort()]
            rows = order[[0, -1]] if dtype == INT8 else order[:_CHECKED_REGIONS]
            error = _LARGEST_CHECKED_ERROR_IF_FAST if self.fast else _LARGEST_CHECKED_ERROR
            # An overflow in any row spoils the checked ones.
            _require_alike(features[rows] + 0 * features.sum(), crop(rows).features(), error)
        return features


def _require_alike(rounded: Tensor, precise: Tensor, largest_error: float) -> None:
    if not functional.cosine_similarity(rounded, precise).min() >= 1 - largest_error:
        raise RoundingError


class _Linear:
    """As a convolution, which on some processors is three times as fast."""

    def __init__(self, state: faster_rcnn.State, name: str) -> None:
        self.layer = Convolution(
            state[f"{name}.weight"][..., None, None].clone(), state[f"{name}.bias"].clone(), relu=False
        )
        self.rows = _ROWS_AT_ONCE[self.layer.bias.device.type]

    def __call__(self, inputs: Tensor) -> Tensor:
        # Always the same shape, so that the weights are packed once.
        pieces = functional.pad(inputs, (0, 0, 0, -len(inputs) % self.rows)).split(self.rows)
        outputs = [self.layer(piece[None, None].permute(0, 3, 1, 2))[0, :, 0].T for piece in pieces]
        return torch.cat(outputs)[: len(inputs)]
