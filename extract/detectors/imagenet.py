"""A timm ResNet as the source of grid features: the papers' ImageNet baseline."""

from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor
from torch.nn import functional

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import read_json
from regionfeat.extract.detectors.base import Candidates, resized_shape
from regionfeat.extract.weights.checkpoints import load_checkpoint


class ImageNetResNet:
    """Runs in float32. A cell's label is what the classifier says of that cell alone."""

    def __init__(self, checkpoint: Path, config_path: Path, size: int, device: torch.device) -> None:
        config = read_json(config_path)
        if not timm.models.is_model_in_modules(str(config["architecture"]), ["resnet"]):
            raise RegionfeatError(
                f"{config_path} describes a {config['architecture']}, which is not one of timm's ResNets"
            )
        with torch.device("meta"):  # Random weights would take a second, only to be replaced.
            model: Any = timm.create_model(config["architecture"], num_classes=config["num_classes"])
        shapes = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items() if tensor.ndim}
        model.to_empty(device=device).load_state_dict(load_checkpoint(checkpoint, shapes, device), strict=False)
        if any(name not in shapes and tensor.ndim for name, tensor in model.named_buffers()):
            raise RegionfeatError(f"{config['architecture']} has filters that its checkpoint lacks; use a plain ResNet")
        self.model = model.to(memory_format=torch.channels_last).eval()
        self.feature_width: int = model.num_features
        self.size, self.device = size, device
        statistics = [config.get("pretrained_cfg", config)[name] for name in ("mean", "std")]
        self.means, self.deviations = 255 * torch.tensor(statistics, device=device).view(2, 3, 1, 1)

    def dense_features(self, image: Tensor) -> Tensor:
        shape = resized_shape(image.shape[0], image.shape[1], self.size)
        rgb = functional.interpolate(image[None].permute(0, 3, 1, 2), shape, mode="bicubic", antialias=True)
        return self.model.forward_features((rgb.to(self.device) - self.means) / self.deviations)[0]

    def candidates(self, boxes: Tensor, features: Tensor) -> Candidates:
        return Candidates(boxes, features, self.model.fc(features).softmax(dim=1), None)
