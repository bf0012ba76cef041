"""A child process that runs functions, and that never outlives its parent.

`multiprocessing` would import the caller's script again, and would leave the child behind after a kill.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from regionfeat.pipelines.runners.process_tuning import tune_own_process

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_AHEAD = 16
_END = ()  # Each item and each result travels in a tuple of one.

# Ctrl-C and a cluster's SIGTERM reach every process, but it is the parent that stops the job in good order.
_LEFT_TO_THE_PARENT = {signal.SIGINT, signal.SIGTERM}
_PROGRAM = f"from {__name__} import serve; serve()"


class WorkerDiedError(Exception):
    """The process was killed, or crashed."""


class WorkerProcess:
    """Starts at once, and again at a `call` after a death. `stream` reports one, as it needs what was loaded."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        self._environment = {**os.environ, "PYTHONPATH": paths, **(environment or {})}
        self._lock, self._closed = threading.Lock(), False
        self._start()

    def _start(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", "-c", _PROGRAM, str(theirs.fileno())]
            before = signal.pthread_sigmask(signal.SIG_BLOCK, _LEFT_TO_THE_PARENT)  # The child inherits the mask.
            try:
                self._process = subprocess.Popen(command, env=self._environment, pass_fds=[theirs.fileno()])
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def call(self, function: Callable[[], Result]) -> Result:
        with self._lock:
            if self._process.poll() is not None and not self._closed:
                self._connection.close()
                self._start()
        [result] = self.stream(partial(_once, function), [])
        return result

    def stream(self, function: Callable[[Iterator[Item]], Iterable[Result]], items: Iterable[Item]) -> Iterator[Result]:
        """`function` gives a result for each item, and may take up to `MOST_AHEAD` items before the first."""
        ahead, is_idle = 0, False
        try:
            self._send(function)
            for item in items:
                self._send((item,))
                if (ahead := ahead + 1) > MOST_AHEAD:
                    yield self._receive()[0]
            self._send(_END)
            while (reply := self._receive()) != _END:
                yield reply[0]
            is_idle = True
        finally:
            if not is_idle:  # or the next call would get this one's results
                self._process.kill()
                self._process.wait()

    def _send(self, message: object) -> None:
        with suppress(OSError):  # A death is noticed on receiving, after the results that came before it.
            self._connection.send(message)

    def _receive(self) -> tuple[Any, ...]:
        try:
            reply = self._connection.recv()
        except (EOFError, OSError):
            raise WorkerDiedError(self._process.wait()) from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._process.kill()
            self._process.wait()


def _once(function: Callable[[], Result], nothing: Iterator[object]) -> list[Result]:
    list(nothing)
    return [function()]


def serve() -> None:
    tune_own_process()
    connection = Connection(int(sys.argv[1]))
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        with suppress(EOFError, OSError):
            while True:
                requests.put(connection.recv_bytes())
        os._exit(1)  # The parent is gone.

    def receive() -> Any:
        return pickle.loads(requests.get())

    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            for result in receive()(message[0] for message in iter(receive, _END)):
                connection.send((result,))
            connection.send(_END)
        except Exception as error:
            error.add_note(f"In the worker:\n{traceback.format_exc()}")
            connection.send(error)
