"""The published files that are not on the hub, and the cache that holds them."""

import logging
import os
from pathlib import Path
from typing import NamedTuple

from regionfeat.data.errors import WeightsUnavailableError
from regionfeat.data.io.environment import cache_folder
from regionfeat.data.io.files import file_digest

MIRROR = "REGIONFEAT_MIRROR"

_log = logging.getLogger(__name__)


class PublishedFile(NamedTuple):
    home: str  # the address of its folder
    name: str
    sha256: str

    @property
    def url(self) -> str:
        return f"{(os.environ.get(MIRROR) or self.home).rstrip('/')}/{self.name}"

    def is_at(self, path: Path) -> bool:
        return path.is_file() and file_digest(path) == self.sha256


# The name is older than today's hub, which does not have it. The LXMERT port and mmf read this bucket too.
CHECKPOINT = PublishedFile(
    "https://s3.amazonaws.com/models.huggingface.co/bert/unc-nlp/frcnn-vg-finetuned",
    "pytorch_model.bin",
    "d3bf8ad74828a244a95d85e17a842cc0ac75419a53e4e81ee68386f192bb24c5",
)
_LABELS_HOME = (
    "https://raw.githubusercontent.com/peteanderson80/bottom-up-attention/"
    "514e561b7179be38f7f93ada102cdf98a5e32c72/data/genome/1600-400-20"
)
LABEL_LISTS = (
    PublishedFile(
        _LABELS_HOME, "objects_vocab.txt", "d985096938db111f585a311ff0a2ee9092fbc325c3a619ac9622e57e5389722f"
    ),
    PublishedFile(
        _LABELS_HOME, "attributes_vocab.txt", "19981b5a288f284c576545a21de78634f1a78c26b6949f7acf12b924739fdc66"
    ),
)


def fetch(file: PublishedFile) -> Path:
    """The file in the cache, whose hash has just been checked. Nothing is written if it is there already."""
    folder = cache_folder()
    path = folder / file.name
    try:
        if not file.is_at(path):
            _download_once(file, path)
    except OSError as error:
        wrong = f"{path} is damaged, unreadable or another file; " if os.path.exists(path) else ""
        raise WeightsUnavailableError(
            f"{wrong}cannot download {file.url} ({error}). Get it another way, and put it in {folder}"
        ) from error
    return path


def _download_once(file: PublishedFile, path: Path) -> None:
    """However many processes want it at the same time."""
    from filelock import FileLock, Timeout

    from regionfeat.extract.weights.transfer import download, require_answer

    require_answer(file.url)  # before the lock, or processes with no network would queue up to find that out
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(f".{file.name}.lock"))
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        _log.info("Waiting for another process to download %s", file.name)
        held = lock.acquire()
    with held:
        if file.is_at(path):
            return
        if path.exists():
            _log.warning("%s is damaged or another file, so it is downloaded again", path)
        download(file.url, file.sha256, path)
