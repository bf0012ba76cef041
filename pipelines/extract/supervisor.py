"""A worker keeps its detector in a child process, so that an image that crashes it fails alone, on any runner."""

import functools
import itertools
import logging
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.regions import Regions
from regionfeat.data.store.records import EncodedImage, encode_image
from regionfeat.pipelines.runners.worker_process import WorkerDiedError, WorkerProcess

if TYPE_CHECKING:
    from regionfeat.extract.image_extractor import ImageExtractor, Request

MOST_DEATHS = 8  # in a row, with nothing to show for them
KILLS = "it kills the worker that reads it, perhaps by a crash in the decoder or for lack of memory"
_DEATHS_ALONE = 2

_extractor: list["ImageExtractor"] = []  # in the process that has loaded one

_log = logging.getLogger(__name__)


class Loaded(NamedTuple):
    """What a worker's model turned out to be."""

    device: str
    precision: str
    feature_width: int


class Supervisor:
    """Unless it is `isolated`, the detector is in this process, and a crash ends the job."""

    def __init__(self, load: Callable[[], "ImageExtractor"], isolated: bool) -> None:
        self._load, self._process = load, WorkerProcess() if isolated else None
        self._loaded: Loaded | None = None
        self._closed, self._killers, self._has_succeeded = False, 0, False

    def loaded(self) -> Loaded:
        for _ in range(MOST_DEATHS):
            if self._closed:
                raise RegionfeatError("the job was stopped; run the same command again to resume")
            if self._loaded:
                return self._loaded
            load = functools.partial(_load_here, self._load)
            with suppress(WorkerDiedError):
                self._loaded = self._process.call(load) if self._process else load()
        raise RegionfeatError(f"a worker died {MOST_DEATHS} times in a row; is it running out of memory?")

    def outcomes(self, requests: Iterable["Request"]) -> Iterator[EncodedImage | str]:
        """For each request in turn, its records or why it has none."""
        waiting = iter(requests)
        while suspects := (yield from self._until_death(waiting)):
            if not self._closed:
                _log.warning("A worker died; its unfinished work will be done again")
            for request in suspects:
                yield from self._alone(request)

    def close(self) -> None:
        self._closed = True
        if self._process:
            self._process.close()
        _extractor.clear()

    def _until_death(self, requests: Iterator["Request"]) -> Generator[EncodedImage | str, None, list["Request"]]:
        """Returns the requests that the process had in hand, if it died."""
        if (first := next(requests, None)) is None:
            return []
        self.loaded()
        in_hand: deque[Request] = deque()

        def noted() -> Iterator["Request"]:
            for request in itertools.chain([first], requests):
                in_hand.append(request)
                yield request

        try:
            for outcome in self._process.stream(_extract, noted()) if self._process else _extract(noted()):
                in_hand.popleft()
                self._has_succeeded = True
                yield outcome
        except WorkerDiedError:
            self._loaded = None
        except BaseException:
            if self._process:  # which has been ended
                self._loaded = None
            raise
        return list(in_hand)

    def _alone(self, request: "Request") -> Iterator[EncodedImage | str]:
        for _ in range(_DEATHS_ALONE):
            if not (yield from self._until_death(iter([request]))):
                return
        self._killers += 1
        if self._killers >= MOST_DEATHS and not self._has_succeeded:
            raise RegionfeatError(f"each of {self._killers} images has killed its worker; is there memory enough?")
        yield KILLS


def _load_here(load: Callable[[], "ImageExtractor"]) -> Loaded:
    _extractor[:] = [extractor := load()]
    return Loaded(str(extractor.device), extractor.precision, extractor.feature_width)


def _extract(requests: Iterator["Request"]) -> Iterator[EncodedImage | str]:
    for _, outcome in _extractor[0].outcomes(requests):
        yield encode_image(outcome) if isinstance(outcome, Regions) else str(outcome)
