"""Each arithmetic's agreement with float32, on any weights. What this processor lacks is imitated in float32."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.agreement import agreement
from regionfeat.extract.image_extractor import ImageExtractor
from regionfeat.extract.recipe import Recipe
from regionfeat.extract.settings import ExtractionSettings
from regionfeat.extract.tuned import convolution, fourier, precision, quantised, res5
from regionfeat.extract.tuned.convolution import Convolution, Integers, QuantisedConvolution
from regionfeat.graphs.scene import geometric_scene_graph

MODES = (("fp32-screened", False), ("bf16-screened", False), ("fp32-int8-screened", False), ("int8-screened", True))


class ImitatedConvolution(Convolution):
    """Its weights and outputs are rounded to `dtype`, and its sums are in float32, as the processor's are."""

    def __init__(self, weight: Tensor, bias: Tensor, dtype: torch.dtype = torch.float32, **options: object) -> None:
        super().__init__(weight.to(dtype).float(), bias, **options)
        self.dtype, self.rounded_bias = dtype, bias.to(dtype).float()

    def __call__(self, inputs: Tensor, residual: Tensor | None = None) -> Tensor:
        return super().__call__(inputs.float(), None if residual is None else residual.float()).to(self.dtype)


class ImitatedQuantisedConvolution(QuantisedConvolution):
    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__(weight, bias)
        self.layer = Convolution(self.weight.float() * self.units.view(-1, 1, 1, 1), bias, relu=False)

    def __call__(self, inputs: Integers, unit: float, zero: int = 0, residual: Integers | None = None) -> Tensor:
        sums = self.unrounded(inputs) + (_real(residual) if residual else 0)
        return sums.div_(unit).round_().add_(zero).clamp_(0, 255).to(torch.uint8)

    def unrounded(self, inputs: Integers) -> Tensor:
        return self.layer(_real(inputs))


def _real(integers: Integers) -> Tensor:
    return (integers.values.float() - integers.zero) * integers.unit


def imitate_what_is_lacking() -> None:
    if not convolution.cpu_has_bfloat16():
        print("bfloat16 is imitated")
        res5.Convolution = fourier.Convolution = ImitatedConvolution
        torch.bmm = partial(_in_float32, torch.bmm)  # Without the instructions it is very slow.
    if not convolution.cpu_has_int8():
        print("8-bit integers are imitated")
        quantised.QuantisedConvolution = ImitatedQuantisedConvolution
    precision.cpu_has_bfloat16 = precision.cpu_has_int8 = lambda: True


def _in_float32(multiply: Callable[..., Tensor], left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    product = multiply(left.float(), right.float()).to(left.dtype)
    return product if out is None else out.copy_(product)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+", type=Path)
    parser.add_argument("--weights", required=True)
    options = parser.parse_args()
    imitate_what_is_lacking()

    def extractor(settled: str | None, **settings: object) -> ImageExtractor:
        recipe = Recipe.from_settings(ExtractionSettings(options.weights, device="cpu").overridden(settings))
        return ImageExtractor(recipe, partial(geometric_scene_graph, confidence=0.2), settled)

    reference = list(extractor(None, precision="fp32").map(options.photos))
    print("| Arithmetic | Agreement | Failed checks |\n|---|---|---|")
    for name, fast in MODES:
        rounded = extractor(name, fast=fast)
        agreed = agreement(reference, rounded.map(options.photos))
        print(f"| {rounded.precision} | {agreed} | {rounded._model.detector.engine.recomputed} |", flush=True)


if __name__ == "__main__":
    main()
