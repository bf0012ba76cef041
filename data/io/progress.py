"""Rate and time left: a bar on a terminal, and an occasional line in a log."""

import logging
import shutil
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")

_LINE_SECONDS = 30.0

_log = logging.getLogger(__name__)


class _Bar(tqdm):  # type: ignore[type-arg]
    """Without tqdm's own thread, and its semaphore that a killed job would leak."""

    monitor_interval, _lock = 0, threading.RLock()


class _LogLines(_Bar):
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            _log.info("%s", self)


class LogAboveBars(logging.StreamHandler):  # type: ignore[type-arg]
    def emit(self, record: logging.LogRecord) -> None:
        with _Bar.external_write_mode(self.stream) if self.stream.isatty() else nullcontext():
            super().emit(record)


def progress_bar(unit: str, total: int | None, items: Iterable[Any] | None = None) -> _Bar:
    """For a `with` block, in which `update` adds to the count."""
    words = (
        "{n:,} of {total:,} {desc}, {rate_noinv_fmt}, {remaining} left" if total else "{n:,} {desc}, {rate_noinv_fmt}"
    )
    options: dict[str, Any] = {"total": total, "desc": unit, "unit": "", "leave": False, "miniters": 0, "smoothing": 0}
    if sys.stderr.isatty():
        columns, rows = shutil.get_terminal_size()
        bar_format = "{bar:20}| " + words if total else words
        return _Bar(items, delay=0.2, bar_format=bar_format, ncols=columns, nrows=rows, **options)
    return _LogLines(items, delay=_LINE_SECONDS, mininterval=_LINE_SECONDS, bar_format=words, **options)


def progress(items: Iterable[Item], unit: str, total: int | None = None) -> Iterator[Item]:
    return iter(progress_bar(unit, total, items))
