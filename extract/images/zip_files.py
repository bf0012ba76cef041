"""Images in a zip file, such as COCO's."""

import calendar
import zipfile
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial

from regionfeat.data.errors import UnreadableImageError
from regionfeat.extract.images.members import DAMAGE, Member, damaged_archive, image_name, open_archive, read_member
from regionfeat.extract.images.versions import FileVersion, file_version, time_and_tag


def list_members(archive: str) -> Iterator[Member]:
    with open_archive(archive) as file:
        try:
            infos = zipfile.ZipFile(file).infolist()
        except DAMAGE as error:
            yield damaged_archive(error)
            return
    for info in infos:
        if not info.is_dir():
            year, month, *rest = info.date_time
            seconds = calendar.timegm((year, min(max(month, 1), 12), *rest))
            yield Member(image_name(info.filename), info.file_size, time_and_tag(seconds, info.CRC), info.header_offset)


def read_members(archive: str, offsets: Sequence[int], sizes: Sequence[int]) -> Iterator[bytes | UnreadableImageError]:
    opened, infos = _opened(archive, file_version(archive))
    for offset, size in zip(offsets, sizes, strict=True):
        if offset in infos:
            yield read_member(partial(opened.read, infos[offset]), size)
        else:
            yield UnreadableImageError("its archive has changed since it was listed")


@lru_cache(1)
def _opened(archive: str, version: FileVersion) -> tuple[zipfile.ZipFile, dict[int, zipfile.ZipInfo]]:
    """Kept from one unit of work to the next, since COCO's table of contents takes half a second to read."""
    opened = zipfile.ZipFile(open_archive(archive))
    return opened, {info.header_offset: info for info in opened.infolist()}
