"""Runs a job as one linear Beam pipeline: Create(units) | ParDo(do one unit and write its own files).

Results never travel through Beam: a shuffle would hold the features in the driver's memory. A unit is safe to
repeat, so running a job again is both its retry and its resume. Nor do the units themselves travel through Beam,
which would compress them with bzip2 twice over: they wait in a file in the job's folder.
"""

import hashlib
import logging
import pickle
import threading
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from regionfeat.data.errors import DamagedError
from regionfeat.data.files import temporary_path
from regionfeat.data.progress import Progress

# On import Beam warns that BigQuery is absent, and in doing so configures the whole program's logging.
_silence = logging.NullHandler()
logging.root.addHandler(_silence)
import apache_beam as beam  # noqa: E402
from apache_beam.options.pipeline_options import PipelineOptions  # noqa: E402
from apache_beam.utils.shared import Shared  # noqa: E402

logging.root.removeHandler(_silence)

Model = TypeVar("Model")
Unit = TypeVar("Unit")

_POLL_SECONDS = 0.2


class Job(ABC, Generic[Model, Unit]):
    """Is sent to every worker, so it holds settings only. The model is built there, once a process."""

    def __init__(self) -> None:
        self._shared = Shared()

    def model(self) -> Model:
        """A driver that holds on to the result shares it with the embedded worker."""
        return self._shared.acquire(self.load_model)

    @abstractmethod
    def load_model(self) -> Model: ...

    @abstractmethod
    def work(self, model: Model, unit: Unit) -> Generator[int, None, None]:
        """Do one unit, yielding counts of items as they are finished."""


class _Ticket(NamedTuple):
    """Where a unit waits. Its hash comes from the driver, so a worker unpickles only what the driver pickled."""

    path: Path
    start: int
    size: int
    sha256: bytes

    def unit(self) -> Any:
        with self.path.open("rb") as file:
            file.seek(self.start)
            pickled = file.read(self.size)
        if hashlib.sha256(pickled).digest() != self.sha256:
            raise DamagedError(self.path, "changed while the job was running", "run the same command again")
        return pickle.loads(pickled)


@contextmanager
def _tickets(units: Iterable[object], folder: Path) -> Iterator[list[_Ticket]]:
    path, tickets = temporary_path(folder), []
    try:
        with path.open("wb") as file:
            for pickled in map(pickle.dumps, units):
                tickets.append(_Ticket(path, file.tell(), file.write(pickled), hashlib.sha256(pickled).digest()))
        yield tickets
    finally:
        path.unlink(missing_ok=True)


class _DoUnit(beam.DoFn):
    def __init__(self, job: Job[Any, Any], tally: Path) -> None:
        self._job, self._tally = job, tally

    def setup(self) -> None:
        self._model = self._job.model()

    def process(self, ticket: _Ticket) -> None:
        unit = ticket.unit()
        # Beam gives its counters only at the end, so progress is a file that grows by a byte an item.
        with self._tally.open("ab", buffering=0) as tally, closing(self._job.work(self._model, unit)) as counts:
            for count in counts:
                tally.write(b"." * count)


def run_job(name: str, job: Job[Any, Unit], units: Iterable[Unit], folder: Path, progress: Progress) -> None:
    """Do every unit. `folder` is the job's output, which all workers can reach."""
    # Named, because the default runner downloads a binary; given no flags, because it would parse ours.
    pipeline = beam.Pipeline("FnApiRunner", options=PipelineOptions([]))
    with _tickets(units, folder) as tickets, _followed(folder, progress) as tally, _errors_as_raised():
        _ = pipeline | "Plan" >> beam.Create(tickets, reshuffle=False) | name >> beam.ParDo(_DoUnit(job, tally))
        pipeline.run().wait_until_finish()


@contextmanager
def _errors_as_raised() -> Iterator[None]:
    """Beam logs a step's error with a long traceback and raises a reworded copy; even Ctrl-C becomes a RuntimeError."""
    log = logging.getLogger("apache_beam.runners.common")
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    except Exception as error:
        if error.__context__ and "[while running" in str(error):
            raise error.__context__ from None
        raise
    finally:
        log.disabled = was_disabled


@contextmanager
def _followed(folder: Path, progress: Progress) -> Iterator[Path]:
    tally, finished = temporary_path(folder), threading.Event()
    tally.touch()

    def follow() -> None:
        while not finished.wait(_POLL_SECONDS):
            progress.update(tally.stat().st_size)

    follower = threading.Thread(target=follow, name="progress", daemon=True)
    with progress:
        follower.start()
        try:
            yield tally
        finally:
            finished.set()
            follower.join()
            tally.unlink()
