"""What the templates are given for one caption: the photo again for each word, shaded by that word's attention."""

from collections.abc import Sequence
from typing import NamedTuple

from regionfeat.data.regions import Regions
from regionfeat.pages.drawing.picture import Picture, box_outlines, draw_picture, shade
from regionfeat.pages.drawing.shapes import Rectangle
from regionfeat.pages.names import Name, region_names
from regionfeat.pages.photos import Photo
from regionfeat.train.answering.answer import Attention
from regionfeat.train.captioning.caption import Caption


class WordCard(NamedTuple):
    word: str
    shade: str | None
    outline: Rectangle | None  # of the most attended region
    looked_at: Name
    weight: float


class CaptionCard(NamedTuple):
    name: str
    caption: Caption
    picture: Picture
    words: list[WordCard]
    references: Sequence[str]
    cider: float | None


def caption_card(
    name: str,
    caption: Caption,
    regions: Regions | None,
    photo: Photo,
    references: Sequence[str] = (),
    cider: float | None = None,
) -> CaptionCard:
    words, steps = [], list(zip(caption.words, caption.attention, strict=False))
    if caption.attributes:
        for word, weights in steps:
            if weights:
                attribute = Name(caption.attributes[weights.index(max(weights))], [], None)
                words.append(WordCard(word, None, None, attribute, max(weights)))
    elif caption.attributes is None and regions is not None:
        outlines, names = box_outlines(photo, regions), region_names(regions)
        for word, weights in steps:
            by_row = Attention(weights, [], [], []).by_row(regions)
            row = next(iter(by_row))
            words.append(WordCard(word, shade(photo, outlines, by_row), outlines[row], names[row], by_row[row]))
    return CaptionCard(name, caption, draw_picture(photo, None, {}), words, references, cider)
