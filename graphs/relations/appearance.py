"""Region features, reduced so that millions fit in memory."""

import torch
from torch import Tensor, nn

_COMPONENTS = 128


class Reduction(nn.Module):
    """Features (N, D) to their main principal components. With no features, D is 0."""

    mean: Tensor
    basis: Tensor

    def __init__(self, feature_width: int) -> None:
        super().__init__()
        self.width = min(feature_width, _COMPONENTS)
        self.register_buffer("mean", torch.zeros(feature_width))
        self.register_buffer("basis", torch.zeros(feature_width, self.width))

    def fit(self, features: Tensor) -> None:
        self.mean = features.mean(dim=0)
        centred = features - self.mean
        variances, directions = torch.linalg.eigh((centred.T @ centred).double() / len(features))  # ascending
        scale = variances[-self.width :].mean().clamp(min=1e-12).rsqrt()
        self.basis = (directions[:, -self.width :] * scale).float().contiguous()

    def forward(self, features: Tensor) -> Tensor:
        return (features.float() - self.mean) @ self.basis
