"""Pieces that several heads use."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from regionfeat.data.manifests.schemas import Sizes
from regionfeat.train.batch import Batch
from regionfeat.train.settings import Settings

_LABEL_SCALE = 0.5  # beside features of scale 1; chosen on held-out COCO-QA images


class Dropout(nn.Dropout):
    """On a CPU, torch takes as long to draw a mask as the layer before it took. numpy's bits are far quicker."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and input.is_cpu and 0 < self.p < 1):
            return super().forward(input)
        bits = np.random.SFC64(int(torch.randint(1 << 62, ()))).random_raw(-(-input.numel() // 4))
        is_kept = bits.view(np.uint16)[: input.numel()] >= min(round(self.p * 65536), 65535)
        mask = torch.from_numpy(is_kept.view(np.uint8)).view(input.shape).to(input.dtype)
        return input * mask.mul_(1 / (1 - self.p))


def with_torchs_dropout(model: nn.Module) -> nn.Module:
    """Changes the model so that it draws the masks that torch does."""
    for layer in list(model.modules()):
        for name, child in layer.named_children():
            if isinstance(child, Dropout):
                setattr(layer, name, nn.Dropout(child.p))
    return model


def linear(inputs: int, outputs: int, gain: float = 2**0.5) -> nn.Linear:
    """A layer that keeps its signal's size through a ReLU. At torch's default scale it fades, and learning crawls."""
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=gain / inputs**0.5)
    return layer


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Over the last axis, giving exactly zero where `mask` is False."""
    return scores.masked_fill(~mask, -torch.inf).softmax(dim=-1)


def unit_scale(regions: Tensor) -> Tensor:
    """L2 normalisation, to the length at which the values' mean square is 1 whatever the detector and its width."""
    return functional.rms_norm(regions, regions.shape[-1:], eps=1e-12)


def gated_tanh(both: Tensor) -> Tensor:
    """tanh(W x) * sigmoid(W' x), given the two products side by side."""
    value, gate = both.chunk(2, dim=-1)
    return value.tanh() * gate.sigmoid()


def region_vectors(batch: Batch, embedding: nn.Embedding) -> Tensor:
    """Each region's features, and its label's word vector if the batch names it."""
    if batch.region_words is None:
        return unit_scale(batch.regions)
    # Detached, so that no gradient need flow back through every region.
    labels = functional.embedding(batch.region_words, embedding.weight.detach()).sum(dim=2)  # (I, K, E)
    return torch.cat([unit_scale(batch.regions), _LABEL_SCALE * unit_scale(labels)], dim=2)


def region_width(settings: Settings, sizes: Sizes) -> int:
    return sizes.features + sizes.word_width if settings.names_regions else sizes.features
