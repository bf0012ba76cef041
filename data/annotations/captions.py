"""Captions as the records that every reader gives, and their ids."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from regionfeat.data.annotations.records import Annotation
from regionfeat.data.manifests.schemas import Naming


class Caption(NamedTuple):
    name: str  # what the annotations, and so a results file, call the image
    image: str  # what finds the image in a store
    naming: Naming
    text: str  # empty only for a test server's image


def with_ids(captions: Iterable[Caption]) -> list[Annotation]:
    """Each gets an id in Flickr's style: its image's name, "#", and its place among that image's captions."""
    seen: Counter[str] = Counter()
    records = []
    for name, image, naming, text in captions:
        records.append(Annotation(f"{name}#{seen[name]}", image, naming, text))
        seen[name] += 1
    return records


def image_name(caption_id: str) -> str:
    return caption_id.rpartition("#")[0]
