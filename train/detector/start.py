"""The weights that training starts from: an ImageNet ResNet, or a detector whose classes may differ."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from regionfeat.data.errors import RegionfeatError, SettingError, WeightsUnavailableError
from regionfeat.data.regions import Labels
from regionfeat.extract.detectors import faster_rcnn
from regionfeat.extract.detectors.families import VISUAL_GENOME
from regionfeat.extract.detectors.resnet import IMAGENET_DEVIATIONS, IMAGENET_MEANS, BlockLayers, Layer
from regionfeat.extract.weights.architecture import PUBLISHED, Architecture
from regionfeat.extract.weights.checkpoints import biased, load_checkpoint
from regionfeat.extract.weights.finding import find_weights
from regionfeat.train.detector.network import TrainableDetector
from regionfeat.train.detector.presets import DetectorSettings

_ANCHOR_SHAPES, _ANCHOR_SCALES, _ANCHORS_SIZE = ((23, 12), (16, 16), (11, 22)), (4, 8, 16, 32), 600
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Start:
    """`labels` are those of the detector in `file`, or None if it holds an ImageNet classifier."""

    file: Path
    architecture: Architecture
    labels: Labels | None

    def build(self, labels: Labels, settings: DetectorSettings) -> TrainableDetector:
        """The same network in every process: what the file lacks is drawn from the seed."""
        torch.manual_seed(settings.seed)
        model = TrainableDetector(labels, self.architecture, settings)
        state = model.checkpoint()
        given = self._from_detector(self.labels, labels, state) if self.labels else self._from_imagenet()
        for name, tensor in given.items():
            state[name].copy_(tensor)
        return model

    def _from_imagenet(self) -> dict[str, Tensor]:
        ours = faster_rcnn.resnet_layout(self.architecture)
        theirs = ours._replace(stem=Layer("conv1", "bn1"), block=_torchvision_block).shapes()
        try:
            source = load_checkpoint(self.file, theirs | biased("fc", 1000, faster_rcnn.FEATURE_WIDTH), _CPU)
        except RegionfeatError as error:
            raise RegionfeatError(
                f"{self.file} is not an ImageNet ResNet-{self.architecture.depth} as timm and torchvision save one; "
                "check --depth, and give a detector as --init"
            ) from error
        state = {name: source[other] for name, other in zip(ours.shapes(), theirs, strict=True)}
        # The stem takes over the change of input: BGR from 0 to 255, less Caffe's means.
        stem = (source["conv1.weight"] / (255 * torch.tensor(IMAGENET_DEVIATIONS).view(3, 1, 1))).flip(1)
        offsets = torch.tensor(faster_rcnn.BGR_MEANS) - 255 * torch.tensor(IMAGENET_MEANS).flip(0)
        state[f"{ours.stem.convolution}.weight"] = stem
        state[f"{ours.stem.norm}.running_mean"] -= stem.sum(dim=(2, 3)) @ offsets
        return state | {faster_rcnn.ANCHORS: _anchors(self.architecture.size)}

    def _from_detector(self, old: Labels, new: Labels, fresh: faster_rcnn.State) -> dict[str, Tensor]:
        """A class that the detector knows by name keeps its rows, as do the background and "no attribute"."""
        state = load_checkpoint(self.file, faster_rcnn.checkpoint_shapes(old, self.architecture), _CPU)
        objects = (*old.objects, None), (*new.objects, None)
        rows = {
            "cls_score": objects,
            "cls_embedding": objects,
            "bbox_pred": (old.objects, new.objects),
            "attr_score": ((*old.attributes, None), (*new.attributes, None)),
        }
        for name in state:
            if (layer := name.split(".")[-2]) in rows:
                before, after = rows[layer]
                known = dict(zip(before, state[name].view(len(before), -1), strict=True))
                defaults = zip(after, fresh[name].view(len(after), -1), strict=True)
                state[name] = torch.stack([known.get(label, row) for label, row in defaults]).view_as(fresh[name])
        return state


def find_start(settings: DetectorSettings, init: str | None, imagenet: str | None) -> Start:
    """A detector keeps its own depth, stride placement and anchors."""
    if init and imagenet:
        raise SettingError("training starts from --init or from --imagenet, not both")
    if not init:
        file = _imagenet_file(imagenet or f"timm/resnet{settings.depth}.a1_in1k")
        return Start(file, Architecture(settings.depth, stride_in_1x1=False, size=settings.size), None)
    weights = find_weights(init)
    if weights.family != VISUAL_GENOME:
        raise SettingError(f"{init} is not the Visual Genome network, the only one that can be trained")
    return Start(weights.checkpoint, (weights.architecture or PUBLISHED)._replace(size=settings.size), weights.labels)


def _imagenet_file(name: str) -> Path:
    """A bare file has no config for `find_weights` to know it by."""
    if Path(name).is_file():
        return Path(name).absolute()
    try:
        return find_weights(name).checkpoint
    except WeightsUnavailableError as error:
        raise WeightsUnavailableError(
            f"{name} is not on disk and cannot be downloaded. Pass timm's or torchvision's ResNet file as --imagenet"
        ) from error


def _torchvision_block(stage: int, index: int) -> BlockLayers:
    block = f"layer{stage + 1}.{index}"
    reduce, spatial, expand = (Layer(f"{block}.conv{n}", f"{block}.bn{n}") for n in (1, 2, 3))
    return BlockLayers(reduce, spatial, expand, Layer(f"{block}.downsample.0", f"{block}.downsample.1"))


def _anchors(size: int) -> Tensor:
    """Caffe's twelve, (12, 4), centred on the first cell, and scaled with the images down to two cells a side."""
    sides = torch.tensor(
        [[width * scale, height * scale] for width, height in _ANCHOR_SHAPES for scale in _ANCHOR_SCALES]
    )
    halves = sides * max(size / _ANCHORS_SIZE, 0.5) / 2
    return faster_rcnn.STRIDE / 2 + torch.cat([-halves, halves], dim=1)
