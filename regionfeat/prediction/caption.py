"""`caption`: a run's captions for new photos, by the same steps as `extract` and `evaluate`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from regionfeat.data.errors import RegionfeatError, UnreadableImageError
from regionfeat.data.io.locations import Paths, as_paths
from regionfeat.data.regions import Regions
from regionfeat.extract.images.decoding import decode_image
from regionfeat.extract.images.sources import find_local_images
from regionfeat.prediction.new_photos import extractor_of
from regionfeat.train.captioning.caption import Caption
from regionfeat.train.inputs.image_source import OnePhoto


class CaptionedPhoto(NamedTuple):
    """It has a `caption`, or else a `problem`. A blind run extracts no `regions`."""

    image: Path
    caption: Caption | None
    regions: Regions | None = None
    problem: str | None = None


def caption_images(
    run: str | os.PathLike[str],
    images: Paths,
    *,
    beam: int | None = None,
    weights: str | os.PathLike[str] | None = None,
    device: str | None = None,
) -> Iterator[CaptionedPhoto]:
    """Caption image files in turn. One that cannot be read does not stop the others.

    Args:
        run: a trained captioner.
        images: image files, folders, or text files of paths.
        beam: the search's width. By default, the run's.
        weights: the run's detector, if it is no longer where it was.
        device: "cpu", "cuda" or "cuda:N". By default, a GPU if there is one.
    """
    paths = [Path(image.path) for given in as_paths(images) for image in find_local_images([given])]
    if not paths:
        raise RegionfeatError(f"no images in {', '.join(map(str, as_paths(images)))}")

    # Here, so that a mistaken call is refused before torch loads.
    from regionfeat.train.captioning.prediction import CaptionerInputs, generate_captions
    from regionfeat.train.engine.devices import training_device
    from regionfeat.train.inputs.examples import Examples
    from regionfeat.train.run import Run

    trained = Run(run, training_device(device))
    if trained.settings.task != "captioning":
        raise RegionfeatError(f"{trained.path} answers questions; use `regionfeat ask`")
    settings = trained.settings.overridden({} if beam is None else {"beam": beam})
    found = (
        map(_looked_at, paths)
        if settings.blind
        else (o for _, o in extractor_of(trained, weights, device).outcomes(paths))
    )
    row = pa.table({"words": pa.array([[]], pa.list_(pa.string())), "image_row": [0]})

    def captioned(path: Path, regions: Regions | UnreadableImageError | None) -> CaptionedPhoto:
        if isinstance(regions, UnreadableImageError):
            return CaptionedPhoto(path, None, problem=str(regions))
        examples = Examples([OnePhoto(regions, row)], row, trained.vocabulary, settings)
        captioner = CaptionerInputs(trained.model, examples, trained.vocabulary.words)
        [caption] = generate_captions(
            [captioner], settings.beam, settings.most_words, trained.device, not settings.blind
        )
        return CaptionedPhoto(path, caption, regions)

    return map(captioned, paths, found)


def _looked_at(path: Path) -> UnreadableImageError | None:
    try:
        decode_image(path)
    except UnreadableImageError as error:
        return error
    return None
