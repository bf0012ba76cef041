"""What every export format provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import pyarrow as pa

from regionfeat.data.errors import SettingError
from regionfeat.data.exchange.probabilities import Classifier
from regionfeat.data.io.files import NewFiles
from regionfeat.data.manifests.schemas import Origin
from regionfeat.data.regions import OPTIONAL_COLUMNS, Regions
from regionfeat.data.store.reader import Store

DRAFT_SUFFIX = ".unfinished"
# When a format has class probabilities: never, with --weights, whenever there are weights, or it cannot do without.
Want = Literal["never", "if asked", "if known", "needed"]


class ExportPart(NamedTuple):
    """A run of consecutive images, or of a dataset's questions, that is written as a whole."""

    number: int
    image_ids: list[str]
    names: list[str]  # the images' ids in this format
    first_row: int
    first_region: int
    origin: Origin
    questions: pa.Table | None = None  # a row for each of `image_ids`
    classifier: Classifier | None = None  # which the worker adds, if the export has weights


class Writer(ABC):
    """Is sent to every worker, so it holds settings only. Making one refuses what the format cannot hold."""

    layouts: ClassVar[tuple[str, ...]] = ()
    patterns: ClassVar[tuple[str, ...]]  # of the files that it writes, and so that --overwrite deletes
    lacks: ClassVar[str | None] = "scene graphs"
    takes_questions: ClassVar[bool] = False
    probabilities: Want = "never"
    classes = 0  # their columns, once the weights are chosen

    def __init__(self, store: Store, layout: str | None, features: bool) -> None:
        if not (features or self.takes_questions):
            raise SettingError("only parquet and webdataset can be written without features")
        self.layout, self.features = layout or next(iter(self.layouts), None), features

    def names(self, image_ids: Sequence[str]) -> list[str]:
        """What the format calls each image."""
        return list(image_ids)

    @abstractmethod
    def write(self, part: ExportPart, records: Iterable[Regions], files: NewFiles) -> None:
        """Write one part. Doing so twice must do no harm."""


class OneFileWriter(Writer):
    """For a format whose readers want one file. The parts go into a draft, which gets its name when all are in."""

    file_name: ClassVar[str]
    one_worker: ClassVar[bool] = False

    def draft(self, folder: Path) -> Path:
        return folder / f".{self.file_name}{DRAFT_SUFFIX}"

    def file_in(self, draft: Path) -> Path:
        """What is renamed at the end, unless `finish` writes the file."""
        return draft

    def is_intact(self, draft: Path) -> bool:
        """Whether the draft still holds what its parts wrote."""
        return self.file_in(draft).exists()

    @abstractmethod
    def begin(self, draft: Path, store: Store, names: list[str]) -> None:
        """Make an empty draft."""

    def finish(self, draft: Path, names: list[str], files: NewFiles) -> None:
        """Complete the draft, and write what goes beside it; or write the file itself from the draft."""


def optional_arrays(regions: Regions) -> dict[str, Any]:
    """The scores and label ids that the image has. Formats with room for more carry them under these names."""
    return {name: column for name in OPTIONAL_COLUMNS if (column := getattr(regions, name)) is not None}


def described(regions: Regions) -> dict[str, Any]:
    """All but an image's features and boxes, as plain values."""
    arrays, graph = optional_arrays(regions), regions.scene_graph
    return {
        "width": regions.width,
        "height": regions.height,
        **{name: arrays[name].tolist() if name in arrays else None for name in OPTIONAL_COLUMNS},
        "objects": regions.objects if "object_ids" in arrays else None,
        "attributes": regions.attributes if "attribute_ids" in arrays else None,
        "scene_graph": graph
        and {
            "source": graph.source,
            "objects": [{"row": row, "name": name, "attributes": traits} for row, name, traits in graph.objects],
            "relations": [
                {"subject": subject, "predicate": predicate, "object": target, "score": score}
                for subject, predicate, target, score in graph.relations
            ],
        },
    }
