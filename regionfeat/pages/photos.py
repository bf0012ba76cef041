"""Finds a stored image's photo, and makes it small enough to embed."""

import base64
import io
import logging
import math
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pyarrow.compute as pc
from PIL import Image

from regionfeat.data.annotations.image_ids import ImageFinder
from regionfeat.data.errors import RegionfeatError, UnreadableImageError
from regionfeat.data.io.locations import is_url
from regionfeat.data.manifests.schemas import Naming
from regionfeat.data.regions import Regions
from regionfeat.data.store.numbering import numbered_ids
from regionfeat.data.store.reader import Store
from regionfeat.extract.images.archives import archive_of, list_members
from regionfeat.extract.images.decoding import Decodable, decode_image
from regionfeat.extract.images.image_file import ImageFile, read_images
from regionfeat.extract.images.sources import Archive, describe_file, find_images
from regionfeat.pipelines.extract.listings import read_listing

_LONGEST_SIDE = 800
_COMPRESSED = (".jpg", ".jpeg", ".png", ".webp", ".avif")
_BUCKETS = ("s3://", "gs://", "gcs://", "az://", "abfs://")  # A store from a stranger must not send us to their server.
_SHAPE_TOLERANCE = 0.02  # a resized copy will do

_log = logging.getLogger(__name__)


class Photo(NamedTuple):
    """`width` and `height` are those that the boxes refer to. With no `uri`, `note` says why."""

    width: int
    height: int
    uri: str | None
    note: str | None = None


def read_photo(source: str | Decodable) -> Photo:
    """Upright, shrunk, and without its metadata."""
    image = Image.fromarray(decode_image(source))
    width, height = image.size
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return Photo(width, height, data_uri(image, "jpeg"))


def data_uri(image: Image.Image, format: str) -> str:
    encoded = io.BytesIO()
    image.save(encoded, format, quality=80)
    return f"data:image/{format};base64,{base64.b64encode(encoded.getvalue()).decode()}"


class PhotoFinder:
    """A store's photos: where they were extracted from if they are unchanged, and otherwise in `folder`."""

    def __init__(self, store: Store, folder: Path | None) -> None:
        self.store, self._folder = store, folder
        self._has_warned = False
        self._archives: dict[str, dict[str, ImageFile]] = {}

    def photo(self, regions: Regions) -> Photo:
        file = self._source(regions.id) or self._in_folder(regions.id)
        if file is None:
            cure = "not in the --photos folder, or not alone by its name" if self._folder else "see --photos"
            return self._blank(regions, f"The photo was not found ({cure})")
        try:
            if isinstance(content := next(read_images([file])), UnreadableImageError):
                raise content
            photo = read_photo(content)
        except UnreadableImageError:
            return self._blank(regions, "The photo cannot be read")
        if not math.isclose(photo.width * regions.height, photo.height * regions.width, rel_tol=_SHAPE_TOLERANCE):
            return self._blank(regions, f"The photo of this name has another shape, {photo.width} by {photo.height}")
        return photo._replace(width=regions.width, height=regions.height)

    def _blank(self, regions: Regions, reason: str) -> Photo:
        note = f"{reason}, so the boxes are drawn on a blank."
        if not self._has_warned:
            _log.warning("%s: %s", regions.id, note)
            self._has_warned = True
        return Photo(regions.width, regions.height, None, note)

    def _source(self, image_id: str) -> ImageFile | None:
        if self.store.manifest.weights is None:  # imported, so the source is a file of features
            return None
        entry = self.store.entry(image_id)
        if is_url(entry.source) and not entry.source.startswith(_BUCKETS):
            return None
        archive = archive_of(entry.source)
        try:
            file = self._members(archive).get(entry.source) if archive else describe_file(image_id, entry.source)
        except (OSError, RegionfeatError):  # The store may have come from someone with another bucket.
            return None
        if file is None:
            return None
        # Copying changes a file's time, and a compressed file's size says enough.
        time_fits = file.mtime_ns == entry.source_mtime_ns or file.path.lower().endswith(_COMPRESSED)
        return file if file.size == entry.source_bytes and time_fits else None

    def _members(self, path: str) -> dict[str, ImageFile]:
        """By their paths. Only the latest archive's are kept."""
        if path not in self._archives:
            archive = Archive(describe_file("", path))
            members = read_listing(self.store.path, archive.file) or list_members(path)
            self._archives = {path: {image.path: image for image in map(archive.image, members)}}
        return self._archives[path]

    @cached_property
    def _listing(self) -> tuple[dict[str, ImageFile], ImageFinder]:
        assert self._folder is not None
        paths = {image.id: image for image in find_images([self._folder]).images}
        if not paths:
            raise RegionfeatError(f"{self._folder} holds no images; --photos takes the folder that does")
        return paths, ImageFinder(paths)

    @cached_property
    def _numbered(self) -> dict[str, Naming | None]:
        return numbered_ids(self.store)

    def _in_folder(self, image_id: str) -> ImageFile | None:
        """The folder may have been renamed, so the id's own folders are dropped for as long as it stays unique."""
        if self._folder is None:
            return None
        paths, finder = self._listing
        parts = image_id.split("/")
        for start in range(len(parts)):
            ending = "/".join(parts[start:])
            if start and pc.sum(pc.ends_with(self.store.index["id"], f"/{ending}")).as_py() > 1:
                break
            try:
                if found := finder.find(ending, self._numbered.get(image_id) or "any"):
                    return paths[found]
            except RegionfeatError:  # several files
                break
        return None
