"""`ask`: a run's answer about a new photo, by the same steps as `extract`, `prepare` and `evaluate`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from regionfeat.data.annotations.records import LONGEST_TEXT
from regionfeat.data.dataset.words import tokenise
from regionfeat.data.errors import RegionfeatError, SettingError, UnreadableImageError
from regionfeat.data.regions import Regions
from regionfeat.extract.images.decoding import decode_image
from regionfeat.graphs.columns import analyse_scenes, analyse_sentences
from regionfeat.graphs.parsing import Parser
from regionfeat.prediction.new_photos import extractor_of
from regionfeat.train.answering.answer import Explanation
from regionfeat.train.inputs.image_source import OnePhoto

if TYPE_CHECKING:
    from regionfeat.train.run import Run

_REGIONS_LISTED = 3


class Reply(NamedTuple):
    """`question` and `scene` hold what a dataset's rows would. A blind run extracts no `regions`."""

    head: str
    image: Path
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


def ask_question(
    run: str | os.PathLike[str],
    image: str | os.PathLike[str],
    question: str,
    *,
    weights: str | os.PathLike[str] | None = None,
    parser: str | None = None,
    relations: str | os.PathLike[str] | None = None,
    device: str | None = None,
) -> Reply:
    """Answer a question about an image file, which is extracted as the run's training images were.

    Args:
        run: a trained run.
        image: the photo.
        question: at most 2,000 characters.
        weights: the run's detector, if it is no longer where it was.
        parser: the run's spaCy model, if it is a folder rather than installed.
        relations: the relation run, if the head was trained on learned scene graphs.
        device: "cpu", "cuda" or "cuda:N". By default, a GPU if there is one.
    """
    _require_words(question)
    try:
        decode_image(image)
    except UnreadableImageError as error:
        raise UnreadableImageError(f"{os.fspath(image)}: {error}") from error

    # Here, so that a mistaken call is refused before torch loads.
    from regionfeat.train.answering.attention import explain
    from regionfeat.train.engine.devices import training_device
    from regionfeat.train.inputs.examples import Examples
    from regionfeat.train.run import Run

    trained = Run(run, training_device(device))
    if trained.settings.task != "answering":
        raise RegionfeatError(f"{trained.path} writes captions; use `regionfeat caption`")
    settings, preparation = trained.settings, trained.manifest.preparation
    regions = None if settings.blind else extractor_of(trained, weights, device, relations)(image)
    walking = preparation.walks, preparation.walk_length
    words = tokenise(question, trained.vocabulary.tokeniser)
    text = analyse_sentences([words], _parser_of(trained, parser) if settings.uses_graphs else None, *walking)
    scene = analyse_scenes([None if regions is None else regions.scene_graph], *walking)
    row = text.append_column("image_row", [[0]])
    examples = Examples([OnePhoto(regions, scene)], row, trained.vocabulary, settings)
    (explanation,) = explain(trained, examples, trained.manifest.answers_spelt_for)
    asked = {"text": question, **text.to_pylist()[0]}
    return Reply(trained.manifest.head, Path(image), asked, scene.to_pylist()[0], regions, explanation)


def _require_words(question: str) -> None:
    if len(question) > LONGEST_TEXT:
        raise SettingError(f"the question has {len(question):,} characters; shorten it to {LONGEST_TEXT:,}")
    if not tokenise(question):
        raise SettingError('the question has no words; ask one such as "What is on the table?"')


def _parser_of(run: "Run", given: str | None) -> Parser:
    recorded = str(run.manifest.preparation.parser)
    needs = f"{run.path} needs the spaCy model {recorded}"
    cure = "Install that version, or pass its folder as --parser"
    try:
        parser = Parser(given or recorded.rpartition("-")[0])
    except RegionfeatError as error:
        raise RegionfeatError(f"{needs}, which cannot be loaded. {cure}") from error
    if parser.name != recorded:
        raise RegionfeatError(f"{needs}, not {parser.name}. {cure}")
    return parser
