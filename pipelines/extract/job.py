"""The worker's side of `extract`: a list of image files in, sealed shards out."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.regions import Regions
from regionfeat.data.store.index import Entry, journaled
from regionfeat.data.store.writer import StoreWriter
from regionfeat.extract.hardware import usable_gpus
from regionfeat.extract.images.given_boxes import GivenBoxes
from regionfeat.extract.images.sources import ImageFile, printable
from regionfeat.extract.recipe import Recipe
from regionfeat.extract.settings import MOST_IN_FLIGHT
from regionfeat.graphs.scene import geometric_scene_graph
from regionfeat.pipelines.runners.job import MOST_DEATHS, Attempt, Job, Scratch
from regionfeat.pipelines.runners.process_tuning import is_own_main_thread, warming_heap

if TYPE_CHECKING:
    from regionfeat.extract.image_extractor import ImageExtractor, Request

_DEATHS_ALONE = 2
_TAKEN, _ALONE = "taken", "alone"
_KILLS = "it kills the worker that reads it, perhaps by a crash in the decoder or for lack of memory"


class Loaded(NamedTuple):
    """What a worker's model turned out to be."""

    device: str
    precision: str
    feature_width: int


class Unit(NamedTuple):
    images: list[ImageFile]
    boxes: list[GivenBoxes]  # one for each image, or none at all


class ExtractJob(Job["ImageExtractor", Unit]):
    def __init__(self, store: Path, recipe: Recipe, precision: str | None, scratch: Scratch) -> None:
        super().__init__()
        self.store, self.recipe, self.precision, self.scratch = store, recipe, precision, scratch
        self.threads: Callable[[], int] | None = None  # asked on each worker

    def load_model(self) -> "ImageExtractor":
        settings = self.recipe.settings
        # The reference engine runs as it comes. The tuned one will need about three times its checkpoint.
        warm = is_own_main_thread() and settings.engine == "tuned"
        with warming_heap(3 * self.recipe.weights.checkpoint.stat().st_size) if warm else nullcontext():
            import torch

            from regionfeat.extract.image_extractor import ImageExtractor

        if self.threads:
            torch.set_num_threads(self.threads())
        if settings.device in (None, "auto", "cuda") and (gpus := usable_gpus()) > 1:
            settings = dataclasses.replace(settings, device=f"cuda:{self.scratch.claim_worker_slot() % gpus}")
        scene_graph = partial(geometric_scene_graph, confidence=self.recipe.weights.family.graph_confidence)
        return ImageExtractor(dataclasses.replace(self.recipe, settings=settings), scene_graph, self.precision)

    def describe_model(self) -> Loaded:
        model = self.model()
        return Loaded(str(model.device), model.precision, model.feature_width)

    def settle(self, choices: list[str]) -> None:
        """Adopt the first worker's precision. If others chose otherwise, all load their models again."""
        self.precision = choices[0]
        if len(set(choices)) > 1:
            self.token += "-settled"

    def work(self, model: "ImageExtractor", unit: Unit, attempt: Attempt) -> None:
        """The images that were in flight when a worker died are then tried alone, to find which was to blame."""
        finished = journaled(self.store) if attempt.earlier_notes else {}
        if len(finished) >= MOST_DEATHS and set(finished.values()) == {_KILLS}:
            raise RegionfeatError(f"each of {len(finished)} images has killed its worker; is there memory enough?")
        left = [number for number, image in enumerate(unit.images) if image.id not in finished]
        suspects, deaths = _read_attempt_log(attempt.earlier_notes)

        def extract(numbers: list[int], word: str) -> None:
            def paths() -> Iterator["Request"]:
                for number in numbers:
                    attempt.note(f"{word} {number}")
                    path = unit.images[number].path
                    yield (path, unit.boxes[number]) if unit.boxes else path

            for number, (_, outcome) in zip(numbers, model.outcomes(paths()), strict=True):
                store(number, outcome)

        def store(number: int, outcome: Any) -> None:
            image = unit.images[number]
            source = Entry(image.id, printable(image.path), image.size, image.mtime_ns)
            if isinstance(outcome, Regions):
                writer.add(source, outcome)
            else:
                writer.add_failure(source, printable(str(outcome)))
            attempt.advance(1)

        with attempt.scratch.saving_on_stop((writer := StoreWriter(self.store, len(unit.images))).close), writer:
            for suspected, numbers in itertools.groupby(left, suspects.__contains__):
                if not suspected:
                    extract(list(numbers), _TAKEN)
                    continue
                for number in numbers:
                    writer.seal()
                    if deaths[number] >= _DEATHS_ALONE:
                        store(number, _KILLS)
                    else:
                        extract([number], _ALONE)
                    writer.seal()


def _read_attempt_log(notes: list[str]) -> tuple[set[int], Counter[int]]:
    """The images that may have killed a worker, and how often each has done so alone."""
    suspects: set[int] = set()
    deaths: Counter[int] = Counter()
    for word, lines in itertools.groupby(map(str.split, notes), lambda words: words[0]):
        if word == _TAKEN:
            suspects.update([int(number) for _, number in lines][-MOST_IN_FLIGHT:])
        elif word == _ALONE:
            deaths.update(int(number) for _, number in lines)
    return suspects, deaths
