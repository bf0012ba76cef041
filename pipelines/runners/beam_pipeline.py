"""Every job is one linear Beam pipeline: Create(units) | DoUnits(job), which gives their outcomes.

It has no shuffle, tags or branches, some of which Beam's Dask runner silently gets wrong.
"""

import logging
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from regionfeat.data.errors import SettingError
from regionfeat.pipelines.runners.job import Job, Outcome, Unit

# On import Beam warns that BigQuery is absent, and in doing so configures the whole program's logging.
_silence = logging.NullHandler()
logging.root.addHandler(_silence)
import apache_beam as beam  # noqa: E402
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions  # noqa: E402

logging.root.removeHandler(_silence)
__all__ = ["beam", "dask_pipeline", "run"]


# The embedded runner takes its units from here as it goes, since `Create` would compress them all with bzip2.
_unit_streams: dict[str, Iterator[Any]] = {}
_outcomes: dict[str, list[Outcome]] = {}


class DoUnits(beam.PTransform):  # type: ignore[type-arg]
    """From a job's units to their outcomes."""

    def __init__(self, job: Job[Any, Any]) -> None:
        super().__init__(type(job).__name__)
        self._job = job

    def expand(self, units: Any) -> Any:
        return units | "Work" >> beam.Map(_do, self._job)


def _new_pipeline(flags: Sequence[str], runner: Any = None) -> Any:
    options = PipelineOptions(list(flags))  # Given no list, it would parse our own command line.
    try:  # The embedded runner is named, because Beam's default downloads a binary.
        return beam.Pipeline(runner or options.view_as(StandardOptions).runner or "FnApiRunner", options=options)
    except (ValueError, ImportError) as error:
        raise SettingError(f"Beam refuses its options: {' '.join(str(error).split())}") from error


def run(job: Job[Any, Unit], units: Iterator[Unit], flags: Sequence[str] = ()) -> list[Outcome]:
    """In this process, unless `flags` choose another runner. Only the outcomes that reach this process are returned."""
    pipeline, key = _new_pipeline(flags), secrets.token_hex(8)
    outcomes: list[Outcome] = []
    _unit_streams[key], _outcomes[key] = units, outcomes
    try:
        if flags:
            planned = pipeline | "Plan" >> beam.Create(list(units))
        else:
            planned = pipeline | "Start" >> beam.Create([key]) | "Plan" >> beam.FlatMap(_planned)
        _ = planned | DoUnits(job) | "Collect" >> beam.Map(_collect, key)
        with _errors_as_raised():
            pipeline.run().wait_until_finish()
    finally:
        del _unit_streams[key], _outcomes[key]
    return outcomes


def dask_pipeline(job: Job[Any, Unit], units: list[Unit], scheduler: str) -> Any:
    from apache_beam.runners.dask.dask_runner import DaskRunner

    # Beam's default partition is 128 units, which would leave most workers idle.
    pipeline = _new_pipeline([f"--dask_client_address={scheduler}", "--dask_partition_size=1"], DaskRunner())
    _ = pipeline | "Plan" >> beam.Create(units, reshuffle=False) | DoUnits(job)
    return pipeline


def _do(unit: Any, job: Any) -> Any:  # Beam checks a step's annotations, and takes no subclass for a generic class.
    return job.do(unit)


def _planned(key: str) -> Any:
    return _unit_streams[key]


def _collect(outcome: Any, key: str) -> None:
    _outcomes.get(key, []).append(outcome)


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
