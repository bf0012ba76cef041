"""A job, and what it says of each unit of its work. Loads no Beam.

A unit describes its own work, and its results go straight from the worker to the output. Only its outcome travels on
through Beam, where a shuffle would hold features in the driver's memory.
"""

import secrets
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

from regionfeat.data.store.reader import Failure

Model = TypeVar("Model")
Unit = TypeVar("Unit")

_models: dict[tuple[str, str], Any] = {}  # this process's, for the latest pipeline, by its token and the job's
_one_at_a_time = threading.RLock()  # A model takes the whole of a worker's share, however many threads it has.
_savers: list[Callable[[], None]] = []


class Outcome(NamedTuple):
    """What became of one unit."""

    items: int  # images, rows or examples, whether they failed or not
    failed: Sequence[Failure] = ()
    device: str | None = None  # that the model ran on


class Job(ABC, Generic[Model, Unit]):
    """Is sent to every worker, so it holds settings only. The model is built there, once a process."""

    most_units_sent: int | None = None  # to a cluster at once, where units carry their data

    def __init__(self) -> None:
        self.token = secrets.token_hex(8)
        self.pipeline_token = self.token  # Jobs of one pipeline keep their models side by side.

    @abstractmethod
    def load_model(self) -> Model: ...

    @abstractmethod
    def work(self, model: Model, unit: Unit) -> Outcome:
        """Write one unit's files. A runner may repeat a unit, even while it is under way, so that must do no harm."""

    @abstractmethod
    def items_written(self) -> int:
        """For the driver's progress bar: how many images or parts are in the output so far."""

    def do(self, unit: Unit) -> Outcome:
        with self.loaded() as model:
            return self.work(model, unit)

    @contextmanager
    def loaded(self) -> Iterator[Model]:
        with _one_at_a_time:
            key = self.pipeline_token, self.token
            if key not in _models:
                if not any(pipeline == self.pipeline_token for pipeline, _ in _models):
                    release_model()
                _models[key] = self.load_model()
            yield _models[key]


def release_model() -> None:
    """Save any work that is under way in this process, and free its model."""
    for save in list(_savers):
        save()
    while _models:
        _, model = _models.popitem()
        if hasattr(model, "close"):
            model.close()


@contextmanager
def saving_on_release(save: Callable[[], None]) -> Iterator[None]:
    """If the driver stops the job within the block, another thread calls `save`."""
    _savers.append(save)
    try:
        yield
    finally:
        _savers.remove(save)
