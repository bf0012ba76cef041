"""Rate and time left: a bar on a terminal, and an occasional line in a log."""

import logging
import sys
import time
from datetime import timedelta
from typing import Self

_BAR_WIDTH = 24
_BAR_SECONDS = 0.2
_LINE_SECONDS = 30.0

_log = logging.getLogger(__name__)


class Progress:
    """Use in a `with` block, which takes the bar away at the end."""

    def __init__(self, total: int | None, unit: str) -> None:
        self._total, self._unit = total, unit
        self._bar = sys.stderr.isatty()
        self._started = self._shown = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._draw("")

    def update(self, done: int) -> None:
        now = time.monotonic()
        if now - self._shown < (_BAR_SECONDS if self._bar else _LINE_SECONDS):
            return
        self._shown = now
        total, rate = self._total, done / (now - self._started)
        text = f"{done:,}{f' of {total:,}' if total else ''} {self._unit}"
        if rate:
            text += f", {rate:,.{2 if rate < 10 else 0}f} a second"
        if rate and total:
            text += f", {timedelta(seconds=round(max(total - done, 0) / rate))} left"
        if self._bar:
            self._draw(f"[{'#' * (_BAR_WIDTH * min(done, total) // total):.<{_BAR_WIDTH}}] {text}" if total else text)
        else:
            _log.info("%s", text)

    def _draw(self, text: str) -> None:
        if self._bar:
            print(f"\x1b[K{text}\r", end="", file=sys.stderr, flush=True)
