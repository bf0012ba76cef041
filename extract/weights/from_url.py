"""Weights at a URL, copied to this machine once for each version of them."""

import logging
from collections.abc import Sequence
from pathlib import Path

from regionfeat.data.io.environment import cache_folder
from regionfeat.data.io.files import digest, remove, replacing
from regionfeat.data.io.locations import is_remote

_VERSION_FACTS = ("name", "size", "ETag", "etag", "LastModified", "Last-Modified", "mtime", "created")  # by protocol

_log = logging.getLogger(__name__)


def local_copy(checkpoint: Path, beside: Sequence[str]) -> Path:
    """The checkpoint in the cache, with those of the files named `beside` that lie beside it."""
    from filelock import FileLock

    wanted = [checkpoint, *(checkpoint.parent / name for name in beside if (checkpoint.parent / name).exists())]
    files = list(filter(is_remote, wanted))
    facts = [file.fs.info(file.path) for file in files]
    home = cache_folder() / "weights" / digest(str(checkpoint))
    folder = home / digest([str(known.get(name)) for known in facts for name in _VERSION_FACTS])
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home.with_suffix(".lock")):
        if not _holds(folder, files, [known.get("size") for known in facts]):
            _log.info("Downloading %s", checkpoint)
            remove(home)  # earlier versions, and what a kill has left
            folder.mkdir(parents=True)
            for file in files:
                with replacing(folder / file.name) as temporary:
                    file.download(temporary)
    return folder / checkpoint.name


def _holds(folder: Path, files: Sequence[Path], sizes: Sequence[int | None]) -> bool:
    copies = zip((folder / file.name for file in files), sizes, strict=True)
    return all(copy.exists() and size in (None, copy.stat().st_size) for copy, size in copies)
