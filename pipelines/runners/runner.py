"""Where a job's units are done: in this process, on a Dask cluster, or wherever Beam's options send them."""

import itertools
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.io.progress import progress_bar
from regionfeat.pipelines.runners.job import Job, Outcome, Unit, release_model

MOST_WORKERS = 256
_POLL_SECONDS = 1.0


@dataclass(frozen=True)
class RunnerOptions:
    """The user's choice of workers. At most one of the three is set."""

    workers: int | None = None
    scheduler: str | None = None
    beam_options: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.workers is not None and not 0 <= self.workers <= MOST_WORKERS:
            raise SettingError(f"workers must be from 0 to {MOST_WORKERS}, not {self.workers}")
        if [self.workers is not None, bool(self.scheduler), bool(self.beam_options)].count(True) > 1:
            raise SettingError("give only one of --workers, --scheduler and Beam's own options")


class Runner:
    """Beam's embedded runner, unless `beam_options` choose another."""

    def __init__(self, beam_options: Sequence[str] = ()) -> None:
        self._beam_options = beam_options
        self.hosts = ["this one"]  # an entry for each worker

    def run(self, job: Job[Any, Unit], units: Iterable[Unit]) -> list[Outcome]:
        """The units' outcomes. A runner that `beam_options` choose may keep them, so the output has the last word."""
        first = list(itertools.islice(units := iter(units), 2))
        if len(first) < 2 and not self._beam_options:  # There is nothing to deal out, and Beam takes a second to load.
            return list(map(job.do, first))
        from regionfeat.pipelines.runners import beam_pipeline

        return beam_pipeline.run(job, itertools.chain(first, units), self._beam_options)


@contextmanager
def open_runner(options: RunnerOptions) -> Iterator[Runner]:
    """On leaving, workers save their work, and those started here are ended."""
    with ExitStack() as stack:
        stack.callback(release_model)
        if options.scheduler or (options.workers or 0) > 1:
            from regionfeat.pipelines.runners.dask_runner import connect

            yield stack.enter_context(connect(options))
        else:
            yield Runner(options.beam_options)


@contextmanager
def showing_progress(job: Job[Any, Any], total: int | None, items: str) -> Iterator[None]:
    """Read from the job's output, since Beam gives its counters only at the end."""
    finished, before = threading.Event(), job.items_written()

    def follow() -> None:
        while not finished.wait(_POLL_SECONDS):
            with suppress(OSError, RegionfeatError):  # The workers will report what is wrong with the output.
                bar.update(max(job.items_written() - before - bar.n, 0))

    with progress_bar(items, total) as bar:
        threading.Thread(target=follow, name="progress", daemon=True).start()
        try:
            yield
        finally:
            finished.set()
