"""The worker's side of `extract`: a list of image files in, sealed shards out."""

from collections.abc import Generator
from pathlib import Path

from regionfeat.data.index import Entry
from regionfeat.data.regions import Regions
from regionfeat.data.store_writer import StoreWriter
from regionfeat.extract.recipe import Recipe
from regionfeat.extract.sources import ImageFile, printable
from regionfeat.pipelines.extractor import Extractor
from regionfeat.pipelines.runner import Job


class ExtractJob(Job[Extractor, list[ImageFile]]):
    def __init__(self, store: Path, recipe: Recipe, precision: str | None) -> None:
        super().__init__()
        self.store, self.recipe, self.precision = store, recipe, precision

    def load_model(self) -> Extractor:
        return Extractor.from_recipe(self.recipe, self.precision)

    def work(self, model: Extractor, unit: list[ImageFile]) -> Generator[int, None, None]:
        with StoreWriter(self.store, len(unit)) as writer:
            for image, (_, outcome) in zip(unit, model.outcomes(image.path for image in unit), strict=True):
                source = Entry(image.id, printable(image.path), image.size, image.mtime_ns)
                if isinstance(outcome, Regions):
                    writer.add(source, outcome)
                else:
                    writer.add_failure(source, printable(str(outcome)))
                yield 1
