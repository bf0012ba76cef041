"""Beam's Dask runner, on the user's cluster or on one started here."""

import asyncio
import importlib
import itertools
import logging
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any

import dask
import distributed
from distributed.comm.core import CommClosedError
from distributed.security import Security

from regionfeat.data.errors import RegionfeatError
from regionfeat.extract.hardware import requested_threads, share_of_cores
from regionfeat.pipelines.runners.job import Job, Outcome, Unit, release_model
from regionfeat.pipelines.runners.runner import Runner, RunnerOptions
from regionfeat.pipelines.runners.worker_process import WorkerDiedError, WorkerProcess

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 15
_START_SECONDS = 300
_MOST_RESTARTS = 1000
_PLAIN_AND_PATIENT = {
    "distributed.scheduler.allowed-failures": 7,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
}

_log = logging.getLogger(__name__)


class _DaskRunner(Runner):
    def __init__(self, client: Any) -> None:
        super().__init__()
        self._client = client
        self.hosts = [worker["host"] for worker in client.scheduler_info(n_workers=-1)["workers"].values()]

    def run(self, job: Job[Any, Unit], units: Iterable[Unit]) -> list[Outcome]:
        outcomes, waiting = [], iter(units)
        while some := list(itertools.islice(waiting, job.most_units_sent)):
            outcomes += self._run_together(job, some)
        return outcomes

    def _run_together(self, job: Job[Any, Unit], units: list[Unit]) -> list[Outcome]:
        from regionfeat.pipelines.runners.beam_pipeline import dask_pipeline

        pipeline = dask_pipeline(job, units, self._client.scheduler.address)
        for _ in range(_MOST_RESTARTS):  # Dask gives up on a unit that has seen a few deaths, whatever their cause.
            before = job.items_written()
            with suppress(distributed.KilledWorker):
                return self._outcomes(pipeline.run())
            if job.items_written() == before:
                break
        raise RegionfeatError("workers keep dying; are they running out of memory? Run the same command to resume")

    def _outcomes(self, result: Any) -> list[Outcome]:
        with closing(result.client):
            deserted = False
            while not all(future.done() for future in result.futures):
                with suppress(TimeoutError):
                    distributed.wait(result.futures, timeout=_CONNECT_SECONDS)
                was_deserted, deserted = deserted, not self._client.nthreads()
                if deserted and not was_deserted:
                    _log.warning("No worker is left; waiting for one to join")
            return [Outcome(*outcome) for future in result.futures for outcome in future.result()]


@contextmanager
def connect(runner_options: RunnerOptions) -> Iterator[Runner]:
    with ExitStack() as stack:
        stack.enter_context(_quiet())
        address = runner_options.scheduler or stack.enter_context(_local_cluster(runner_options.workers or 1))
        try:
            client = stack.enter_context(distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError) as error:
            raise RegionfeatError(f"no Dask scheduler answers at {address} ({error})") from error
        if runner_options.scheduler and not client.nthreads():
            _log.info("Waiting for a worker to join %s", address)
        try:
            client.wait_for_workers(
                runner_options.workers or 1, timeout=None if runner_options.scheduler else _START_SECONDS
            )
        except TimeoutError as error:
            raise RegionfeatError("the workers did not start; is there memory enough for so many?") from error
        try:
            yield _DaskRunner(client)
        except (Exception, asyncio.CancelledError) as error:
            if client.status != "running" or isinstance(error, CommClosedError | distributed.CancelledError):
                raise RegionfeatError(f"the Dask scheduler at {address} was lost; run again to resume") from error
            raise
        finally:
            if client.status == "running":
                with suppress(OSError):
                    client.run(release_model, on_error="ignore")


@contextmanager
def _local_cluster(workers: int) -> Iterator[str]:
    """Yields its address. Whoever can reach a cluster can run code on it, so it takes a key even on loopback."""
    closed, threads = threading.Event(), str(requested_threads() or share_of_cores(workers))

    def keep_alive(process: WorkerProcess, work: Callable[[], None]) -> None:
        while not closed.is_set():
            with suppress(WorkerDiedError):
                process.call(work)
            if not closed.wait(0.5):
                _log.warning("A worker died; its unfinished work will be done again")

    with ExitStack() as stack:
        spill = stack.enter_context(tempfile.TemporaryDirectory(prefix="regionfeat-", ignore_cleanup_errors=True))
        config = {**_PLAIN_AND_PATIENT, **_one_time_keys(), "temporary-directory": spill}
        stack.enter_context(dask.config.set(config))
        options = {"host": _LOOPBACK, "protocol": "tls", "security": Security(), "silence_logs": False}
        pages = {"dashboard_address": f"{_LOOPBACK}:0", "scheduler_kwargs": {"dashboard": False}}
        cluster = stack.enter_context(distributed.LocalCluster(n_workers=0, scheduler_port=0, **options, **pages))
        for _ in range(workers):
            process = WorkerProcess({"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads})
            stack.callback(process.close)
            work = partial(_work, cluster.scheduler_address, config)
            threading.Thread(target=keep_alive, args=[process, work], daemon=True).start()
        stack.callback(closed.set)
        yield cluster.scheduler_address


def _one_time_keys() -> dict[str, Any]:
    keys = Security.temporary()
    config = {"distributed.comm.require-encryption": True, "distributed.comm.tls.ca-file": keys.tls_ca_file}
    for role in ("client", "scheduler", "worker"):
        config |= {
            f"distributed.comm.tls.{role}.{part}": getattr(keys, f"tls_{role}_{part}") for part in ("key", "cert")
        }
    return config


def _work(scheduler: str, config: dict[str, Any]) -> None:
    importlib.import_module("regionfeat.pipelines.runners.beam_pipeline")  # which quietens Beam's own import

    async def serve() -> None:
        # With a memory limit, Dask would pause a worker whose memory is all model.
        options: dict[str, Any] = {
            "nthreads": 1,
            "memory_limit": 0,
            "dashboard": False,
            "dashboard_address": f"{_LOOPBACK}:0",
        }
        async with distributed.Worker(scheduler, host=_LOOPBACK, **options) as worker:
            await worker.finished()

    with dask.config.set(config), _quiet():
        asyncio.run(serve())
    os._exit(0)  # Its task may still be running.


@contextmanager
def _quiet() -> Iterator[None]:
    """Dask logs every death and error at length; the driver reports them in a line."""
    logs = [logging.getLogger(name) for name in ("distributed", "distributed.client", "tornado")]
    levels = [log.level for log in logs]
    for log in logs:
        log.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for log, level in zip(logs, levels, strict=True):
            log.setLevel(level)
