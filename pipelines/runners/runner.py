"""Where a job's units are done: in this process, in one worker process, or on a Dask cluster."""

import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.io.files import remove, temporary_path
from regionfeat.data.io.progress import progress_bar
from regionfeat.pipelines.runners.job import (
    KEEPS_DYING,
    MOST_DEATHS,
    POLL_SECONDS,
    Job,
    Scratch,
    Ticket,
    Unit,
    release_model,
)
from regionfeat.pipelines.runners.worker_process import WorkerDiedError, WorkerProcess

Result = TypeVar("Result")

MOST_WORKERS = 256
A_WORKER_DIED = "A worker died; its unfinished work will be done again"
_MOST_RESTARTS = 1000

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunnerOptions:
    """The user's choice of workers. At most one of the three is set."""

    workers: int | None = None
    scheduler: str | None = None
    beam_options: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.workers is not None and not 0 <= self.workers <= MOST_WORKERS:
            raise SettingError(f"workers must be from 0 to {MOST_WORKERS}, not {self.workers}")
        if (self.workers is not None) + bool(self.scheduler) + bool(self.beam_options) > 1:
            raise SettingError("give only one of --workers, --scheduler and Beam's own options")


class Runner:
    """Does the work in this process, or wherever Beam's options send it."""

    def __init__(self, scratch: Scratch, beam_options: Sequence[str] = ()) -> None:
        self.scratch, self._beam_options = scratch, beam_options
        self.hosts = ["this one"]  # an entry for each worker

    def on_each_worker(self, function: Callable[[], Result]) -> list[Result]:
        """The results of those that live to give one."""
        for _ in range(MOST_DEATHS):
            if results := self._call(function):
                return results
        raise RegionfeatError(KEEPS_DYING)

    def run(self, job: Job[Any, Unit], units: Iterable[Unit], total: int, items: str) -> None:
        """Do every unit, whatever becomes of the workers. They hold `total` of the `items`, such as "images"."""
        tickets = self.scratch.plan(units)
        with _followed(self.scratch.tally, total, items):
            for _ in range(_MOST_RESTARTS):  # A unit's attempt log ends the job sooner, if nothing is getting done.
                try:
                    return self._execute(job, tickets)
                except WorkerDiedError:
                    _log.warning(A_WORKER_DIED)
        raise RegionfeatError(f"workers have died {_MOST_RESTARTS:,} times; run the same command again to resume")

    def _call(self, function: Callable[[], Result]) -> list[Result]:
        return [function()]

    def _execute(self, job: Job[Any, Any], tickets: list[Ticket]) -> None:
        _run_pipeline(job, self.scratch, tickets, self._beam_options)


class _OneWorker(Runner):
    """The embedded runner in a process of its own, so that a crash there does not end the job."""

    def __init__(self, scratch: Scratch, process: WorkerProcess) -> None:
        super().__init__(scratch)
        self._process = process

    def _call(self, function: Callable[[], Result]) -> list[Result]:
        try:
            return [self._process.call(function)]
        except WorkerDiedError:
            return []

    def _execute(self, job: Job[Any, Any], tickets: list[Ticket]) -> None:
        self._process.call(partial(_run_pipeline, job, self.scratch, tickets, ()))


@contextmanager
def open_runner(runner_options: RunnerOptions, out: Path) -> Iterator[Runner]:
    """`out` is the job's output folder. On leaving, workers save their work, and those started here are ended."""
    scratch = Scratch(temporary_path(Path(os.path.abspath(out))))
    with ExitStack() as stack:
        stack.callback(remove, scratch.folder)
        stack.callback(release_model)
        scratch.create()
        if runner_options.scheduler or (runner_options.workers or 0) > 1:
            from regionfeat.pipelines.runners.dask_runner import connect

            runner: Runner = stack.enter_context(connect(runner_options, scratch))
        elif runner_options.workers:
            stack.callback((process := WorkerProcess()).close)
            runner = _OneWorker(scratch, process)
        else:
            runner = Runner(scratch, runner_options.beam_options)
        stack.callback(scratch.stop)
        yield runner


def _run_pipeline(job: Job[Any, Any], scratch: Scratch, tickets: list[Ticket], flags: Sequence[str]) -> None:
    if len(tickets) == 1 and not flags:  # There is nothing to deal out, and Beam takes a second to load.
        scratch.do(job, tickets[0])
        return
    from regionfeat.pipelines.runners import beam_pipeline  # A driver that only supervises need not load Beam.

    beam_pipeline.run(job, scratch, tickets, flags)


@contextmanager
def _followed(tally: Path, total: int, items: str) -> Iterator[None]:
    finished = threading.Event()

    def follow() -> None:
        while not finished.wait(POLL_SECONDS):
            bar.update(tally.stat().st_size - bar.n)

    follower = threading.Thread(target=follow, name="progress", daemon=True)
    with progress_bar(items, total) as bar:
        follower.start()
        try:
            yield
        finally:
            finished.set()
            follower.join()
