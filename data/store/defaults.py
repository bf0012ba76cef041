"""Defaults that `--help` shows, and so that must be known without loading anything."""

from regionfeat.data.errors import SettingError

SHARD_SIZE = 1000  # images
COMPARED_IMAGES = 5000
MIN_SCORE = 0.2  # of a label that is searched for or counted

_LARGEST_SHARD = 10**9


def require_shard_size(shard_size: int) -> None:
    if not 1 <= shard_size <= _LARGEST_SHARD:
        raise SettingError(f"shard size must be at least 1 and at most {_LARGEST_SHARD:,}, not {shard_size}")
