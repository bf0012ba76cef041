"""Reading and writing single files: whole or not at all, and with errors that name the file."""

import hashlib
import io
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TextIO

from msgspec import to_builtins

from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.io.locations import is_remote, local_path, location
from regionfeat.data.io.prefetch import in_threads
from regionfeat.data.io.scratch import scratch_folder

TEMPORARY_SUFFIX = ".regionfeat-partial"


def output_path(given: str | os.PathLike[str]) -> Path:
    """Where to write, on this machine or in a bucket. Refused at once if it can be neither."""
    path = location(given)
    if is_remote(path) and path.protocol in ("http", "https"):
        raise SettingError(f"{path} cannot be written; give a local path, or a bucket's URL such as s3://BUCKET/NAME")
    if path.parts and path.parts[0].endswith(":") and not is_remote(path):
        raise SettingError(
            f"{path.parts[0]} begins a URL that is not whole, or is chained; give one as s3://BUCKET/NAME"
        )
    with suppress(FileNotFoundError):
        path.stat()  # which fails on a loop of links
    return path


def local_output_path(given: str | os.PathLike[str], what: str) -> Path:
    """For `what` cannot be written to a bucket."""
    return output_path(local_path(given, what))


def new_file_path(given: str | os.PathLike[str], what: str, overwrite: bool) -> Path:
    """For one local file, refused before the work that would fill it."""
    path = local_output_path(given, what)
    if path.is_dir():
        raise RegionfeatError(f"{path} is a folder; name a file for {what}")
    if os.path.lexists(path) and not overwrite:
        raise RegionfeatError(f"{path} exists; choose another name, or pass --overwrite")
    return path


def temporary_name() -> str:
    """A new name that readers ignore, and that the next job in its folder sweeps away."""
    return f"{secrets.token_hex(8)}{TEMPORARY_SUFFIX}"


def temporary_path(folder: Path) -> Path:
    """Where to write a file that will be published in `folder`. It is always on this machine."""
    return (scratch_folder() if is_remote(folder) else folder) / temporary_name()


def publish(temporary: Path, final: Path) -> None:
    """Rename or upload a finished file, such that after a crash the final name is either absent or whole."""
    if is_remote(final):
        final.upload(temporary)
        temporary.unlink()
        return
    _sync(temporary)
    os.replace(temporary, final)
    _sync(final.parent)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which becomes `path` if the block succeeds."""
    temporary = temporary_path(path.parent)
    try:
        yield temporary
        publish(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def create_file(path: Path, content: bytes) -> bool:
    """Write a whole file unless there is one, and say whether this call did."""
    if is_remote(path):
        return path.create(content)
    temporary = temporary_path(path.parent)
    try:
        temporary.write_bytes(content)
        _sync(temporary)
        os.link(temporary, path)
    except FileExistsError:
        return False
    except OSError:  # A file system with no links can still refuse a second writer of the name.
        path.touch(exist_ok=False)
        publish(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    return True


class NewFiles:
    """`replacing` for many files in and below one folder, which costs far fewer waits for the disk."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._temporaries: dict[str, Path] = {}

    @property
    def names(self) -> list[str]:
        return list(self._temporaries)

    def create(self, name: str) -> Path:
        """Where to write the file that will be called `name`."""
        if "/" in name:
            (self.folder / name).parent.mkdir(exist_ok=True)
        self._temporaries[name] = temporary_path((self.folder / name).parent)
        return self._temporaries[name]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        try:
            if error is None and is_remote(self.folder):
                in_threads(lambda name: publish(self._temporaries[name], self.folder / name), self._temporaries)
            elif error is None:
                in_threads(_sync, self._temporaries.values())
                for name, temporary in self._temporaries.items():
                    os.replace(temporary, self.folder / name)
                for folder in {temporary.parent for temporary in self._temporaries.values()}:
                    _sync(folder)
        finally:
            for temporary in self._temporaries.values():
                temporary.unlink(missing_ok=True)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if is_remote(path) and path.is_dir():
        in_threads(lambda name: (path / name).unlink(), path.sizes())
    elif path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=path.suffix == TEMPORARY_SUFFIX)  # A stopped job's worker may linger there.
    else:
        path.unlink(missing_ok=True)


@contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[TextIO]:
    """UTF-8, or UTF-16 as Excel and PowerShell save it."""
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
        file.seek(0)
        try:
            yield io.TextIOWrapper(file, encoding, errors)
        except UnicodeDecodeError as error:
            raise RegionfeatError(
                f"{path} is not UTF-8 or UTF-16 text, and may be in Windows-1252 or Latin-1 "
                f"(it has the byte {error.object[error.start]:#x}); save it as UTF-8"
            ) from error


def read_range(path: Path, start: int, end: int) -> bytes:
    if is_remote(path):
        return path.read_range(start, end)
    with path.open("rb") as file:
        file.seek(start)
        return file.read(end - start)


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def read_json_lines(path: Path) -> list[Any]:
    lines = enumerate(read_text(path).split("\n"), start=1)
    return [parse_json(line, f"{path}, line {number}") for number, line in lines if line.strip()]


def parse_json(text: str, where: object) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise RegionfeatError(f"{where} is not valid JSON: {error}") from error
    except RecursionError:
        raise RegionfeatError(f"{where} is JSON that is nested too deeply to read") from None
    except ValueError as error:
        raise RegionfeatError(f"{where} holds a number that is too long to read") from error


def write_json(path: Path, value: object) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(value, indent=1, default=to_builtins) + "\n", encoding="utf-8")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(value: object) -> str:
    """A short, stable name for anything that JSON can hold."""
    return digest_of_text([json.dumps(value, sort_keys=True, default=to_builtins)])


def digest_of_text(pieces: Iterable[str]) -> str:
    hasher = hashlib.sha256()
    for piece in pieces:
        hasher.update(piece.encode())
    return hasher.hexdigest()[:16]


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
