"""Images to regions with scene graphs, with no store and no Beam."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from regionfeat.data.errors import UnreadableImageError
from regionfeat.data.io.prefetch import look_ahead
from regionfeat.data.regions import Regions
from regionfeat.extract.hardware import choose_device
from regionfeat.extract.images.decoding import decode_image
from regionfeat.extract.images.given_boxes import GivenBoxes
from regionfeat.extract.model import RegionModel
from regionfeat.extract.recipe import Recipe
from regionfeat.extract.settings import MOST_IN_FLIGHT, ExtractionSettings
from regionfeat.graphs.scene import geometric_scene_graph

if TYPE_CHECKING:
    from regionfeat.pipelines.relating import Edges

ImagePath = str | os.PathLike[str]
Request = ImagePath | tuple[ImagePath, ArrayLike | GivenBoxes]  # a file, or a file and its boxes

_DEFAULTS = ExtractionSettings()


def usable_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


class Extractor:
    """Gives the record that `regionfeat extract` would store, with the file's name for an id.

    Args:
        weights: a hub name, a checkpoint file, or a folder that holds one.
        regions: a count such as 36, or a range such as "10-100".
        size: the short side, in pixels, at which the detector sees each image. By default, the weights' own.
        grid: the regions are the cells of a grid with so many along each side.
        relations: a run from `train_relations`, whose learned edges replace the geometric ones.
        engine: "tuned", or "detectron2" for the slow reference.
        precision: "auto" for the fastest arithmetic that keeps parity, or "fp32".
        fast: allow coarser arithmetic and screening, at some cost in agreement.
        dtype: the features' type, "float16" or "float32".
        device: "cpu", "cuda" or "cuda:N". By default, a GPU if there is one.
    """

    def __init__(
        self,
        weights: str | os.PathLike[str] = _DEFAULTS.weights,
        *,
        regions: int | str = _DEFAULTS.regions,
        size: int | None = _DEFAULTS.size,
        grid: int | None = _DEFAULTS.grid,
        relations: str | os.PathLike[str] | None = None,
        engine: str = _DEFAULTS.engine,
        precision: str = _DEFAULTS.precision,
        fast: bool = _DEFAULTS.fast,
        dtype: str = _DEFAULTS.dtype,
        device: str | None = _DEFAULTS.device,
    ) -> None:
        settings = ExtractionSettings(weights, regions, size, engine, precision, dtype, device, grid, fast=fast)
        edges = None
        if relations is not None:  # Imported here, so that extracting by itself needs neither pyarrow nor LMDB.
            from regionfeat.pipelines.relating import Edges

            edges = Edges(relations)
        self._load(Recipe.from_settings(settings), None, edges)

    @classmethod
    def from_recipe(cls, recipe: Recipe, settled_precision: str | None, edges: "Edges | None" = None) -> Self:
        """An extractor that carries on with the arithmetic that a store has settled on, if it has."""
        extractor = cls.__new__(cls)
        extractor._load(recipe, settled_precision, edges)
        return extractor

    def _load(self, recipe: Recipe, precision: str | None, edges: "Edges | None") -> None:
        if edges:
            edges.require_suitable(recipe.fingerprint(), recipe.weights.labels)
        self._find_edges = edges.finder(recipe.weights.labels) if edges else None
        self.device = torch.device(choose_device(recipe.settings.device, usable_gpus()))
        self._model = RegionModel(recipe, self.device, precision)
        self.precision = self._model.precision.name
        self.feature_width = self._model.feature_width

    def __call__(self, path: ImagePath, boxes: ArrayLike | None = None) -> Regions:
        """Extract one image file. With `boxes`, (N, 4) as x1, y1, x2, y2 in pixels, the regions are those."""
        return next(self.map([path if boxes is None else (path, boxes)]))

    def map(self, paths: Iterable[Request]) -> Iterator[Regions]:
        """Extract files, or (file, boxes) pairs, in order. Raises `UnreadableImageError` at a bad one."""
        for path, outcome in self.outcomes(paths):
            if isinstance(outcome, UnreadableImageError):
                raise UnreadableImageError(f"{os.fspath(path)}: {outcome}") from outcome
            yield outcome

    def outcomes(self, paths: Iterable[Request]) -> Iterator[tuple[ImagePath, Regions | UnreadableImageError]]:
        """As `map`, but yields each path with its regions or its error, and goes on."""
        requests = (_with_boxes(*path) if isinstance(path, tuple) else (path, None) for path in paths)
        if self._model.lanes.count == 1:  # The network stays in this thread, where Ctrl-C reaches it.
            for (path, boxes), image in look_ahead(self._decode, requests, threads=1):
                yield path, self._detect(path, image.result, boxes)
        else:  # The spare threads decode, and make scene graphs, while every lane is busy.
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
            regions = self._model(os.path.basename(path), image, boxes)
        except UnreadableImageError as error:
            return error
        graph = geometric_scene_graph(regions, self._model.recipe.weights.family.graph_confidence)
        if self._find_edges:
            graph = self._find_edges(regions, graph.objects)
        return dataclasses.replace(regions, scene_graph=graph)


def _with_boxes(path: ImagePath, boxes: ArrayLike | GivenBoxes) -> tuple[ImagePath, GivenBoxes | None]:
    return path, boxes if isinstance(boxes, GivenBoxes) else GivenBoxes(boxes)
