"""Errors that a user can act on. Each message names the cause and, where there is one, the cure."""


class RegionfeatError(Exception):
    """The base of every error that the command line shows as one line."""


class SettingError(RegionfeatError, ValueError):
    """A setting or argument is not valid."""


class DamagedError(RegionfeatError):
    """A file of a store, dataset or run is not what was written."""


class UnreadableImageError(RegionfeatError):
    """One image cannot be turned into regions. Other images are unaffected."""


class WeightsUnavailableError(RegionfeatError):
    """Weights or label names are neither on disk nor downloadable."""
