"""YOLO and Pascal VOC keep a file for each image: finding those files, and the image that each belongs to."""

import os
from collections import defaultdict
from functools import cache
from pathlib import Path

from regionfeat.data.annotations.image_ids import IMAGE_SUFFIXES, image_stem

_LABEL_FOLDERS = ("labels", "annotations")
_IMAGE_FOLDERS = ("images", "Images", "JPEGImages")


def files_below(folder: Path, suffix: str) -> list[Path]:
    """Hidden files and folders are passed over."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if name.lower().endswith(suffix) and not name.startswith(".")]
    return sorted(filter(Path.is_file, found))


class NearbyImages:
    """Those beside their label files, or in `images/train` for `labels/train`."""

    def __init__(self) -> None:
        self._by_stem = cache(_images_by_stem)

    def of(self, label_file: Path) -> str | None:
        """An absolute path, since `train` and `val` often hold different photos of one name."""
        paths = self._by_stem(label_file.parent).get(label_file.stem, [])
        return paths[0] if len(paths) == 1 else None


def _images_by_stem(label_folder: Path) -> dict[str, list[str]]:
    parts = Path(os.path.abspath(label_folder)).parts
    folders = [Path(*parts)]
    if places := [place for place, part in enumerate(parts) if part.lower() in _LABEL_FOLDERS]:
        folders += [Path(*parts[: places[-1]], name, *parts[places[-1] + 1 :]) for name in _IMAGE_FOLDERS]
    found: dict[str, list[str]] = {}
    for folder in filter(Path.is_dir, folders):
        here = defaultdict(list)
        for name in os.listdir(folder):
            if name.lower().endswith(IMAGE_SUFFIXES):
                here[image_stem(name)].append(os.path.join(folder, name))
        found = here | found
    return dict(found)
