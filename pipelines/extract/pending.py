"""Which of the given images a store still lacks."""

import filecmp
import logging
import os

import pyarrow as pa
import pyarrow.compute as pc

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.store.reader import Store
from regionfeat.data.store.verify import lost_images
from regionfeat.extract.images.archives import archive_of
from regionfeat.extract.images.image_file import ImageFile, is_local_file, printable
from regionfeat.extract.images.sources import describe_file

_AT_ONCE = 100_000

_log = logging.getLogger(__name__)


def still_to_do(images: list[ImageFile], store: Store) -> list[ImageFile]:
    """Those that are new, changed, failed or damaged."""
    lost, new, differing = lost_images(store), [], []
    sources = store.index.select(["id", "source", "source_bytes", "source_mtime_ns"])
    rows = pc.index_in(pa.array([image.id for image in images], pa.string()), sources["id"].combine_chunks())
    for start in range(0, len(images), _AT_ONCE):
        stored = zip(*sources.take(rows[start : start + _AT_ONCE]).to_pydict().values(), strict=True)
        for image, old in zip(images[start : start + _AT_ONCE], stored, strict=True):
            if old[0] is None or image.id in lost:
                new.append(image)
            elif image[:4] != old:
                differing.append((image, ImageFile(*old)))
    moved = _looks_moved([(image, old) for image, old in differing if _is_elsewhere(image, old)])
    changed = [image for image, old in differing if _has_changed(image, old, moved)]
    if changed:
        _log.warning("%s stored images, such as %s, have changed and will be replaced", len(changed), changed[0].id)
    return sorted(changed + new)


class Holdings:
    """As `still_to_do`, for a worker that meets its images one at a time."""

    def __init__(self, store: Store) -> None:
        self.store, self._lost = store, lost_images(store)

    def lacks(self, image: ImageFile) -> bool:
        if image.id not in self.store or image.id in self._lost:
            return True
        stored = ImageFile(*self.store.entry(image.id)[:4])
        one_name = os.path.basename(_file_of(image)) == os.path.basename(_file_of(stored))
        moved = image.size == stored.size and (one_name or image.mtime_ns == stored.mtime_ns)
        return _has_changed(image, stored, moved)


def _is_elsewhere(image: ImageFile, stored: ImageFile) -> bool:
    """A row that has moved within its table has not."""
    return _file_of(image) != _file_of(stored)


def _file_of(image: ImageFile) -> str:
    return printable(archive_of(image.path) or image.path)


def _looks_moved(pairs: list[tuple[ImageFile, ImageFile]]) -> bool:
    """Whether most files now found elsewhere are those stored. One size for all, as in BMP, proves nothing."""
    sizes_vary = len({old.size for _, old in pairs}) > 1
    alike = sum(image.size == old.size and (sizes_vary or image.mtime_ns == old.mtime_ns) for image, old in pairs)
    return 2 * alike > len(pairs)


def _has_changed(image: ImageFile, stored: ImageFile, folder_moved: bool) -> bool:
    """Refuses another picture from another place under the stored one's id."""
    if image.size < 0:  # Losing sight of a file is no reason to lose its features.
        return False
    current = image
    if _is_elsewhere(image, stored):
        if is_local_file(image.path) and os.path.isfile(stored.path):
            # Then this must be a copy or a link, which is as current as the original.
            same_picture, current = filecmp.cmp(image.path, stored.path), describe_file(stored.id, stored.path)
        else:
            same_picture = folder_moved
        if not same_picture:
            raise RegionfeatError(
                f"two images would have the id {image.id}: {stored.path}, which is stored, and {image.path}. "
                "Extract the new folder by itself, with a --root further up, so that its ids differ"
            )
    return (current.size, current.mtime_ns) != (stored.size, stored.mtime_ns)
