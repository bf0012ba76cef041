"""Open Images' boxes are a table like any other, but for labels such as /m/01g317, which another file names."""

import csv
import logging
from collections.abc import Sequence
from pathlib import Path

from regionfeat.data.annotations.boxes.annotated import AnnotatedImage
from regionfeat.data.annotations.scene_graphs import clean_name
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import open_text

DESCRIPTIONS = "*class-descriptions*.csv"
_FIFTYONES_COPY = "../metadata/classes.csv"
_MACHINE_ID = ("/m/", "/g/")

_log = logging.getLogger(__name__)


def with_class_names(images: list[AnnotatedImage], table: Path, given: Sequence[Path]) -> list[AnnotatedImage]:
    """From descriptions among the `given` files, or beside the table."""
    if not any(name.startswith(_MACHINE_ID) for image in images for name in image.names):
        return images
    files = [path for path in given if path.match(DESCRIPTIONS)]
    files = files or sorted([*table.parent.glob(DESCRIPTIONS), *table.parent.glob(_FIFTYONES_COPY)])
    if not files:
        _log.info("No class-descriptions-boxable.csv is beside %s, so its classes keep their ids as names", table)
    names: dict[str, str] = {}
    for path in files:
        with open_text(path) as file:
            try:  # Only the later releases have a header.
                names |= {clean_name(row[0]): clean_name(row[1]) for row in csv.reader(file) if len(row) > 1}
            except csv.Error as error:
                raise RegionfeatError(f"{path} is not a list of ids and names: {error}") from error
    return [image._replace(names=tuple(names.get(name, name) for name in image.names)) for image in images]
