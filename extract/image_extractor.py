"""Image files to regions, decoding ahead of the detector."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from regionfeat.data.errors import UnreadableImageError
from regionfeat.data.io.prefetch import look_ahead
from regionfeat.data.regions import Regions, SceneGraph
from regionfeat.extract.hardware import choose_device, usable_gpus
from regionfeat.extract.images.decoding import decode_image
from regionfeat.extract.images.given_boxes import GivenBoxes
from regionfeat.extract.model import RegionModel
from regionfeat.extract.recipe import Recipe
from regionfeat.extract.settings import MOST_IN_FLIGHT

ImagePath = str | os.PathLike[str] | bytes  # a file, or its bytes
Request = ImagePath | tuple[ImagePath, ArrayLike | GivenBoxes]  # a file, or a file and its boxes


class ImageExtractor:
    """`scene_graph` gives each image's. `precision` is the arithmetic that a store has settled on, if it has."""

    def __init__(
        self, recipe: Recipe, scene_graph: Callable[[Regions], SceneGraph], precision: str | None = None
    ) -> None:
        self.device = torch.device(choose_device(recipe.settings.device, usable_gpus()))
        self._model, self._scene_graph = RegionModel(recipe, self.device, precision), scene_graph
        self.precision = self._model.precision.name
        self.feature_width = self._model.detector.feature_width

    def __call__(self, path: ImagePath, boxes: ArrayLike | None = None) -> Regions:
        """Extract one image file. With `boxes`, (N, 4) as x1, y1, x2, y2 in pixels, the regions are those."""
        return next(self.map([path if boxes is None else (path, boxes)]))

    def map(self, paths: Iterable[Request]) -> Iterator[Regions]:
        """Extract files, or (file, boxes) pairs, in order. Raises `UnreadableImageError` at a bad one."""
        for path, outcome in self.outcomes(paths):
            if isinstance(outcome, UnreadableImageError):
                raise UnreadableImageError(f"{_name(path, whole=True)}: {outcome}") from outcome
            yield outcome

    def outcomes(self, paths: Iterable[Request]) -> Iterator[tuple[ImagePath, Regions | UnreadableImageError]]:
        """As `map`, but yields each path with its regions or its error, and goes on."""
        requests = (_with_boxes(*path) if isinstance(path, tuple) else (path, None) for path in paths)
        if self._model.streams.count == 1:  # The network stays in this thread, where Ctrl-C reaches it.
            for (path, boxes), image in look_ahead(self._decode, requests, threads=1):
                yield path, self._detect(path, image.result, boxes)
        else:  # The spare threads decode, and make scene graphs, while every stream is busy.
            for (path, _), outcome in look_ahead(self._extract, requests, MOST_IN_FLIGHT - 1):
                yield path, outcome.result()

    def _extract(self, request: tuple[ImagePath, GivenBoxes | None]) -> Regions | UnreadableImageError:
        return self._detect(request[0], partial(self._decode, request), request[1])

    def _decode(self, request: tuple[ImagePath, object]) -> Tensor:
        image = torch.from_numpy(decode_image(request[0]))
        if self.device.type == "cpu":
            return image
        with torch.cuda.device(self.device):  # or pinning would start a context on the first GPU
            return image.pin_memory()

    def _detect(
        self, path: ImagePath, decoded: Callable[[], Tensor], given: GivenBoxes | None
    ) -> Regions | UnreadableImageError:
        try:
            image = decoded()
            boxes = torch.from_numpy(given.within(image.shape[1], image.shape[0])) if given else None
            regions = self._model(_name(path), image, boxes)
        except UnreadableImageError as error:
            return error
        return dataclasses.replace(regions, scene_graph=self._scene_graph(regions))


def _name(path: ImagePath, whole: bool = False) -> str:
    if isinstance(path, bytes):
        return "image"
    return os.fspath(path) if whole else os.path.basename(path)


def _with_boxes(path: ImagePath, boxes: ArrayLike | GivenBoxes) -> tuple[ImagePath, GivenBoxes | None]:
    return path, boxes if isinstance(boxes, GivenBoxes) else GivenBoxes(boxes)
