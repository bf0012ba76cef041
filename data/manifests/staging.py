"""Putting a staged folder's files in place of a folder's own, such that a kill at any moment loses neither."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from regionfeat.data.errors import DamagedError
from regionfeat.data.io.files import TEMPORARY_SUFFIX, publish, read_json, remove, write_json
from regionfeat.data.io.locations import is_remote
from regionfeat.data.io.prefetch import in_threads
from regionfeat.data.io.remote import RemotePath

# On a disk, the staged folder takes this name. A bucket cannot rename, so there it is a note that names the folder.
_REPLACEMENT = ".replacement"
_OBSOLETE = ".obsolete.json"


def is_being_replaced(folder: Path) -> bool:
    return (folder / _REPLACEMENT).exists()


def begin_replacing(folder: Path, replacement: Path, obsolete: Iterable[Path]) -> None:
    """The one step after which the replacement counts."""
    if is_remote(folder):
        names = [str(path.relative_to(folder)) for path in obsolete]
        write_json(folder / _REPLACEMENT, {"staged": replacement.name, "obsolete": names})
    else:
        write_json(replacement / _OBSOLETE, [os.path.relpath(path, folder) for path in obsolete])
        publish(replacement, folder / _REPLACEMENT)


def finish_replacing(folder: Path) -> None:
    """Can be repeated after a kill."""
    if (folder / _REPLACEMENT).is_symlink() or not is_being_replaced(folder):
        return
    if is_remote(folder):
        _finish_in_bucket(folder)
    else:
        _finish_on_disk(folder)


def sweep(folder: Path) -> None:
    """Delete what killed jobs were writing. In a bucket that can only be staged folders."""
    pattern = f"*{TEMPORARY_SUFFIX}"
    for leftover in list(folder.glob(pattern) if is_remote(folder) else folder.rglob(pattern)):
        remove(leftover)


def _finish_in_bucket(folder: RemotePath) -> None:
    """The staged files are copied, and stay whole until the note is gone."""
    note, held = read_json(folder / _REPLACEMENT), folder.sizes()
    staged, obsolete = f"{note['staged']}/", set(note["obsolete"])
    new = {name.removeprefix(staged) for name in held if name.startswith(staged)}
    if not new:
        raise DamagedError(folder / _REPLACEMENT, "names files that are gone", "delete it, and pass --overwrite")
    old = [name for name in held.keys() - new if not obsolete.isdisjoint((name, name.partition("/")[0]))]
    in_threads(lambda name: (folder / name).unlink(), old)
    in_threads(lambda name: (folder / name).copy_from(folder / (staged + name)), new)
    (folder / _REPLACEMENT).unlink()
    sweep(folder)


def _finish_on_disk(folder: Path) -> None:
    replacement = folder / _REPLACEMENT
    if (replacement / _OBSOLETE).exists():
        _remove_within(folder, [folder / name for name in read_json(replacement / _OBSOLETE)])
        (replacement / _OBSOLETE).unlink()
    for path in sorted(replacement.rglob("*")):
        target = folder / path.relative_to(replacement)
        if path.is_dir():
            target.mkdir(exist_ok=True)
        else:
            path.replace(target)
    remove(replacement)


def _remove_within(folder: Path, paths: list[Path]) -> None:
    """The folder may have come from someone else, so a name in it is not trusted to stay inside."""
    inside = folder.resolve()
    for path in paths:
        if inside in path.resolve().parents:
            remove(path)
            with suppress(OSError):  # Its own folder goes too, once it is empty. `folder` never is.
                path.parent.rmdir()
