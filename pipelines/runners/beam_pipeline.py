"""Every job is one linear Beam pipeline: Create(tickets) | ParDo(do one unit and write its own files).

It has no shuffle, tags or branches, some of which Beam's Dask runner silently gets wrong.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from regionfeat.data.errors import SettingError
from regionfeat.pipelines.runners.job import Job, Scratch, Ticket

# On import Beam warns that BigQuery is absent, and in doing so configures the whole program's logging.
_silence = logging.NullHandler()
logging.root.addHandler(_silence)
import apache_beam as beam  # noqa: E402
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions  # noqa: E402

logging.root.removeHandler(_silence)


class _DoUnit(beam.DoFn):
    def __init__(self, job: Job[Any, Any], scratch: Scratch) -> None:
        self._job, self._scratch = job, scratch

    def process(self, ticket: Ticket) -> None:
        self._scratch.do(self._job, ticket)


def build(job: Job[Any, Any], scratch: Scratch, tickets: list[Ticket], flags: Sequence[str], runner: Any = None) -> Any:
    options = PipelineOptions(list(flags))  # Given no list, it would parse our own command line.
    try:  # The embedded runner is named, because Beam's default downloads a binary.
        pipeline = beam.Pipeline(runner or options.view_as(StandardOptions).runner or "FnApiRunner", options=options)
    except (ValueError, ImportError) as error:
        raise SettingError(f"Beam refuses its options: {' '.join(str(error).split())}") from error
    step, spread = type(job).__name__, runner is None and bool(flags)  # Other runners deal out tickets by shuffling.
    _ = pipeline | "Plan" >> beam.Create(tickets, reshuffle=spread) | step >> beam.ParDo(_DoUnit(job, scratch))
    return pipeline


def run(job: Job[Any, Any], scratch: Scratch, tickets: list[Ticket], flags: Sequence[str] = ()) -> None:
    """In this process, unless `flags` choose another runner."""
    with _errors_as_raised():
        build(job, scratch, tickets, flags).run().wait_until_finish()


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
