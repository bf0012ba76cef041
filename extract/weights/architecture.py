"""What may differ between Faster R-CNNs of the Visual Genome design, beyond their labels. Loads no torch.

It is kept inside the checkpoint, because no shape shows where the strides are, and a file beside it could be lost.
"""

import json
from pathlib import Path
from typing import NamedTuple, Self

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.checksums import BLANK_CHECKSUM

STAGE_DEPTHS = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}

_KEY = "regionfeat"
_FORMAT_VERSION = 1


class Architecture(NamedTuple):
    """`size` is the short side that the network was trained at."""

    depth: int = 101
    stride_in_1x1: bool = True
    size: int = 600

    @classmethod
    def read(cls, checkpoint: Path) -> Self | None:
        """None if `train-detector` did not write the file. Loading will report one that is damaged."""
        if checkpoint.suffix != ".safetensors":
            return None
        from safetensors import SafetensorError, safe_open

        try:
            with safe_open(checkpoint, "numpy") as file:
                fields = json.loads((file.metadata() or {})[_KEY])
        except (SafetensorError, KeyError, ValueError):
            return None
        if fields.pop("version") > _FORMAT_VERSION:
            raise RegionfeatError(f"{checkpoint} was written by a later regionfeat; upgrade to use these weights")
        return cls(*(fields[name] for name in cls._fields))

    def metadata(self) -> dict[str, str]:
        """One key, since safetensors writes several in any order."""
        return {_KEY: json.dumps({"version": _FORMAT_VERSION, **self._asdict(), "checksum": BLANK_CHECKSUM})}


PUBLISHED = Architecture()
