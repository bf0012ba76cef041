"""DETR with ResNet-50 (Carion et al. 2020) for inference. A region is one of its 100 queries."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from regionfeat.data.regions import Labels
from regionfeat.extract.detectors.base import Candidates, Detector, resized_shape
from regionfeat.extract.detectors.resnet import IMAGENET_DEVIATIONS, IMAGENET_MEANS, BlockLayers, Layer, Layout, Trunk
from regionfeat.extract.settings import longest_side
from regionfeat.extract.tuned.convolution import Convolution, linear_layer
from regionfeat.extract.weights.checkpoints import Shapes, biased

FEATURE_WIDTH = 256
_FEED_FORWARD_WIDTH = 2048
_HEADS = 8
_LAYERS = 6
_QUERIES = 100
_BACKBONE = "model.backbone.conv_encoder.model"


def _block_layers(stage: int, index: int) -> BlockLayers:
    block = f"{_BACKBONE}.layer{stage + 1}.{index}"
    names = (("conv1", "bn1"), ("conv2", "bn2"), ("conv3", "bn3"), ("downsample.0", "downsample.1"))
    return BlockLayers(*(Layer(f"{block}.{convolution}", f"{block}.{norm}") for convolution, norm in names))


_RESNET = Layout((3, 4, 6, 3), Layer(f"{_BACKBONE}.conv1", f"{_BACKBONE}.bn1"), _block_layers)


class Detr(Detector):
    """Runs in float32. `state` is on `device`, and has the hub checkpoint's names."""

    feature_width = FEATURE_WIDTH

    def __init__(self, state: Mapping[str, Tensor], size: int, device: torch.device) -> None:
        self.size, self.device = size, device
        own = {name: tensor for name, tensor in state.items() if not name.startswith(_BACKBONE)}
        matrices = [name.removesuffix(".weight") for name, tensor in own.items() if tensor.dim() == 2]
        self.linears = {
            name: linear_layer(own.pop(f"{name}.weight"), own.pop(f"{name}.bias"))
            for name in matrices
            if f"{name}.bias" in own
        }
        self.state = own
        self.trunk = Trunk(state, _RESNET, stages=4)
        self.projection = Convolution(*self._parameters("model.input_projection"), relu=False)

    def __call__(self, image: Tensor) -> Candidates:
        height, width = image.shape[:2]
        cells = self._backbone(image)  # (H, W, 256)
        features = self._transformer(cells.flatten(0, 1), _sine_positions(cells))  # (100, 256)

        hidden = self._linear("bbox_predictor.layers.0", features).relu_()
        hidden = self._linear("bbox_predictor.layers.1", hidden).relu_()
        centres, sides = self._linear("bbox_predictor.layers.2", hidden).sigmoid().chunk(2, dim=1)
        corners = torch.cat([centres - sides / 2, centres + sides / 2], dim=1).clamp(0, 1)
        return Candidates(
            boxes=corners * corners.new_tensor([width, height] * 2),
            features=features,
            object_probabilities=self._linear("class_labels_classifier", features).softmax(dim=1)[:, :-1],
            attribute_probabilities=None,
        )

    def _backbone(self, image: Tensor) -> Tensor:
        # DETR's weaker queries react to the last bit of a pixel, so this resizes exactly as its training did:
        # in 8 bits, and with the long side rounded down.
        height, width = image.shape[:2]
        shape = resized_shape(height, width, self.size)
        if min(shape) == self.size and max(shape) < longest_side(self.size):
            shape = (self.size * height // min(height, width), self.size * width // min(height, width))
        rgb = functional.interpolate(image[None].permute(0, 3, 1, 2), shape, mode="bilinear", antialias=True)
        rgb = rgb.to(self.device).float()
        means, deviations = rgb.new_tensor([IMAGENET_MEANS, IMAGENET_DEVIATIONS]).view(2, 3, 1, 1)
        return self.projection(self.trunk((rgb / 255 - means) / deviations))[0].permute(1, 2, 0)

    def _transformer(self, cells: Tensor, positions: Tensor) -> Tensor:
        for index in range(_LAYERS):
            layer, placed = f"model.encoder.layers.{index}", cells + positions
            cells = self._attend(f"{layer}.self_attn", cells, placed, placed, cells)
            cells = self._feed_forward(layer, cells)

        placed_cells = cells + positions
        queries = self.state["model.query_position_embeddings.weight"]
        slots = torch.zeros_like(queries)
        for index in range(_LAYERS):
            layer, placed = f"model.decoder.layers.{index}", slots + queries
            slots = self._attend(f"{layer}.self_attn", slots, placed, placed, slots)
            slots = self._attend(f"{layer}.encoder_attn", slots, slots + queries, placed_cells, cells)
            slots = self._feed_forward(layer, slots)
        return self._normalise("model.decoder.layernorm", slots)

    def _attend(self, name: str, residual: Tensor, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        def by_head(projection: str, inputs: Tensor) -> Tensor:  # (1, heads, length, 32)
            return self._linear(f"{name}.{projection}", inputs).view(1, len(inputs), _HEADS, -1).transpose(1, 2)

        attended = functional.scaled_dot_product_attention(
            by_head("q_proj", queries), by_head("k_proj", keys), by_head("v_proj", values)
        )
        update = self._linear(f"{name}.out_proj", attended.transpose(1, 2).reshape(-1, FEATURE_WIDTH))
        return self._normalise(f"{name}_layer_norm", residual + update)

    def _feed_forward(self, layer: str, inputs: Tensor) -> Tensor:
        update = self._linear(f"{layer}.fc2", self._linear(f"{layer}.fc1", inputs).relu_())
        return self._normalise(f"{layer}.final_layer_norm", inputs + update)

    def _linear(self, name: str, inputs: Tensor) -> Tensor:
        return self.linears[name](inputs)

    def _normalise(self, name: str, inputs: Tensor) -> Tensor:
        return functional.layer_norm(inputs, [FEATURE_WIDTH], *self._parameters(name))

    def _parameters(self, name: str) -> tuple[Tensor, Tensor]:
        return self.state[f"{name}.weight"], self.state[f"{name}.bias"]


def _sine_positions(cells: Tensor) -> Tensor:
    """(H W, 256): sines and cosines of a cell's row, then of its column, each axis spanning one turn."""
    height, width = cells.shape[:2]
    periods = 10000 ** (torch.arange(0, FEATURE_WIDTH // 2, 2, device=cells.device) / (FEATURE_WIDTH // 2))

    def along(length: int) -> Tensor:  # (length, 128)
        angles = torch.arange(1, length + 1, device=cells.device)[:, None] / length * (2 * math.pi) / periods
        return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)

    return torch.cat([along(height).repeat_interleave(width, dim=0), along(width).repeat(height, 1)], dim=1)


def checkpoint_shapes(labels: Labels) -> Shapes:
    """Every tensor of the hub's checkpoint."""
    shapes = _RESNET.shapes()
    shapes["model.query_position_embeddings.weight"] = (_QUERIES, FEATURE_WIDTH)
    shapes |= biased("model.input_projection", FEATURE_WIDTH, 2048, 1, 1)
    for stack, attentions in (("encoder", ["self_attn"]), ("decoder", ["self_attn", "encoder_attn"])):
        for layer in (f"model.{stack}.layers.{index}" for index in range(_LAYERS)):
            for attention in attentions:
                for projection in ("q_proj", "k_proj", "v_proj", "out_proj"):
                    shapes |= biased(f"{layer}.{attention}.{projection}", FEATURE_WIDTH, FEATURE_WIDTH)
                shapes |= biased(f"{layer}.{attention}_layer_norm", FEATURE_WIDTH)
            shapes |= biased(f"{layer}.fc1", _FEED_FORWARD_WIDTH, FEATURE_WIDTH)
            shapes |= biased(f"{layer}.fc2", FEATURE_WIDTH, _FEED_FORWARD_WIDTH)
            shapes |= biased(f"{layer}.final_layer_norm", FEATURE_WIDTH)
    shapes |= biased("model.decoder.layernorm", FEATURE_WIDTH)
    shapes |= biased("class_labels_classifier", len(labels.objects) + 1, FEATURE_WIDTH)
    for index, outputs in enumerate((FEATURE_WIDTH, FEATURE_WIDTH, 4)):
        shapes |= biased(f"bbox_predictor.layers.{index}", outputs, FEATURE_WIDTH)
    return shapes
