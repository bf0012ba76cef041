"""What `prepare` works from: annotations joined to a store's images."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from regionfeat.data.annotations.annotation_table import is_answered
from regionfeat.data.annotations.formats import Annotations
from regionfeat.data.annotations.image_ids import ImageFinder, Reference
from regionfeat.data.annotations.records import Annotation
from regionfeat.data.annotations.scene_graphs import read_scene_graphs
from regionfeat.data.annotations.visual_genome import coco_numbers
from regionfeat.data.dataset.answers import normalise_answer
from regionfeat.data.dataset.overlap import NEEDS_IMAGE_DATA, known_names, masked, may_hide_shared, photo_names
from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.dataset.shares import Share
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.tables import among
from regionfeat.data.manifests.schemas import Match
from regionfeat.data.regions import SceneGraph
from regionfeat.data.store.numbering import store_numbering
from regionfeat.data.store.reader import Store
from regionfeat.data.store.records import encode_scene_graph

_PIECES_AT_ONCE = 2  # Each look-up hashes every image's reference anew.

_log = logging.getLogger(__name__)


class Joined(NamedTuple):
    source: Annotations
    image_ids: dict[str, str]  # by the annotations' reference, for the images that are kept
    known_as: dict[str, list[str]]  # for each of those, sorted by id
    examples: int
    without_image: list[str]  # question ids
    excluded: int  # questions

    def pieces(self, columns: Sequence[str] = Annotation._fields) -> Iterator[pa.Table]:
        """The questions that are kept, each naming its image by id. `columns` must include "image"."""
        references, image_ids = pa.array(self.image_ids.keys()), pa.array(self.image_ids.values())
        pieces = self.source.questions.pieces(columns)
        while several := list(itertools.islice(pieces, _PIECES_AT_ONCE)):
            piece = pa.concat_tables(several)
            images = image_ids.take(pc.index_in(piece["image"], references))
            yield piece.set_column(piece.column_names.index("image"), "image", images).filter(images.is_valid())


def join(
    source: Annotations, store: Store, finder: ImageFinder, exclude: Sequence[Dataset], share: Share | None
) -> Joined:
    """Keep the questions whose image is in the store and the `share`, and in none of the `exclude` datasets."""
    namings, coco_ids = source.questions.namings, source.coco_of_genome
    references = (Reference(name, naming, coco_ids.get(name)) for name, naming in namings.items())
    found = finder.find_all(references, may_be_cocos=source.format == "visual-genome")
    if not any(found.values()):
        raise _none_found(list(found), source, store)
    if share:
        found = {name: image_id for name, image_id in found.items() if share.holds(image_id or name)}
        if not any(found.values()):
            raise RegionfeatError(f"none of the {len(namings):,} images falls in the share {share.name}; raise it")
    names: dict[str, set[str]] = defaultdict(set)
    for name, image_id in found.items():
        if image_id:
            names[image_id] |= photo_names(name, namings[name], image_id, store, coco_ids)

    banned = known_names(exclude)
    if banned and not source.coco_of_genome and may_hide_shared(set().union(*names.values()), banned):
        raise RegionfeatError(f"--exclude cannot tell which photos COCO and Visual Genome share; {NEEDS_IMAGE_DATA}")
    known_as = {i: sorted(names[i]) for i in sorted(names) if banned.isdisjoint(map(masked, names[i]))}
    if not known_as:
        raise RegionfeatError("--exclude leaves no image")
    kept = {name: image_id for name, image_id in found.items() if image_id and image_id in known_as}
    images, lost = source.questions.column("image"), []
    asked, examples = (pc.sum(among(images, chosen)).as_py() for chosen in (found, kept))
    if absent := [name for name, image_id in found.items() if not image_id]:
        lost = source.questions.column("id").filter(among(images, absent)).to_pylist()
        counts = f"{len(lost):,} of {asked:,} {source.unit}, whose {len(absent):,} images"
        _log.warning("Leaving out %s are not in the store: %s", counts, _some(absent))
    return Joined(source, kept, known_as, examples, lost, asked - len(lost) - examples)


def annotated_graphs(paths: Sequence[Path], finder: ImageFinder, joined: Joined) -> dict[str, bytes]:
    """A graph's record for each image. One that the files lack gets an empty graph, so that sources are never mixed."""
    graphs = read_scene_graphs(paths)
    coco_ids = coco_numbers(paths)
    found = finder.find_all(Reference(name, "visual-genome", coco_ids.get(name)) for name in graphs)
    by_image = {image_id: name for name, image_id in found.items()}
    absent = [image_id for image_id in joined.known_as if image_id not in by_image]
    if len(absent) == len(joined.known_as):
        raise RegionfeatError(f"{paths[0]} has a scene graph for none of the annotations' images, such as {absent[0]}")
    if absent:
        _log.warning(
            "%s images have no annotated scene graph and get an empty one: %s", f"{len(absent):,}", _some(absent)
        )
    empty = SceneGraph("annotated", (), ())
    return {i: encode_scene_graph(graphs[by_image[i]] if i in by_image else empty) for i in joined.known_as}


def is_answered_throughout(joined: Joined) -> bool:
    """Whether all have answers, or are captions. Says so now if not, which would otherwise show only at training."""
    if joined.source.task == "captioning":
        has_all = all(pc.min(pc.utf8_length(piece["text"])).as_py() != 0 for piece in joined.pieces(["image", "text"]))
        if not has_all:
            _log.warning("These images have no captions, so this dataset serves only for `evaluate --predictions`")
        return has_all
    count, examples = 0, list[str]()
    for piece in joined.pieces(["id", "image", "answers", "credits"]):
        unanswered = piece["id"].filter(pc.invert(is_answered(piece)))
        count, examples = count + len(unanswered), examples or unanswered[:6].to_pylist()
    if count:
        counts = f"{count:,} of {joined.examples:,} questions have no answer ({_some(examples)})"
        _log.warning("%s, so this dataset serves only for `evaluate --predictions`", counts)
    return not count


def usual_match(source: Annotations) -> Match:
    """A table is scored as VQA is if ten people answered most of its questions, or it has soft labels as VQA's."""
    if source.format != "table":
        return "vqa"
    by_ten = 0
    for piece in source.questions.pieces(["answers", "credits"]):
        by_ten += pc.sum(
            pc.or_(pc.equal(pc.list_value_length(piece["answers"]), 10), piece["credits"].is_valid())
        ).as_py()
    return "vqa" if 2 * by_ten > len(source.questions) else "exact"


def report_merged_answers(joined: Joined) -> None:
    """VQA matching drops signs such as + and <."""
    spellings: dict[str, dict[object, str]] = defaultdict(dict)
    distinct = (pc.list_flatten(piece["answers"]).unique().to_pylist() for piece in joined.pieces(["image", "answers"]))
    for answer in sorted(set().union(*distinct)):
        normal = normalise_answer(answer)
        dropped = frozenset(answer) & frozenset("+-<>="), "none" in answer.lower(), normal or answer.lower()
        spellings[normal][dropped] = answer
    if merged := [" and ".join(group.values()) for group in spellings.values() if len(group) > 1]:
        _log.warning("These will count as one answer; if they differ, pass --match exact: %s", _some(merged))


def _none_found(references: list[str], source: Annotations, store: Store) -> RegionfeatError:
    example, cure = next(iter(store)), "Extract this split's images into it"
    owner = store_numbering(store)
    if owner == "coco" and source.questions.naming == "visual-genome" and not source.coco_of_genome:
        cure = "They are COCO's photos, which Visual Genome's image_data.json finds: put it beside the annotations"
    elif owner and example.isdecimal():
        example += f" and are {owner}'s numbers"
    elif source.format == "table":
        cure += ", or name the column that holds such ids with --column image=NAME"
    return RegionfeatError(
        f"none of the {source.unit}' images ({_some(references)}) is in {store.path}, whose ids look like "
        f"{example}. {cure}"
    )


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
