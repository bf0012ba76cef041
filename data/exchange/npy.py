"""mmf's NAME.npy with NAME_info.npy, and the one pickled dict that ViLBERT's extractor saves."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from regionfeat.data.exchange.mmf import record_fields
from regionfeat.data.exchange.pickles import load_plain
from regionfeat.data.exchange.reading import Row, attempt
from regionfeat.data.regions import Regions

_INFO = "_info.npy"


def read_array(file: IO[bytes]) -> Any:
    """As `numpy.load`, but an object array goes through our own unpickler."""
    if _is_pickled(file):
        return load_plain(file.read())
    file.seek(0)
    return np.lib.format.read_array(file)


def hold_records(paths: list[Path]) -> bool:
    """Whether a folder's .npy files are images' records. Bare arrays lie beside other formats' files too."""
    if not paths or any(path.name.endswith(_INFO) for path in paths):
        return bool(paths)
    return isinstance(next(read(paths[0])).outcome, Regions)


def feature_file(path: Path) -> Path:
    """The file that this one describes, if it does so, or else itself."""
    features = path.with_name(re.sub(r"_info\.npy$", ".npy", path.name))
    return features if features.exists() else path


def read(path: Path) -> Iterator[Row]:
    yield attempt("", path.stem.removesuffix("_info"), partial(_fields, path))


def _is_pickled(file: IO[bytes]) -> bool:
    return np.lib.format.read_magic(file) == (1, 0) and np.lib.format.read_array_header_1_0(file)[2].hasobject


def _fields(path: Path) -> dict[str, Any]:
    info = path.with_name(path.stem + _INFO)
    with path.open("rb") as file:
        if not (info.exists() or _is_pickled(file)):  # asked first, as such an array may be a whole data set's
            raise ValueError(f"it is a bare array, with no boxes or image ids; mmf's would have {info.name} beside it")
    record: dict[str, Any] = {}
    for source in filter(Path.exists, (info, path)):
        with source.open("rb") as file:
            content = read_array(file)
        record |= content if isinstance(content, dict) else {"features": content}
    return record_fields(record)
