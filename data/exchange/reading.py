"""What every import format gives: rows that each hold an image, or the reason why not."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from regionfeat.data.exchange.sizes import extent
from regionfeat.data.regions import OPTIONAL_COLUMNS, Regions

WIDTHS = ("width", "image_w", "image_width", "img_w")
HEIGHTS = ("height", "image_h", "image_height", "img_h")
_LARGEST_SIDE = 1 << 31


class Row(NamedTuple):
    place: str  # within its file, such as "line 7"
    id: str | None
    outcome: Regions | str
    classes: Sequence[str] | None = None  # where the file names its objects and gives no ids


def attempt(place: str, image_id: str | None, fields: Callable[[], Mapping[str, Any]]) -> Row:
    """Read one image. `fields` gives values by the names that `Regions` has; a size may be None."""
    try:
        values = fields()
        return Row(place, image_id, _checked(image_id, values), values.get("classes"))
    except KeyError as error:
        return Row(place, image_id, f"it has no {error.args[0]}")
    except Exception as error:  # Zip, pickle, base64 and HDF5 each report damage in their own way.
        return Row(place, image_id, str(error) or type(error).__name__)


def first_of(record: Mapping[str, Any], *names: str) -> Any:
    """The value under whichever of the names the record uses, or None."""
    return next((record[name] for name in names if record.get(name) is not None), None)


def _checked(image_id: str | None, values: Mapping[str, Any]) -> Regions:
    if not image_id:
        raise ValueError("it has no image id")
    features, boxes = np.asarray(values["features"]), np.asarray(values["boxes"], np.float32)
    if features.dtype.kind != "f" or features.itemsize > 8 or not features.size:
        raise ValueError(f"its features are {features.dtype} of shape {features.shape}")
    columns: dict[str, Any] = {
        name: np.asarray(values[name], dtype)
        for name, dtype in OPTIONAL_COLUMNS.items()
        if values.get(name) is not None
    }
    if "object_scores" in columns:
        columns.setdefault("scores", columns["object_scores"])
    for name, array in {"features": features, "boxes": boxes, **columns}.items():
        if not np.isfinite(array).all() or (name.endswith("_ids") and (array < 0).any()):
            raise ValueError(f"its {name} hold {'a negative number' if name.endswith('_ids') else 'NaN or infinity'}")
    if boxes.shape[1:] != (4,) or not len(boxes):
        raise ValueError(f"its boxes have the shape {boxes.shape}, not (N, 4)")
    columns["size_is_guessed"] = guessed = values["width"] is None or values["height"] is None
    width, height = extent(boxes) if guessed else (int(values["width"]), int(values["height"]))
    if not (0 < width < _LARGEST_SIDE and 0 < height < _LARGEST_SIDE):
        raise ValueError(f"its size is {width} by {height}")
    return Regions(image_id, width, height, features, boxes, scene_graph=values.get("scene_graph"), **columns)
