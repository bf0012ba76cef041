"""One split's annotations in compressed columns, since 14 million of them as Python objects would take 18 GB."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from regionfeat.data.annotations.records import Annotation
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.tables import table_of
from regionfeat.data.manifests.schemas import Naming

_TYPES = {"answers": pa.list_(pa.string()), "scored": pa.bool_(), "credits": pa.list_(pa.float32())}
SCHEMA = pa.schema((name, _TYPES.get(name, pa.string())) for name in Annotation._fields)

_ROWS_AT_ONCE = 20_000


class AnnotationTable:
    """Iterating gives the annotations. `checksum` is that of all that were read, before any `where`."""

    def __init__(self, pieces: Iterable[pa.Table], checksum: Callable[[], str]) -> None:
        self._pieces, self._count = list[pa.Buffer](), 0
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        for piece in filter(len, pieces):
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), SCHEMA, options=options) as writer:
                writer.write_table(piece)
            self._pieces.append(sink.getvalue())
            self._count += len(piece)
        self.checksum = checksum()

    @classmethod
    def of(cls, annotations: Iterable[Annotation]) -> "AnnotationTable":
        hasher, waiting = xxhash.xxh3_64(), iter(annotations)

        def pieces() -> Iterator[pa.Table]:
            while rows := list(itertools.islice(waiting, _ROWS_AT_ONCE)):
                try:
                    piece = table_of(rows, SCHEMA)
                except UnicodeEncodeError as error:
                    raise RegionfeatError(
                        f"the annotations hold half of a character, in {error.object!r}; mend it"
                    ) from error
                hasher.update(msgspec.msgpack.encode(rows))
                yield piece

        return cls(pieces(), hasher.hexdigest)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Annotation]:
        for piece in self.pieces():
            for row in map(Annotation._make, zip(*piece.to_pydict().values(), strict=True)):
                yield row._replace(answers=tuple(row.answers), credits=row.credits and tuple(row.credits))

    def pieces(self, columns: Sequence[str] = Annotation._fields) -> Iterator[pa.Table]:
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=list(map(SCHEMA.get_field_index, columns)))
        return (pa.ipc.open_stream(piece, options=options).read_all() for piece in self._pieces)

    def column(self, name: str) -> pa.ChunkedArray:
        return pa.concat_tables(self.pieces([name]))[name]

    def where(self, keeps: Callable[[pa.Table], pa.ChunkedArray]) -> "AnnotationTable":
        """The rows that `keeps` marks in each piece."""
        return AnnotationTable((piece.filter(keeps(piece)) for piece in self.pieces()), lambda: self.checksum)

    @cached_property
    def namings(self) -> dict[str, Naming]:
        """By each image's reference."""
        found: dict[str, Naming] = {}
        for piece in self.pieces(["image", "naming"]):
            found.update(zip(piece["image"].to_pylist(), piece["naming"].to_pylist(), strict=True))
        return found

    @property
    def naming(self) -> Naming:
        """That of the first image."""
        return next(iter(self.namings.values()))


def is_answered(piece: pa.Table) -> pa.ChunkedArray:
    return pc.or_(pc.greater(pc.list_value_length(piece["answers"]), 0), piece["credits"].is_valid())
