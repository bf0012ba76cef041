"""A path on this machine, or the URL of something in a bucket. Both have `Path`'s methods for reading and listing."""

import os
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeGuard

from regionfeat.data.errors import SettingError
from regionfeat.data.io.remote import RemotePath, open_url

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/+(.*)", re.DOTALL)  # `Path` would have dropped the second slash.


def location(given: str | os.PathLike[str]) -> Path:
    """A URL gives a `RemotePath`, which cannot be renamed, locked or handed to `os`."""
    if (url := _url(given)) is None:
        return Path(given)
    return Path(url.removeprefix("file:/")) if url.startswith("file:") else open_url(url)


def local_path(given: str | os.PathLike[str], what: str) -> Path:
    """For `what` cannot be in a bucket."""
    if (url := _url(given)) and not url.startswith("file:"):
        raise SettingError(f"{url} is a URL, and {what} must be on this machine")
    return location(given)


def is_url(given: str | os.PathLike[str]) -> bool:
    return _URL.fullmatch(_text(given)) is not None


def is_remote(path: object) -> TypeGuard[RemotePath]:
    return not isinstance(path, Path)


def as_paths(given: Paths) -> list[Path]:
    """One location or several, as a list."""
    return list(map(location, _each(given)))


def local_paths(given: Paths, what: str) -> list[Path]:
    return [local_path(one, what) for one in _each(given)]


def reference_to(target: Path, folder: Path) -> str:
    """How `folder` records where `target` is: relative, so that the two can move together, if they are in one place."""
    target, folder = target.resolve(), folder.resolve()
    if not (is_remote(target) or is_remote(folder)):
        return os.path.relpath(target, folder)
    ours, theirs = (str(path).split("/") for path in (folder, target))
    if ours[:3] != theirs[:3]:  # the protocol and the bucket
        return str(target)
    return posixpath.relpath("/".join(["", *theirs[3:], "."]), "/".join(["", *ours[3:], "."]))


def follow_reference(reference: str, folder: Path) -> Path:
    if is_url(reference) or os.path.isabs(reference):
        return location(reference)
    return (folder.resolve() / reference).resolve()


def _each(given: Paths) -> Iterable[str | os.PathLike[str]]:
    return given if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _text(given: str | os.PathLike[str]) -> str:
    return os.fspath(given) if isinstance(given, os.PathLike) else str(given)


def _url(given: str | os.PathLike[str]) -> str | None:
    if (url := _URL.fullmatch(_text(given))) is None:
        return None
    protocol, rest = url[1].lower(), url[2].rstrip("/")
    if protocol != "file" and (re.match(r"[^/]*(:.*)?@", rest, re.DOTALL) or re.search(r"\?.*=", rest)):
        raise SettingError(
            f"a {protocol}:// address may hold no password or signature, since addresses are recorded. "
            "Give credentials as that storage's own tools take them"
        )
    if protocol != "file" and not rest:
        raise SettingError(f"{protocol}:// names no bucket; give one as {protocol}://BUCKET/NAME")
    return f"{protocol}://{rest}"
