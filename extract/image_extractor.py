"""Images to regions, decoding ahead of the detector."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from regionfeat.data.errors import UnreadableImageError
from regionfeat.data.io.prefetch import look_ahead
from regionfeat.data.regions import Regions, SceneGraph
from regionfeat.extract.hardware import choose_device, usable_gpus
from regionfeat.extract.images.decoding import Decodable, decode_image
from regionfeat.extract.images.given_boxes import GivenBoxes
from regionfeat.extract.images.in_memory import ImageLike, image_path, naming, own_copy
from regionfeat.extract.model import RegionModel
from regionfeat.extract.recipe import Recipe
from regionfeat.extract.settings import MOST_IN_FLIGHT

Request = ImageLike | tuple[ImageLike, ArrayLike | GivenBoxes]  # an image, or an image and its boxes


class _Job(NamedTuple):
    """The `copy` is taken at once, since the caller's generator moves on while this waits its turn."""

    given: ImageLike
    copy: Decodable | UnreadableImageError
    boxes: GivenBoxes | None


class ImageExtractor:
    """`scene_graph` gives each image's. `precision` is the arithmetic that a store has settled on, if it has."""

    def __init__(
        self, recipe: Recipe, scene_graph: Callable[[Regions], SceneGraph], precision: str | None = None
    ) -> None:
        self.device = torch.device(choose_device(recipe.settings.device, usable_gpus()))
        self._model, self._scene_graph = RegionModel(recipe, self.device, precision), scene_graph
        self.precision = self._model.precision.name
        self.feature_width = self._model.detector.feature_width

    def __call__(self, path: ImageLike, boxes: ArrayLike | None = None) -> Regions:
        """Extract a path, a file's bytes, an open file, a PIL image, or RGB uint8 (H, W, 3) in numpy.

        With `boxes`, (N, 4) as x1, y1, x2, y2 in pixels, the regions are those.
        """
        return next(self.map([path if boxes is None else (path, boxes)]))

    def map(self, paths: Iterable[Request]) -> Iterator[Regions]:
        """Extract images, or (image, boxes) pairs, in order. Raises `UnreadableImageError` at a bad one."""
        for image, outcome in self.outcomes(paths):
            if isinstance(outcome, UnreadableImageError):
                with naming(image):
                    raise outcome
            yield outcome

    def outcomes(self, paths: Iterable[Request]) -> Iterator[tuple[ImageLike, Regions | UnreadableImageError]]:
        """As `map`, but yields each image with its regions or its error, and goes on."""
        jobs = map(_job, paths)
        if self._model.streams.count == 1:  # The network stays in this thread, where Ctrl-C reaches it.
            for job, pixels in look_ahead(self._decode, jobs, threads=1):
                yield job.given, self._detect(job, pixels.result)
        else:  # The spare threads decode, and make scene graphs, while every stream is busy.
            for job, outcome in look_ahead(self._extract, jobs, MOST_IN_FLIGHT - 1):
                yield job.given, outcome.result()

    def _extract(self, job: _Job) -> Regions | UnreadableImageError:
        return self._detect(job, partial(self._decode, job))

    def _decode(self, job: _Job) -> Tensor:
        if isinstance(job.copy, UnreadableImageError):
            raise job.copy
        image = torch.from_numpy(decode_image(job.copy))
        if self.device.type == "cpu":
            return image
        with torch.cuda.device(self.device):  # or pinning would start a context on the first GPU
            return image.pin_memory()

    def _detect(self, job: _Job, decoded: Callable[[], Tensor]) -> Regions | UnreadableImageError:
        try:
            image = decoded()
            boxes = torch.from_numpy(job.boxes.within(image.shape[1], image.shape[0])) if job.boxes else None
            regions = self._model(os.path.basename(image_path(job.given)), image, boxes)
        except UnreadableImageError as error:
            return error
        return dataclasses.replace(regions, scene_graph=self._scene_graph(regions))


def _job(request: Request) -> _Job:
    image, boxes = (request[0], _given_boxes(request[1])) if isinstance(request, tuple) else (request, None)
    try:
        return _Job(image, own_copy(image), boxes)
    except UnreadableImageError as error:
        return _Job(image, error, boxes)


def _given_boxes(boxes: ArrayLike | GivenBoxes) -> GivenBoxes:
    return boxes if isinstance(boxes, GivenBoxes) else GivenBoxes(boxes)
