"""What the templates are given for one caption: the photo again for each word, shaded by that word's attention."""

from collections.abc import Sequence
from typing import NamedTuple

from regionfeat.data.regions import Regions
from regionfeat.pages.drawing.picture import Box, Picture, draw_picture
from regionfeat.pages.photos import Photo
from regionfeat.train.answering.answer import Attention
from regionfeat.train.captioning.caption import Caption


class WordCard(NamedTuple):
    word: str
    shade: str | None
    box: Box | None  # the most attended region
    looked_at: str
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
    words = []
    for word, weights in zip(caption.words, caption.attention, strict=False):
        if caption.attributes is None:
            by_row = Attention(weights, [], [], []).by_row(regions)
            picture, row = draw_picture(photo, regions, by_row), next(iter(by_row))
            words.append(WordCard(word, picture.shade, picture.boxes[row], picture.boxes[row].name, by_row[row]))
        elif weights:
            words.append(WordCard(word, None, None, caption.attributes[weights.index(max(weights))], max(weights)))
    return CaptionCard(name, caption, draw_picture(photo, None, {}), words, references, cider)
