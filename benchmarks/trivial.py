"""A detector that costs nothing, for measuring and testing the pipeline around it."""

import dataclasses
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import synthetic
from regionfeat.cli import main
from regionfeat.graphs.scene import geometric_scene_graph
from regionfeat.pipelines.extract import plan as extraction
from regionfeat.pipelines.extract.job import ExtractJob

WIDTH = "TRIVIAL_FEATURE_WIDTH"


class TrivialExtractor:
    """Gives 36 regions that depend on the file's name alone, or its bytes, and makes a real scene graph of them."""

    device, precision = "nothing", "fp32"

    def __init__(self, width: int) -> None:
        self.feature_width = width
        self._graphs = width > 1  # A store that only has to be long is quicker made with graphs that are ready.
        self._patterns = [synthetic.regions(np.random.default_rng(seed), width) for seed in range(8)]

    def outcomes(self, paths: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
        for path in paths:
            number = zlib.crc32(path if isinstance(path, bytes) else path.rpartition("/")[2].encode())
            regions = dataclasses.replace(self._patterns[number % 8], width=480 + number % 100_000)
            if self._graphs:
                regions = dataclasses.replace(regions, scene_graph=geometric_scene_graph(regions, 0.2))
            yield path, regions


class TrivialJob(ExtractJob):
    def load_extractor(self, recipe: object, precision: str | None) -> Any:
        return TrivialExtractor(width=int(os.environ.get(WIDTH, "2048")))


def write_weights(folder: Path) -> Path:
    """Files that pass for weights as long as they are not loaded."""
    folder.mkdir()
    (folder / "pytorch_model.bin").touch()
    for name, labels in zip(("objects", "attributes"), synthetic.LABELS, strict=True):
        (folder / f"{name}_vocab.txt").write_text("\n".join(labels))
    return folder


def run_command(job: type[ExtractJob] = TrivialJob) -> None:
    """The `regionfeat` program, with `job` in the place of the real one."""
    extraction.ExtractJob = job
    main()
