"""The images that a page shows, and the sentence that says how they were chosen."""

from collections.abc import Sequence

from regionfeat.data.annotations.image_ids import ImageFinder
from regionfeat.data.errors import RegionfeatError
from regionfeat.pages.sampling import PageSettings


def choose_images(image_ids: Sequence[str], settings: PageSettings, holder: object) -> tuple[list[str], str]:
    total = f"{len(image_ids):,}"
    if settings.ids:
        named = named_images(image_ids, settings.ids, holder)
        return named, f"{len(named):,} of {total} images, chosen by id."
    chosen = settings.draw(image_ids, settings.sample)
    if len(chosen) == len(image_ids):
        return chosen, "Every image is shown." if chosen else "It holds no images."
    return chosen, f"A random sample of {len(chosen):,} of {total} images (seed {settings.seed})."


def named_images(image_ids: Sequence[str], references: Sequence[str], holder: object) -> list[str]:
    """Found as an annotation's image is."""
    finder, found = ImageFinder(image_ids), []
    for reference in references:
        try:
            image_id = finder.find(reference, "any")
        except RegionfeatError as error:
            raise RegionfeatError(f"several images of {holder} go by {reference}; give --id the whole id") from error
        if image_id is None:
            raise RegionfeatError(f"{holder} has no image {reference}; give --id one such as {image_ids[0]}")
        found.append(image_id)
    return list(dict.fromkeys(found))
