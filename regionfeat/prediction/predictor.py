"""`load_run`: a run with its detector and parser, which treats new photos as `extract` and `prepare` would."""

import os
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from regionfeat.data.dataset.words import tokenise
from regionfeat.data.errors import RegionfeatError, UnreadableImageError
from regionfeat.data.manifests.schemas import Task
from regionfeat.data.regions import Regions
from regionfeat.extract.images.decoding import Decodable, decode_image
from regionfeat.extract.images.in_memory import ImageLike, naming, own_copy
from regionfeat.graphs.columns import analyse_scenes, analyse_sentences
from regionfeat.prediction.new_photos import extractor_of
from regionfeat.prediction.new_questions import parser_of, require_words
from regionfeat.prediction.replies import CaptionedPhoto, Reply
from regionfeat.train.answering.attention import explain
from regionfeat.train.captioning.prediction import CaptionerInputs, generate_captions
from regionfeat.train.engine.devices import training_device
from regionfeat.train.inputs.examples import Examples
from regionfeat.train.inputs.image_source import OnePhoto
from regionfeat.train.run import Run
from regionfeat.train.settings import HeadChoices

_OTHER_TASK = {
    "answering": "writes captions; use `regionfeat caption`, or a predictor's `caption`",
    "captioning": "answers questions; use `regionfeat ask`, or a predictor's `ask`",
}


def load_run(
    run: str | os.PathLike[str],
    head: HeadChoices = None,
    weights: str | os.PathLike[str] | None = None,
    device: str | None = None,
    *,
    parser: str | None = None,
    relations: str | os.PathLike[str] | None = None,
    beam: int | None = None,
    task: Task | None = None,
) -> "Predictor":
    """Load a run, its detector and its parser once, to `ask` about or `caption` any number of images.

    Args:
        run: a trained run.
        head: the code of a run of your own head, as for `train_head`.
        weights: the run's detector, if it is no longer where it was.
        device: "cpu", "cuda" or "cuda:N". By default, a GPU if there is one.
        parser: the run's spaCy model, if it is a folder rather than installed.
        relations: the relation run, if the head was trained on learned scene graphs.
        beam: a captioner's beam width. By default, the run's.
        task: "answering" or "captioning", to refuse a run of the other kind before its detector loads.
    """
    trained = Run(run, training_device(device), head)
    if task or beam is not None:
        _require_task(trained, task or "captioning")
    return Predictor(trained, weights, device, parser, relations, beam)


class Predictor:
    """What `load_run` returns. An image is anything that an `Extractor` takes."""

    def __init__(
        self,
        run: Run,
        weights: str | os.PathLike[str] | None,
        device: str | None,
        parser: str | None,
        relations: str | os.PathLike[str] | None,
        beam: int | None,
    ) -> None:
        self.run, self.settings = run, run.settings.overridden({} if beam is None else {"beam": beam})
        run.warn_of_gaps()
        self.extractor = None if run.settings.blind else extractor_of(run, weights, device, relations)
        self._parser = parser_of(run, parser) if run.settings.uses_graphs else None

    def ask(self, image: ImageLike, question: str) -> Reply:
        """The reply has the `answer`, and an `explanation` of it."""
        _require_task(self.run, "answering")
        require_words(question)
        return self.ask_extracted(*self._extracted(image), [question])[0]

    def caption(self, image: ImageLike) -> CaptionedPhoto:
        """The result has the `text`, and a `caption` with each word's attention."""
        _require_task(self.run, "captioning")
        return self.caption_extracted(*self._extracted(image))

    def outcomes(self, images: Iterable[ImageLike]) -> Iterator[Regions | UnreadableImageError | None]:
        """Each image's regions, or its error. A blind run only checks that it can be read."""
        if self.extractor is None:
            return map(_problem_with, images)
        return (outcome for _, outcome in self.extractor.outcomes(images))

    def ask_extracted(self, image: Decodable, regions: Regions | None, questions: Sequence[str]) -> list[Reply]:
        """`regions` are the image's, from `outcomes`."""
        run, preparation = self.run, self.run.manifest.preparation
        walking = preparation.walks, preparation.walk_length
        sentences = [tokenise(question, run.vocabulary.tokeniser) for question in questions]
        texts = analyse_sentences(sentences, self._parser, *walking)
        scene = analyse_scenes([None if regions is None else regions.scene_graph], *walking)
        rows = texts.append_column("image_row", [[0] * len(questions)])
        examples = Examples([OnePhoto(regions, scene)], rows, run.vocabulary, self.settings)
        explanations = explain(run, examples, run.manifest.answers_spelt_for)
        return [
            Reply(run.manifest.head, image, {"text": question, **text}, scene.to_pylist()[0], regions, explanation)
            for question, text, explanation in zip(questions, texts.to_pylist(), explanations, strict=True)
        ]

    def caption_extracted(self, image: Decodable, regions: Regions | None) -> CaptionedPhoto:
        """`regions` are the image's, from `outcomes`."""
        run, settings = self.run, self.settings
        row = pa.table({"words": pa.array([[]], pa.list_(pa.string())), "image_row": [0]})
        examples = Examples([OnePhoto(regions, row)], row, run.vocabulary, settings)
        captioner = CaptionerInputs(run.model, examples, run.vocabulary.words)
        [caption] = generate_captions([captioner], settings.beam, settings.most_words, run.device, not settings.blind)
        return CaptionedPhoto(image, caption, regions)

    def _extracted(self, image: ImageLike) -> tuple[Decodable, Regions | None]:
        with naming(image):
            copy = own_copy(image)
            [outcome] = self.outcomes([copy])
            if isinstance(outcome, UnreadableImageError):
                raise outcome
        return copy, outcome


def _require_task(run: Run, task: Task) -> None:
    if run.settings.task != task:
        raise RegionfeatError(f"{run.path} {_OTHER_TASK[task]}")


def _problem_with(image: ImageLike) -> UnreadableImageError | None:
    try:
        decode_image(own_copy(image))
    except UnreadableImageError as error:
        return error
    return None
