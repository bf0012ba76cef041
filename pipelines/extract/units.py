"""A unit of extraction, which says for itself where its images are."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from regionfeat.extract.images.archives import archive_of, is_compressed_tar
from regionfeat.extract.images.given_boxes import GivenBoxes
from regionfeat.extract.images.image_file import Content, ImageFile, in_reading_order, read_images
from regionfeat.extract.images.sources import Archive, Partition
from regionfeat.extract.images.tar_files import stream_members
from regionfeat.pipelines.extract.listings import write_listing


class Unit(NamedTuple):
    """One with nothing in it only loads the model, and makes the store if there is none."""

    images: Sequence[ImageFile] = ()  # in reading order
    boxes: Mapping[str, GivenBoxes] = {}  # by id: for each image, or for none
    contents: Mapping[str, bytes] = {}  # by id: the files' bytes, where they are not to be read
    archive: Archive | None = None  # a tar that is not listed yet, in the place of `images`
    part: Partition | None = None  # of that tar's images

    def read(self, is_wanted: Callable[[ImageFile], bool], store: Path | None) -> Iterator[tuple[ImageFile, Content]]:
        if self.archive and store:
            yield from self._stream(self.archive, is_wanted, store)
        images = list(filter(is_wanted, self.images))
        contents = read_images(image for image in images if image.id not in self.contents)
        for image in images:
            yield image, self.contents[image.id] if image.id in self.contents else next(contents)

    def _stream(
        self, archive: Archive, is_wanted: Callable[[ImageFile], bool], store: Path
    ) -> Iterator[tuple[ImageFile, Content]]:
        members, seen = [], set()
        for member, read in stream_members(archive.file.path):
            members.append(member)
            if member.name is None:
                continue
            image = archive.image(member)
            # A later file of one name replaces the earlier, which may just have been stored.
            if (not self.part or self.part.holds(image.id)) and (image.id in seen or is_wanted(image)):
                yield image, next(read_images([image])) if member.problem else read()
            seen.add(image.id)
        write_listing(store, archive.file, members)


def units_of(images: Sequence[ImageFile], size: int, boxes: Mapping[str, GivenBoxes]) -> Iterator[Unit]:
    """Of `size` images each, or more where that would split what is read from its start."""
    ordered, start = in_reading_order(images), 0
    while start < len(ordered):
        end = start + size
        while end < len(ordered) and _are_read_together(ordered[end - 1], ordered[end]):
            end += 1
        piece, start = ordered[start:end], end
        yield Unit(piece, {image.id: boxes[image.id] for image in piece} if boxes else {})


def _are_read_together(one: ImageFile, following: ImageFile) -> bool:
    """In one Parquet row group, or one compressed tar."""
    archive = archive_of(one.path)
    if archive is None or archive != archive_of(following.path):
        return False
    return is_compressed_tar(archive) or (one.row_group is not None and one.row_group == following.row_group)
