"""`caption`: a run's captions for new photos, each of which may fail alone."""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from regionfeat.data.errors import RegionfeatError, UnreadableImageError
from regionfeat.extract.images.decoding import Decodable
from regionfeat.extract.images.in_memory import ImageLike, is_one_image, own_copy
from regionfeat.extract.images.sources import find_local_images
from regionfeat.prediction.replies import CaptionedPhoto


def caption_images(
    run: str | os.PathLike[str], images: ImageLike | Iterable[ImageLike], **options: Any
) -> Iterator[CaptionedPhoto]:
    """Caption images in turn. One that cannot be read does not stop the others.

    Args:
        run: a trained captioner.
        images: image files, folders, text files of paths, or images in memory as `ask_question` takes them.
        options: `head`, `weights`, `device` and `beam`, as for `load_run`.
    """
    given: Any = [images] if is_one_image(images) else images
    photos = itertools.chain.from_iterable(map(_photos_in, given))
    if isinstance(given, list | tuple) and all(isinstance(one, str | os.PathLike) for one in given):
        photos = itertools.chain(found := list(photos))  # A mistaken path is then refused before any work.
        if not found:
            raise RegionfeatError(f"no images in {', '.join(map(str, given))}")

    from regionfeat.prediction.predictor import load_run  # Here, so that a mistaken call is refused before torch loads.

    predictor = load_run(run, task="captioning", **options)

    def captioned(photo: Decodable, outcome: Any) -> CaptionedPhoto:
        if isinstance(outcome, UnreadableImageError):
            return CaptionedPhoto(photo, None, problem=str(outcome))
        return predictor.caption_extracted(photo, outcome)

    kept, extracted = itertools.tee(photos)
    return map(captioned, kept, predictor.outcomes(extracted))


def _photos_in(given: Any) -> list[Decodable]:
    if isinstance(given, str | os.PathLike):
        return [Path(image.path) for image in find_local_images([given])]
    try:
        return [own_copy(given)]
    except UnreadableImageError:
        return [given]  # which fails again in its turn
