"""What `prepare` works from: annotations joined to a store's images."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from regionfeat.data.annotations.formats import Annotations
from regionfeat.data.annotations.image_ids import ImageFinder, Reference
from regionfeat.data.annotations.records import Annotation
from regionfeat.data.annotations.scene_graphs import read_scene_graphs
from regionfeat.data.annotations.visual_genome import coco_numbers
from regionfeat.data.dataset.answers import normalise_answer
from regionfeat.data.dataset.overlap import NEEDS_IMAGE_DATA, known_names, masked, may_hide_shared, photo_names
from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.manifests.schemas import Match
from regionfeat.data.regions import SceneGraph
from regionfeat.data.store.numbering import store_numbering
from regionfeat.data.store.reader import Store

_log = logging.getLogger(__name__)


class Joined(NamedTuple):
    questions: list[Annotation]  # each now names its image by id
    known_as: dict[str, list[str]]  # for each of their images, sorted by id
    without_image: list[str]  # question ids
    excluded: int  # questions


def join(source: Annotations, store: Store, finder: ImageFinder, exclude: Sequence[Dataset]) -> Joined:
    """Keep the questions whose image is in the store, and in none of the `exclude` datasets."""
    asked = {question.image: question for question in source.questions}
    coco_ids = source.coco_of_genome
    references = (Reference(name, question.naming, coco_ids.get(name)) for name, question in asked.items())
    found = finder.find_all(references, may_be_cocos=source.format == "visual-genome")
    names: dict[str, set[str]] = defaultdict(set)
    for name, question in asked.items():
        if image_id := found[name]:
            names[image_id] |= photo_names(question, image_id, store, coco_ids)
    lost = [question.id for question in source.questions if found[question.image] is None]
    _report_absent([reference for reference, image_id in found.items() if not image_id], len(lost), source, store)

    banned = known_names(exclude)
    if banned and not source.coco_of_genome and may_hide_shared(set().union(*names.values()), banned):
        raise RegionfeatError(f"--exclude cannot tell which photos COCO and Visual Genome share; {NEEDS_IMAGE_DATA}")
    known_as = {i: sorted(names[i]) for i in sorted(names) if banned.isdisjoint(map(masked, names[i]))}
    if not known_as:
        raise RegionfeatError("--exclude leaves no image")
    kept = [
        Annotation(question.id, image_id, *question[2:])
        for question in source.questions
        if (image_id := found[question.image]) and image_id in known_as
    ]
    return Joined(kept, known_as, lost, len(source.questions) - len(lost) - len(kept))


def annotated_graphs(paths: Sequence[Path], finder: ImageFinder, joined: Joined) -> dict[str, SceneGraph]:
    """A graph for each image. One that the files lack gets an empty graph, so that sources are never mixed."""
    graphs = read_scene_graphs(paths)
    coco_ids = coco_numbers(paths)
    found = finder.find_all(Reference(name, "visual-genome", coco_ids.get(name)) for name in graphs)
    by_image = {found[name]: graph for name, graph in graphs.items()}
    absent = [image_id for image_id in joined.known_as if image_id not in by_image]
    if len(absent) == len(joined.known_as):
        raise RegionfeatError(f"{paths[0]} has a scene graph for none of the annotations' images, such as {absent[0]}")
    if absent:
        _log.warning(
            "%s images have no annotated scene graph and get an empty one: %s", f"{len(absent):,}", _some(absent)
        )
    return {image_id: by_image.get(image_id, SceneGraph("annotated", (), ())) for image_id in joined.known_as}


def report_captions(captions: list[Annotation]) -> None:
    if not all(caption.text for caption in captions):
        _log.warning("These images have no captions, so this dataset serves only for `evaluate --predictions`")


def report_answers(questions: list[Annotation], format: str, match: Match) -> None:
    """Say what would otherwise surprise the user only at training or scoring."""
    if unanswered := [question.id for question in questions if not question.answers]:
        counts = f"{len(unanswered):,} of {len(questions):,} questions have no answer ({_some(unanswered)})"
        _log.warning("%s, so this dataset serves only for `evaluate --predictions`", counts)
    if format == "table" and match == "vqa":  # VQA matching drops signs such as + and <.
        spellings: dict[str, dict[object, str]] = defaultdict(dict)
        for answer in sorted({answer for question in questions for answer in question.answers}):
            normal = normalise_answer(answer)
            dropped = frozenset(answer) & frozenset("+-<>="), "none" in answer.lower(), normal or answer.lower()
            spellings[normal][dropped] = answer
        if merged := [" and ".join(group.values()) for group in spellings.values() if len(group) > 1]:
            _log.warning("These will count as one answer; reword them if they differ: %s", _some(merged))


def _report_absent(references: list[str], lost: int, source: Annotations, store: Store) -> None:
    if lost == len(source.questions):
        example, cure = next(iter(store)), "Extract this split's images into it"
        owner = store_numbering(store)
        if owner == "coco" and source.questions[0].naming == "visual-genome" and not source.coco_of_genome:
            cure = "They are COCO's photos, which Visual Genome's image_data.json finds: put it beside the annotations"
        elif owner and example.isdecimal():
            example += f" and are {owner}'s numbers"
        raise RegionfeatError(
            f"none of the {source.unit}' images ({_some(references)}) is in {store.path}, whose ids look like "
            f"{example}. {cure}"
        )
    if lost:
        counts = f"{lost:,} of {len(source.questions):,} {source.unit}, whose {len(references):,} images"
        _log.warning("Leaving out %s are not in the store: %s", counts, _some(references))


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
