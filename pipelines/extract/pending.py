"""Which of the given images a store still lacks."""

import filecmp
import functools
import logging
import os

import pyarrow as pa
import pyarrow.compute as pc

from regionfeat.data.errors import SharedIdError
from regionfeat.data.store.reader import Store
from regionfeat.data.store.verify import lost_images
from regionfeat.extract.images.archives import archive_of
from regionfeat.extract.images.image_file import ImageFile, is_local_file, printable
from regionfeat.extract.images.sources import describe_file
from regionfeat.extract.images.versions import file_version, tag_of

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
    elsewhere = [(image, old) for image, old in differing if _is_elsewhere(image, old)]
    sizes_vary = len({old.size for _, old in elsewhere}) > 1
    moved = 2 * sum(_are_alike(image, old, sizes_vary) for image, old in elsewhere) > len(elsewhere)
    changed = [image for image, old in differing if _has_changed(image, old, moved)]
    if changed:
        _log.warning("%s stored images, such as %s, have changed and will be replaced", len(changed), changed[0].id)
    return sorted(changed + new)


class Holdings:
    """As `still_to_do`, for a worker that meets its images one at a time."""

    def __init__(self, store: Store) -> None:
        self.store, self._lost, self._has_warned = store, lost_images(store), False
        self._sizes_vary = functools.cache(self._sizes_vary_in)

    def lacks(self, image: ImageFile) -> bool:
        if image.id not in self.store or image.id in self._lost:
            return True
        stored = ImageFile(*self.store.entry(image.id)[:4])
        beside = archive_of(stored.path) or os.path.dirname(stored.path) + "/"
        moved = _is_elsewhere(image, stored) and _are_alike(image, stored, self._sizes_vary(beside))
        changed = _has_changed(image, stored, moved)
        if changed and not self._has_warned:
            _log.warning("Stored images, such as %s, have changed and will be replaced", image.id)
            self._has_warned = True
        return changed

    def _sizes_vary_in(self, place: str) -> bool:
        index = self.store.index
        return len(index["source_bytes"].filter(pc.starts_with(index["source"], place)).unique()) > 1


def _is_elsewhere(image: ImageFile, stored: ImageFile) -> bool:
    """A row that has moved within its table has not."""
    return _file_of(image) != _file_of(stored)


def _file_of(image: ImageFile) -> str:
    return printable(archive_of(image.path) or image.path)


def _are_alike(image: ImageFile, stored: ImageFile, sizes_vary: bool) -> bool:
    """Whether a file found elsewhere looks like the stored one. One size for all, as in BMP, proves nothing."""
    if image.size != stored.size:
        return False
    if sizes_vary:
        return True
    if tag_of(stored.mtime_ns):
        return tag_of(image.mtime_ns) == tag_of(stored.mtime_ns)
    # Many files share a whole second, so the stored one must also be gone.
    return image.mtime_ns == stored.mtime_ns and file_version(_file_of(stored)).size < 0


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
            raise SharedIdError(
                f"two images would have the id {image.id}: {stored.path}, which is stored, and {image.path}. "
                "Extract the new folder or archive by itself, with a --root further up, so that its ids differ"
            )
    return (current.size, current.mtime_ns) != (stored.size, stored.mtime_ns)
