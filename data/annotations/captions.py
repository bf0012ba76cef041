"""Captions as the records that every reader gives, and their ids."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from regionfeat.data.annotations.records import Annotation, Flaw
from regionfeat.data.manifests.schemas import Naming


class Caption(NamedTuple):
    name: str  # what the annotations, and so a results file, call the image
    image: str  # what finds the image in a store
    naming: Naming
    text: str  # empty only for a test server's image


def with_ids(captions: Iterable[Caption | Flaw]) -> Iterator[Annotation | Flaw]:
    """Each gets an id in Flickr's style: its image's name, "#", and its place among that image's captions."""
    seen: Counter[str] = Counter()
    for caption in captions:
        if isinstance(caption, Flaw):
            yield caption
        else:
            yield Annotation(f"{caption.name}#{seen[caption.name]}", *caption[1:])
            seen[caption.name] += 1


def image_name(caption_id: str) -> str:
    return caption_id.rpartition("#")[0]
