"""`extract` with its worker altered, as no option alters it."""

from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.fairness import ALLOCATOR, import_quickly
from benchmarks.measuring import Measurement, time_command
from regionfeat.cli import run
from regionfeat.pipelines.extract import plan as extraction
from regionfeat.pipelines.extract.job import ExtractJob

_ROOT = str(Path(__file__).parent.parent)


class StockJob(ExtractJob):
    """The detectron2 engine, with the settings that the product makes only for its tuned one."""

    def load_extractor(self, *arguments: Any) -> Any:
        import_quickly("regionfeat.extract.image_extractor", "regionfeat.extract.detectors.detectron2_engine")
        return super().load_extractor(*arguments)


class FailingJob(ExtractJob):
    """Every image fails its rounding check, at the last moment."""

    def load_extractor(self, *arguments: Any) -> Any:
        extractor = super().load_extractor(*arguments)
        import_module("regionfeat.extract.tuned.engine")._LARGEST_CHECKED_ERROR = -1
        return extractor


def run_with(job: str) -> None:
    extraction.ExtractJob = globals()[job]
    run()


def _program(job: type) -> tuple[str, str]:
    return "-c", f"import sys; sys.path.append({_ROOT!r}); from {__name__} import run_with; run_with({job.__name__!r})"


def time_stock_command(*arguments: object) -> Measurement:
    return time_command(*arguments, "--engine", "detectron2", program=_program(StockJob), environment=ALLOCATOR)


def time_failing_command(*arguments: object) -> Measurement:
    return time_command(*arguments, program=_program(FailingJob))
