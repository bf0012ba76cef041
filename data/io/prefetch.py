"""Overlaps reading or writing with computing."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_WAITING_THREADS = 16


def look_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[tuple[Item, Future[Result]], None, None]:
    """Yield each item with its result to come, in order, while `threads` more are being worked on."""
    waiting: deque[tuple[Item, Future[Result]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            waiting.append((item, pool.submit(function, item)))
            if len(waiting) > threads:
                yield waiting.popleft()
        while waiting:
            yield waiting.popleft()


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """For work that mostly waits, on a disk or a server. An error or Ctrl-C drops what has not begun."""
    with ThreadPoolExecutor(_WAITING_THREADS) as pool:
        return list(pool.map(function, items))
