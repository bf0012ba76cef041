"""Errors that a user can act on. Each message names the cause and, where there is one, the cure."""

from importlib.util import find_spec
from pathlib import Path


class RegionfeatError(Exception):
    """The base of every error that the command line shows as one line."""


class SettingError(RegionfeatError, ValueError):
    """A setting or argument is not valid."""


class DamagedError(RegionfeatError):
    """A file of a store, dataset or run is not what was written."""

    def __init__(self, file: str | Path, problem: str, cure: str = "restore it from a copy") -> None:
        super().__init__(file, problem, cure)
        self.file, self.problem, self.cure = Path(file) if isinstance(file, str) else file, problem, cure

    def __str__(self) -> str:
        return f"{self.file} {self.problem}; {self.cure}"


class StorageError(RegionfeatError):
    """A bucket cannot be reached, or refuses. It says nothing of whether the files there are sound."""


class BusyError(RegionfeatError):
    """Another job holds a folder."""

    def __str__(self) -> str:
        return f"another job is writing to {self.args[0]}; wait for it, or stop it"


class UnreadableImageError(RegionfeatError):
    """One image cannot be turned into regions. Other images are unaffected."""


class WeightsUnavailableError(RegionfeatError):
    """Weights or label names are neither on disk nor downloadable."""


def require_extra(extra: str, module: str, needed_for: str) -> None:
    """Refuse at once what needs a library that is not installed."""
    if find_spec(module) is None:
        raise RegionfeatError(f"{needed_for} needs {module}; in the project's folder, run `pip install '.[{extra}]'`")


class SharedIdError(RegionfeatError):
    """Two different pictures would have one id."""


class NoImagesError(RegionfeatError):
    """The inputs hold nothing to extract."""
