"""The path of something in a bucket, where there are no folders or renames, and an object is whole or absent."""

import glob
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from regionfeat.data.errors import RegionfeatError, require_extra

if TYPE_CHECKING:
    _Base = Path
else:
    _Base = object  # `open_url` adds the protocol's own `UPath`.

_guards: dict[str, Callable[[], None]] = {}  # by the URL of a folder


def open_url(url: str) -> "RemotePath":
    protocol = url.partition(":")[0]
    if protocol == "s3":
        require_extra("s3", "s3fs", "s3://")
    try:
        path = _path_class(protocol)(url)
        _ = path.fs
    except (ImportError, ValueError) as error:
        raise RegionfeatError(f"{url} cannot be opened: {error}") from error
    return path


@cache
def _path_class(protocol: str) -> Any:
    from upath.registry import get_upath_class

    if (base := get_upath_class(protocol)) is None:
        raise ValueError(f"fsspec knows no {protocol}://")
    return type(RemotePath.__name__, (RemotePath, base), {"__slots__": ()})


@contextmanager
def guarding(folder: Path, check: Callable[[], None]) -> Iterator[None]:
    """Within the block, this process calls `check` before it changes anything in the folder."""
    _guards[prefix := f"{str(folder).rstrip('/')}/"] = check
    try:
        yield
    finally:
        _guards.pop(prefix, None)


class RemotePath(_Base):
    """A `UPath` that never takes an error for absence, makes no bucket, and is pickled as its URL alone."""

    __slots__ = ()
    path: str
    protocol: str
    storage_options: dict[str, Any]

    def __new__(cls, *_: Any, **__: Any) -> Self:
        return object.__new__(cls)  # `UPath` would insist on the class in its registry, which is the whole program's.

    def __reduce__(self) -> tuple[Any, ...]:
        return open_url, (str(self),)

    @property
    def fs(self) -> Any:
        """Looked up each time, so that a forked process gets its own."""
        if self.protocol == "s3":
            from regionfeat.data.io.s3 import s3_file_system

            return s3_file_system()
        import fsspec

        return fsspec.filesystem(self.protocol, use_listings_cache=False, **self.storage_options)

    def exists(self, **_: Any) -> bool:
        return self._type() is not None

    def is_file(self, **_: Any) -> bool:
        return self._type() == "file"

    def is_dir(self, **_: Any) -> bool:
        return self._type() == "directory"

    def is_symlink(self) -> bool:
        return False

    def iterdir(self) -> Any:
        return self.glob("*")

    def glob(self, pattern: Any, **_: Any) -> Any:
        if pattern.startswith(".*"):  # MinIO refuses to list the names that begin with a lone dot.
            pattern = f"[.]{pattern[1:]}"
        found = self.fs.glob(f"{glob.escape(self.path.rstrip('/'))}/{pattern}")
        return (self / name for name in map(self._name_of, found) if name)

    def sizes(self) -> dict[str, int]:
        """Those of all the files below this folder, by their names in it, from one listing."""
        found = self.fs.find(self.path, detail=True)
        sizes = {self._name_of(key): facts["size"] for key, facts in found.items() if not key.endswith("/")}
        return {name: size for name, size in sizes.items() if name}

    def read_bytes(self) -> bytes:
        return self.fs.cat_file(self.path)

    def read_range(self, start: int, end: int) -> bytes:
        return self.fs.cat_file(self.path, start=start, end=end)

    def read_text(self, encoding: str | None = None, *_: Any, **__: Any) -> str:
        return self.read_bytes().decode(encoding or "utf-8").replace("\r\n", "\n")

    def download(self, target: Path) -> None:
        self.fs.get_file(self.path, str(target))

    def mkdir(self, *_: Any, **__: Any) -> None:
        """A folder is there once a file is in it."""

    def write_bytes(self, data: Any) -> int:
        self._writable().pipe_file(self.path, bytes(data))
        return len(data)

    def create(self, content: bytes) -> bool:
        """Write the object unless there is one, and say whether this call did."""
        try:
            self._writable().pipe_file(self.path, content, mode="create")
        except FileExistsError:
            return False
        return True

    def upload(self, source: Path) -> None:
        self._writable().put_file(str(source), self.path)

    def copy_from(self, source: "RemotePath") -> None:
        """Within the server."""
        self._writable().cp_file(source.path, self.path)

    def unlink(self, missing_ok: bool = True) -> None:
        """A bucket does not say whether the object was there."""
        with suppress(FileNotFoundError):
            self._writable().rm_file(self.path)

    def _type(self) -> str | None:
        try:
            return self.fs.info(self.path)["type"]
        except FileNotFoundError:
            return None

    def _name_of(self, key: str) -> str:
        return key.removeprefix(self.path.rstrip("/")).strip("/")

    def _writable(self) -> Any:
        for prefix, check in list(_guards.items()):
            if str(self).startswith(prefix):
                check()
        return self.fs
