"""Parquet with typed columns: a row for each image, or for each of a dataset's questions. It loses nothing."""

import itertools
import json
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.exchange.reading import Row, attempt
from regionfeat.data.exchange.writing import ExportPart, Writer, described
from regionfeat.data.io.files import NewFiles
from regionfeat.data.io.prefetch import look_ahead
from regionfeat.data.manifests.folders import NUMBERED_PART
from regionfeat.data.manifests.migrations import upgrade_origin
from regionfeat.data.manifests.schemas import Origin
from regionfeat.data.regions import OPTIONAL_COLUMNS, Regions, Relation, SceneObject
from regionfeat.data.store.records import scene_graph_from

_GROUP_ROWS = 64  # about 10 MB, so that readers can stream
_MATRICES = ("boxes", "features")
_ORIGIN = b"regionfeat"

_NAMES = pa.list_(pa.string())
_OBJECT = pa.struct({"row": pa.int32(), "name": pa.string(), "attributes": _NAMES})
_RELATION = pa.struct({"subject": pa.int32(), "predicate": pa.string(), "object": pa.int32(), "score": pa.float64()})
_DESCRIPTION = pa.schema(
    {
        "width": pa.int32(),
        "height": pa.int32(),
        **{name: pa.list_(pa.from_numpy_dtype(dtype)) for name, dtype in OPTIONAL_COLUMNS.items()},
        "objects": _NAMES,
        "attributes": _NAMES,
        "scene_graph": pa.struct(
            {"source": pa.string(), "objects": pa.list_(_OBJECT), "relations": pa.list_(_RELATION)}
        ),
    }
)


class ParquetWriter(Writer):
    patterns = (f"{NUMBERED_PART}.parquet",)
    lacks = None
    takes_questions = True

    def write(self, part: ExportPart, records: Iterable[Regions], files: NewFiles) -> None:
        groups = self._groups(part, iter(records))
        first = next(groups)
        # Dictionaries, statistics and compression would take most of the time, and do little for features.
        options = {"use_dictionary": False, "compression": "none", "write_statistics": first.column_names[:1]}
        path = files.create(f"part-{part.number:05}.parquet")
        with (
            pq.ParquetWriter(path, first.schema, write_page_checksum=True, **options) as writer,
            closing(look_ahead(writer.write_table, itertools.chain([first], groups), threads=1)) as writes,
        ):
            for _, written in writes:
                written.result()

    def _groups(self, part: ExportPart, records: Iterator[Regions]) -> Iterator[pa.Table]:
        keys = pa.table({"id": part.names}) if part.questions is None else part.questions
        metadata = {_ORIGIN: msgspec.json.encode(part.origin)}
        for start in range(0, len(keys), _GROUP_ROWS):
            group = list(itertools.islice(records, _GROUP_ROWS))
            tables = keys.slice(start, _GROUP_ROWS), pa.Table.from_pylist(list(map(described, group)), _DESCRIPTION)
            columns = {name: table[name] for table in tables for name in table.column_names}
            for name in _MATRICES if self.features else ["boxes"]:
                columns[name] = _matrices([getattr(regions, name) for regions in group])
            yield pa.table(columns, metadata=metadata)


def _matrices(arrays: list[NDArray[Any]]) -> pa.ListArray:
    rows = pa.FixedSizeListArray.from_arrays(np.concatenate(arrays).reshape(-1), arrays[0].shape[1])
    return pa.ListArray.from_arrays(np.cumsum([0, *map(len, arrays)], dtype=np.int32), rows)


def read_origin(path: Path) -> Origin | None:
    try:
        return msgspec.convert(upgrade_origin(json.loads(pq.read_schema(path).metadata[_ORIGIN])), Origin)
    except (AttributeError, KeyError, OSError, RecursionError, TypeError, ValueError):
        return None  # another tool's file, or one whose damage `read` will report


def read(path: Path) -> Iterator[Row]:
    with pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False, buffer_size=1 << 20) as file:
        present = file.schema_arrow.names
        key = "image" if "hyperedges" in present else "id"
        if absent := [name for name in (key, "width", "height", *_MATRICES) if name not in present]:
            raise RegionfeatError(f"it has no column {absent[0]}")
        small = [name for name in (key, "width", "height", "scene_graph") if name in present]
        arrays = [name for name in (*OPTIONAL_COLUMNS, *_MATRICES) if name in present]
        # A group at a time, or pyarrow keeps all that it has read.
        batches = (
            batch
            for group in range(file.num_row_groups)
            for batch in file.iter_batches(_GROUP_ROWS, [group], small + arrays, use_threads=False)
        )
        numbers = itertools.count()
        with closing(look_ahead(lambda _: next(batches, None), itertools.count(), threads=1)) as ahead:
            while (batch := next(ahead)[1].result()) is not None:
                for row, fields in enumerate(batch.select(small).to_pylist()):
                    image_id = None if fields[key] is None else str(fields[key])
                    yield attempt(f"row {next(numbers)}", image_id, partial(_fields, fields, batch, row))


def _fields(fields: dict[str, Any], batch: pa.RecordBatch, row: int) -> dict[str, Any]:
    for name in OPTIONAL_COLUMNS.keys() & batch.schema.names:
        fields[name] = _values(batch[name][row], OPTIONAL_COLUMNS[name])
    for name in _MATRICES:
        rows = batch[name][row].values
        fields[name] = rows.flatten().to_numpy(zero_copy_only=False).reshape(len(rows), -1)
    if graph := fields.get("scene_graph"):
        objects = map(itemgetter(*SceneObject._fields), graph["objects"])
        relations = map(itemgetter(*Relation._fields), graph["relations"])
        fields["scene_graph"] = scene_graph_from(graph["source"], objects, relations)
    return fields


def _values(cell: pa.Scalar, dtype: np.dtype[Any]) -> Any:
    """Python's values are slow to make, so only what might not fit `dtype` goes through them to be checked."""
    values = getattr(cell, "values", None)
    if values is None or values.null_count or values.type != pa.from_numpy_dtype(dtype):
        return cell.as_py()
    return values.to_numpy()
