"""Reading and writing single files: whole or not at all, and with errors that name the file."""

import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from msgspec import to_builtins

from regionfeat.data.errors import RegionfeatError, SettingError

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

TEMPORARY_SUFFIX = ".regionfeat-partial"
_SYNCING_THREADS = 16
_URL_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:")


def as_paths(given: Paths) -> list[Path]:
    """One path or several, as a list."""
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(path) for path in given]


def output_path(given: str | os.PathLike[str]) -> Path:
    """Where to write, refused at once if that cannot be a place on this machine."""
    path = Path(given)
    if path.parts and _URL_SCHEME.fullmatch(path.parts[0]):
        raise SettingError(f"{path.parts[0]}// is a URL, and only local paths can be written; copy the result there")
    with suppress(FileNotFoundError):
        path.stat()  # which fails on a loop of links
    return path


def temporary_path(folder: Path) -> Path:
    """A new name that readers ignore, and that the next job in this folder sweeps away."""
    return folder / f"{secrets.token_hex(8)}{TEMPORARY_SUFFIX}"


def publish(temporary: Path, final: Path) -> None:
    """Rename a finished file, such that after a crash the final name is either absent or whole."""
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
            if error is None:
                with ThreadPoolExecutor(_SYNCING_THREADS) as pool:
                    list(pool.map(_sync, self._temporaries.values()))
                for name, temporary in self._temporaries.items():
                    os.replace(temporary, self.folder / name)
                for folder in {temporary.parent for temporary in self._temporaries.values()}:
                    _sync(folder)
        finally:
            for temporary in self._temporaries.values():
                temporary.unlink(missing_ok=True)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=path.suffix == TEMPORARY_SUFFIX)  # A stopped job's worker may linger there.
    else:
        path.unlink(missing_ok=True)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise RegionfeatError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from error


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    return parse_json(read_text(path), path, object_hook)


def read_json_lines(path: Path) -> list[Any]:
    lines = enumerate(read_text(path).split("\n"), start=1)
    return [parse_json(line, f"{path}, line {number}") for number, line in lines if line.strip()]


def parse_json(text: str, where: object, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    try:
        return json.loads(text, object_hook=object_hook)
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
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=to_builtins).encode()).hexdigest()[:16]


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
