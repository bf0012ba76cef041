"""A job's units of work, and one attempt at one. Loads no Beam.

Driver and workers talk only through a scratch folder inside the job's output, so any runner will do. Results never
travel through Beam, where a shuffle would hold the features in the driver's memory. Nor do the units, which it would
compress with bzip2 twice over.
"""

import fcntl
import hashlib
import itertools
import pickle
import secrets
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Generic, NamedTuple, TypeVar

from regionfeat.data.errors import DamagedError, RegionfeatError

Model = TypeVar("Model")
Unit = TypeVar("Unit")

MOST_DEATHS = 8  # of workers in a row, with nothing to show for it
POLL_SECONDS = 0.2
KEEPS_DYING = f"a worker died {MOST_DEATHS} times in a row; is it running out of memory?"

_PATIENCE_SECONDS = 5.0
_BEGUN, _DONE = "begun", "done"

_models: dict[str, Any] = {}  # this process's, by the token of the latest job
_one_at_a_time = threading.RLock()  # A model takes the whole of a worker's share, however many threads Dask has.


class Job(ABC, Generic[Model, Unit]):
    """Is sent to every worker, so it holds settings only. The model is built there, once a process."""

    def __init__(self) -> None:
        self.token = secrets.token_hex(8)

    def model(self) -> Model:
        with _one_at_a_time:
            if self.token not in _models:
                _models.clear()
                _models[self.token] = self.load_model()
            return _models[self.token]

    @abstractmethod
    def load_model(self) -> Model: ...

    @abstractmethod
    def work(self, model: Model, unit: Unit, attempt: "Attempt") -> None:
        """Do one unit and write its files. If the worker dies, another is given the same unit."""


def release_model() -> None:
    _models.clear()


class Ticket(NamedTuple):
    """Where a unit waits. Its hash comes from the driver, so a worker unpickles only what the driver pickled."""

    start: int
    size: int
    sha256: bytes


class Scratch:
    """The folder's files: the plan, an attempt log for each unit, and a few that are flags or locks."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._plan, self._running, self._writing = folder / "plan", folder / "running", folder / "writing"
        self.tally = folder / "tally"  # grows by a byte an item, since Beam gives its counters only at the end

    def create(self) -> None:
        self.folder.mkdir()
        for path in (self._running, self._writing, self.tally):
            path.touch()

    def plan(self, units: Iterable[object]) -> list[Ticket]:
        # A ticket's start names its log of attempts, so a second plan follows the first.
        with self._plan.open("ab") as file:
            return [Ticket(file.tell(), file.write(data), _hash(data)) for data in map(pickle.dumps, units)]

    def is_running(self) -> bool:
        return self._running.exists()

    def stop(self) -> None:
        """Tell the workers, and give them a moment to save their work."""
        self._running.unlink(missing_ok=True)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        with suppress(FileNotFoundError), self._writing.open("r+") as file:
            while not _try_lock(file) and time.monotonic() < deadline:
                time.sleep(0.02)

    def claim_worker_slot(self) -> int:
        """The lowest number that no other living worker on this machine has. It goes with the model."""
        self._require_visible()
        for number in itertools.count():
            if _try_lock(file := (self.folder / f"slot-{socket.gethostname()}-{number}").open("w")):
                break
            file.close()
        _models["slot"] = file
        return number

    def do(self, job: Job[Any, Any], ticket: Ticket) -> None:
        """A runner may repeat a unit, even one that is finished or under way."""
        self._require_visible()
        with _one_at_a_time, (self.folder / f"attempts-{ticket.start}").open("a+", buffering=1) as attempt_log:
            fcntl.flock(attempt_log, fcntl.LOCK_EX)
            attempt_log.seek(0)
            notes = attempt_log.read().splitlines()
            if _DONE in notes or not self.is_running():
                return
            if notes[-MOST_DEATHS:] == [_BEGUN] * MOST_DEATHS:
                raise RegionfeatError(KEEPS_DYING)
            with self.tally.open("ab", buffering=0) as tally:
                attempt = Attempt(self, notes, attempt_log, tally)
                attempt.note(_BEGUN)
                job.work(job.model(), self._unit(ticket), attempt)
                attempt.note(_DONE)

    @contextmanager
    def saving_on_stop(self, save: Callable[[], None]) -> Iterator[None]:
        """If the job is stopped within the block, another thread calls `save`, and the driver waits for that."""
        finished = threading.Event()

        def watch(lock: IO[str]) -> None:
            while not finished.wait(POLL_SECONDS):
                if not self.is_running():
                    with lock, suppress(OSError):  # A later job may have swept the unsaved files away.
                        save()
                    return

        with ExitStack() as stack:
            fcntl.flock(lock := stack.enter_context(self._writing.open("r+")), fcntl.LOCK_SH)
            (watcher := threading.Thread(target=watch, args=[lock], daemon=True)).start()
            stack.callback(watcher.join)
            stack.callback(finished.set)
            yield

    def _unit(self, ticket: Ticket) -> Any:
        with self._plan.open("rb") as file:
            file.seek(ticket.start)
            data = file.read(ticket.size)
        if _hash(data) != ticket.sha256:
            raise DamagedError(self._plan, "changed while the job was running", "run the same command again")
        return pickle.loads(data)

    def _require_visible(self) -> None:
        if not self.folder.exists():
            raise RegionfeatError(
                f"the worker on {socket.gethostname()} cannot see the job in {self.folder.parent}; "
                "every worker needs the same files at the same paths"
            )


class Attempt(NamedTuple):
    """One worker's go at one unit."""

    scratch: Scratch
    earlier_notes: list[str]  # of workers that died at it
    attempt_log: IO[str]
    tally: IO[bytes]

    def note(self, line: str) -> None:
        """Leave word for the next attempt, should this one die."""
        self.attempt_log.write(f"{line}\n")

    def advance(self, count: int) -> None:
        self.tally.write(b"." * count)


def _hash(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
