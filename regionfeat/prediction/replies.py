"""What a run says of a new photo. Loads no torch."""

from typing import Any, NamedTuple

from regionfeat.data.errors import UnreadableImageError
from regionfeat.data.regions import Regions
from regionfeat.extract.images.decoding import Decodable
from regionfeat.extract.images.in_memory import image_path
from regionfeat.train.answering.answer import Explanation
from regionfeat.train.captioning.caption import Caption

_REGIONS_LISTED = 3


class Reply(NamedTuple):
    """`question` and `scene` hold what a dataset's rows would. A blind run extracts no `regions`."""

    head: str
    image: Decodable  # its path, or a copy of one that was in memory
    question: dict[str, Any]
    scene: dict[str, Any]
    regions: Regions | None
    explanation: Explanation

    @property
    def answer(self) -> str:
        return self.explanation.answer

    @property
    def unknown_words(self) -> list[str]:
        """Those that the run never met in training."""
        return [word for word, known in zip(self.question["words"], self.explanation.known, strict=False) if not known]

    @property
    def unread_words(self) -> list[str]:
        """Those past the run's `most_words`."""
        return self.question["words"][len(self.explanation.known) :]

    def facts(self) -> dict[str, Any]:
        """As plain values that JSON can hold."""
        regions = self.regions
        weights = self.explanation.attention.by_row(regions)
        return {
            **self.explanation.candidates[0]._asdict(),
            "candidates": [candidate._asdict() for candidate in self.explanation.candidates],
            "looked_at": [
                {"row": row, "object": regions.objects[row], "box": regions.boxes[row].tolist(), "weight": weights[row]}
                for row in list(weights)[:_REGIONS_LISTED]
                if regions is not None
            ],
            "unknown_words": self.unknown_words,
            "unread_words": self.unread_words,
        }


class CaptionedPhoto(NamedTuple):
    """It has a `caption`, or else a `problem`. A blind run extracts no `regions`. `image` is as in a `Reply`."""

    image: Decodable
    caption: Caption | None
    regions: Regions | None = None
    problem: str | None = None

    @property
    def text(self) -> str:
        if self.caption is None:
            raise UnreadableImageError(f"{image_path(self.image)}: {self.problem}")
        return self.caption.text
