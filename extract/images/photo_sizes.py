"""The sizes of the photos that imported features came from."""

from pathlib import Path

from regionfeat.data.annotations.image_ids import ImageFinder, published_number
from regionfeat.data.errors import RegionfeatError, UnreadableImageError
from regionfeat.extract.images.decoding import decode_image
from regionfeat.extract.images.sources import find_local_images


class PhotoSizes:
    def __init__(self, folder: Path) -> None:
        self._paths = {image.id: image.path for image in find_local_images([folder])}
        if not self._paths:
            raise RegionfeatError(f"--photos {folder} holds no images")
        self._finder = ImageFinder(self._paths, cure="Give --photos a folder that holds only one of them")

    def size(self, image_id: str) -> tuple[int, int] | None:
        """Width and height, upright. None if the photo is not there or cannot be read."""
        photo = self._finder.find(image_id, "any")
        if photo is None and (number := published_number(image_id)):  # UNITER spells COCO's names in lower case.
            photo = self._finder.find(str(number[1]), number[0])
        if photo is None:
            return None
        try:
            height, width, _ = decode_image(self._paths[photo]).shape
        except UnreadableImageError:
            return None
        return width, height
