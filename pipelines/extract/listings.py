"""What a worker found in a tar that it streamed, kept in the store so that no later job streams it just to list it."""

from pathlib import Path

import pyarrow as pa

from regionfeat.data.errors import DamagedError
from regionfeat.data.io.files import digest
from regionfeat.data.io.tables import read_table, table_of, write_table
from regionfeat.extract.images.image_file import ImageFile, printable
from regionfeat.extract.images.members import Member

_SCHEMA = pa.schema((name, pa.string() if name in ("name", "problem") else pa.int64()) for name in Member._fields)


def read_listing(store: Path, archive: ImageFile) -> list[Member] | None:
    try:
        columns = read_table(_path(store, archive)).to_pydict()
    except (DamagedError, NotADirectoryError):  # absent too
        return None
    return list(map(Member, *columns.values()))


def write_listing(store: Path, archive: ImageFile, members: list[Member]) -> None:
    (path := _path(store, archive)).parent.mkdir(exist_ok=True)
    write_table(path, table_of(members, _SCHEMA))


def _path(store: Path, archive: ImageFile) -> Path:
    return store / "listings" / f"{digest([printable(archive.path), archive.size, archive.mtime_ns])}.parquet"
