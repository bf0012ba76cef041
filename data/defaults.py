"""Defaults that `--help` shows, and so that must be known without loading anything."""

from regionfeat.data.errors import SettingError

SHARD_SIZE = 1000  # images
COMPARED_IMAGES = 5000


def require_shard_size(shard_size: int) -> None:
    if shard_size < 1:
        raise SettingError(f"shard size must be at least 1, not {shard_size}")
