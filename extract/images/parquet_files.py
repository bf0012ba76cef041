"""Images in a Parquet file: Hugging Face's column of `bytes` and `path`, or a plain column of bytes."""

import itertools
import posixpath
import zlib
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from regionfeat.data.errors import RegionfeatError, UnreadableImageError
from regionfeat.extract.images.members import DAMAGE, Member, damaged_archive, open_archive
from regionfeat.extract.images.versions import file_version, time_and_tag

_USUAL_NAMES = ("image", "img", "jpg", "jpeg", "png", "webp", "image_bytes", "image_data", "bytes")
_ROWS_AT_ONCE = 16
_BUFFER_BYTES = 1 << 20
_TAGGED_BYTES = 1 << 16  # at the end, by which a copy of the file is known


def list_members(archive: str) -> Iterator[Member]:
    """Reads the paths alone. A row's size is not known without its bytes, so the whole file's stands in."""
    with open_archive(archive, 0) as file:
        try:
            table = pq.ParquetFile(file)
            if (column := _image_column(table.schema_arrow, archive)) is None:
                return
            has_paths = pa.types.is_struct(column.type) and column.type.get_field_index("path") >= 0
            (size, mtime_ns), name = file_version(archive), posixpath.basename(archive)
            file.seek(max(0, size - _TAGGED_BYTES))
            mtime_ns = time_and_tag(mtime_ns // 10**9, zlib.crc32(file.read()))
            for group, rows in enumerate(_row_groups(table)):
                paths = [None] * len(rows)
                if has_paths:
                    read = table.read_row_group(group, [f"{column.name}.path"], use_threads=False)
                    paths = read.flatten().column(0).to_pylist()
                for row, path in zip(rows, paths, strict=True):
                    yield Member(path or f"{name}/{row}", size, mtime_ns, row, group)
        except DAMAGE as error:
            yield damaged_archive(error)


def read_members(archive: str, rows: Sequence[int], sizes: Sequence[int]) -> Iterator[bytes | UnreadableImageError]:
    with open_archive(archive, 0) as file:
        table = pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        column, asked = _image_column(table.schema_arrow, archive), set(rows)
        groups = _row_groups(table)
        if column is None or not groups or rows[-1] >= groups[-1].stop:
            raise RegionfeatError(f"{archive} has changed since it was listed; run the same command again")
        for group, held in enumerate(groups):
            if held.start <= rows[-1] and held.stop > rows[0] and (wanted := asked.intersection(held)):
                contents = zip(range(held.start, max(wanted) + 1), _contents(table, group, column), strict=False)
                yield from (content for row, content in contents if row in wanted)


def holds_web_addresses(archive: str) -> bool:
    with open_archive(archive, 0) as file:
        return any("url" in name.lower() for name in pq.read_schema(file).names)


def _contents(table: pq.ParquetFile, group: int, column: pa.Field) -> Iterator[bytes | UnreadableImageError]:
    name = f"{column.name}.bytes" if pa.types.is_struct(column.type) else column.name
    missing = UnreadableImageError("its row holds no bytes; if it holds a path, give `extract` that folder")
    try:
        for batch in table.iter_batches(_ROWS_AT_ONCE, [group], [name], use_threads=False):
            for content in pa.table(batch).flatten().column(0).to_pylist():
                yield missing if content is None else content
    except DAMAGE as error:
        yield from itertools.repeat(UnreadableImageError(f"its row group cannot be read ({error})"))


def _row_groups(table: pq.ParquetFile) -> list[range]:
    counts = (table.metadata.row_group(group).num_rows for group in range(table.num_row_groups))
    return list(itertools.starmap(range, itertools.pairwise(itertools.accumulate(counts, initial=0))))


def _image_column(schema: pa.Schema, archive: str) -> pa.Field | None:
    files = [field for field in schema if _holds_file(field.type)]
    plain = [field for field in schema if field.type in (pa.binary(), pa.large_binary(), pa.binary_view())]
    for name in _USUAL_NAMES:
        for field in (*files, *plain):
            if field.name.lower() == name:
                return field
    files = [field for field in files if field.name.lower() not in ("audio", "video")]
    if len(files) > 1:
        names = ", ".join(field.name for field in files)
        raise RegionfeatError(f"{archive} has several columns of images ({names}); call the one to read `image`")
    for field in schema:
        if not files and _holds_file(getattr(field.type, "value_type", None)):
            raise RegionfeatError(f"{archive} has a list of files in each row ({field.name}); give each a row")
    return files[0] if files else None


def _holds_file(kind: pa.DataType | None) -> bool:
    return isinstance(kind, pa.StructType) and kind.get_field_index("bytes") >= 0
