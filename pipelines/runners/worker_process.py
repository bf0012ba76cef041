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
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import TypeVar

from regionfeat.pipelines.runners.process_tuning import tune_own_process

Result = TypeVar("Result")

# Ctrl-C and a cluster's SIGTERM reach every process, but it is the parent that stops the job in good order.
_LEFT_TO_THE_PARENT = {signal.SIGINT, signal.SIGTERM}
_PROGRAM = f"from {__name__} import serve; serve()"


class WorkerDiedError(Exception):
    """The process was killed, or crashed."""


class WorkerProcess:
    """Starts at once, and again at the first call after a death."""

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
        try:
            self._connection.send(function)
            result, error = self._connection.recv()
        except (EOFError, OSError):
            raise WorkerDiedError(self._process.wait()) from None
        if error:
            raise error
        return result

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._process.kill()
            self._process.wait()


def serve() -> None:
    tune_own_process()
    connection = Connection(int(sys.argv[1]))
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        with suppress(EOFError, OSError):
            while True:
                requests.put(connection.recv_bytes())
        os._exit(1)  # The parent is gone.

    threading.Thread(target=listen, daemon=True).start()
    while request := requests.get():
        try:
            reply: tuple[object, Exception | None] = pickle.loads(request)(), None
        except Exception as error:
            error.add_note(f"In the worker:\n{traceback.format_exc()}")
            reply = None, error
        connection.send(reply)
