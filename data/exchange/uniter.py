"""UNITER's npz files, from which its own script makes its LMDB."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from regionfeat.data.exchange.naming import stems
from regionfeat.data.exchange.npy import write_npz
from regionfeat.data.exchange.probabilities import best_objects
from regionfeat.data.exchange.sizes import corners_and_sides
from regionfeat.data.exchange.writing import ExportPart, Writer, optional_arrays
from regionfeat.data.io.files import NewFiles
from regionfeat.data.regions import OPTIONAL_COLUMNS, Regions


class UniterWriter(Writer):
    layouts = ("uniter",)
    patterns = ()
    probabilities = "needed"

    def names(self, image_ids: Sequence[str]) -> list[str]:
        return stems(image_ids)

    def write(self, part: ExportPart, records: Iterable[Regions], files: NewFiles) -> None:
        assert part.classifier
        for name, regions in zip(part.names, records, strict=True):
            confidence, classify = regions.scores, part.classifier.probabilities
            if confidence is None:
                confidence = classify(regions.features)[:, 1:].max(axis=1)
            halves = {"norm_bb": corners_and_sides(regions), "conf": confidence}
            arrays = {key: array.astype(np.float16) for key, array in halves.items()}
            arrays["soft_labels"] = classify(regions.features, "float16")
            arrays |= {"features": regions.features, "boxes": regions.boxes, **optional_arrays(regions)}
            rows = np.argsort(-confidence, kind="stable")  # UNITER keeps the first so many.
            contents: dict[str, Any] = {key: array[rows] for key, array in arrays.items()}
            # Its script takes a file with a scalar in it for a damaged one, so the size is an array.
            contents |= {"store_rows": rows, "image_size": [regions.width, regions.height]}
            write_npz(files.create(f"{name}.npz"), contents)


def fields(record: dict[str, Any]) -> dict[str, Any]:
    if "store_rows" in record:  # our own
        rows, (width, height) = np.argsort(record["store_rows"]), record["image_size"]
        arrays = {name: record[name][rows] for name in ("features", "boxes", *OPTIONAL_COLUMNS) if name in record}
        return {**arrays, "width": width, "height": height}
    scores = np.ravel(record["conf"]) if "conf" in record else None  # Some writers make it a column.
    return {"boxes": record["norm_bb"][:, :4], "scores": scores, **best_objects(record.get("soft_labels"))}
