"""What may differ between Faster R-CNNs of the Visual Genome design, beyond their labels. Loads no torch."""

from pathlib import Path
from typing import NamedTuple, Self

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.files import read_json, write_json
from regionfeat.extract.settings import SIZES

STAGE_DEPTHS = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}

_MODEL_TYPE = "regionfeat-frcnn"
_FORMAT_VERSION = 1


class Architecture(NamedTuple):
    """`size` is the short side that the network was trained at."""

    depth: int = 101
    stride_in_1x1: bool = True
    size: int = 600

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """From a config.json that `write` made. None if there is no such file, or it is another program's."""
        config = read_json(path) if path.exists() else None
        if not isinstance(config, dict) or config.get("model_type") != _MODEL_TYPE:
            return None
        if config.get("format_version") != _FORMAT_VERSION:
            raise RegionfeatError(f"{path} was written by a later regionfeat; upgrade to use these weights")
        found = cls._make(map(config.get, cls._fields))
        if found.depth not in list(STAGE_DEPTHS) or found.size not in SIZES or found.stride_in_1x1 not in (True, False):
            raise RegionfeatError(f"{path} does not describe a network that can be built: {found}")
        return found

    def write(self, folder: Path) -> None:
        header = {"model_type": _MODEL_TYPE, "format_version": _FORMAT_VERSION}
        write_json(folder / "config.json", {**header, **self._asdict()})


PUBLISHED = Architecture()
