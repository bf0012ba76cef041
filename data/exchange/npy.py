"""mmf's NAME.npy with NAME_info.npy, and the one pickled dict that ViLBERT's extractor saves."""

import io
import math
import re
import zipfile
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from regionfeat.data.exchange.mmf import record_fields
from regionfeat.data.exchange.pickles import load_plain
from regionfeat.data.exchange.reading import Row, attempt
from regionfeat.data.regions import Regions

_INFO = "_info.npy"
_KEPT_HEADERS = 1024  # They repeat from image to image, and numpy takes longer over one than over the array.


def read_array(content: bytes) -> Any:
    """As `numpy.load`, but an object array goes through our own unpickler."""
    start = _data_start(content)
    shape, is_by_columns, dtype = _parsed(content[:start])
    if dtype.hasobject:
        return load_plain(content[start:])
    if min(shape, default=0) < 0 or len(content) < start + math.prod(shape) * dtype.itemsize:
        raise ValueError(f"its array of shape {shape} is cut short or garbled")
    return np.frombuffer(content, dtype, math.prod(shape), start).reshape(shape, order="F" if is_by_columns else "C")


def npy_bytes(value: Any) -> bytes:
    """As `numpy.save` writes it."""
    array = np.asarray(value)
    is_by_columns = array.flags.f_contiguous and not array.flags.c_contiguous
    return _header(array.shape, is_by_columns, array.dtype) + array.tobytes("F" if is_by_columns else "C")


def _data_start(content: bytes) -> int:
    """After the magic string and the version comes the header's length: two bytes in version 1, and four later."""
    end = 10 if content[6:7] == b"\x01" else 12
    return end + int.from_bytes(content[8:end], "little")


@lru_cache(maxsize=_KEPT_HEADERS)
def _parsed(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    major, _ = np.lib.format.read_magic(file := io.BytesIO(header))
    if not 1 <= major <= 3:
        raise ValueError(f"its array is in version {major} of numpy's format, which is not known")
    return (np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0)(file)


@lru_cache(maxsize=_KEPT_HEADERS)
def _header(shape: tuple[int, ...], is_by_columns: bool, dtype: np.dtype[Any]) -> bytes:
    fields = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": is_by_columns, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), fields)
    return file.getvalue()


def write_npz(path: Path, arrays: Mapping[str, Any]) -> None:
    """As `numpy.savez`, in half the time."""
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, array in arrays.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), npy_bytes(array))
    path.write_bytes(content.getbuffer())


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
        content = read_array(source.read_bytes())
        record |= content if isinstance(content, dict) else {"features": content}
    return record_fields(record)
