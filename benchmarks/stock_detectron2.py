"""`extract --engine detectron2` as a baseline: with the settings that the product makes only for its tuned engine."""

from pathlib import Path
from typing import Any

from benchmarks.fairness import ALLOCATOR, import_quickly
from benchmarks.measuring import Measurement, time_command
from regionfeat.cli import run
from regionfeat.pipelines.extract import plan as extraction
from regionfeat.pipelines.extract.job import ExtractJob

_PROGRAM = f"import sys; sys.path.append({str(Path(__file__).parent.parent)!r}); from {__name__} import main; main()"


class StockJob(ExtractJob):
    def load_extractor(self, *arguments: Any) -> Any:
        import_quickly("regionfeat.extract.image_extractor", "regionfeat.extract.detectors.detectron2_engine")
        return super().load_extractor(*arguments)


def main() -> None:
    extraction.ExtractJob = StockJob
    run()


def time_stock_command(*arguments: object) -> Measurement:
    return time_command(*arguments, "--engine", "detectron2", program=("-c", _PROGRAM), environment=ALLOCATOR)
