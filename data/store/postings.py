"""A posting says that a record holds a term, and how surely. A term is an object, an attribute, both, or a relation."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regionfeat.data.io.json_stream import decode_json
from regionfeat.data.regions import Labels, Regions
from regionfeat.data.store.records import decode_regions

POSTING = np.dtype([("term", "<i8"), ("slot", "<u4"), ("score", "<f4")])
NONE = -1  # in place of a label's id
_BITS = 20  # for each id
_FIRST_PREDICATE = 1 << _BITS  # Predicates are numbered after every attribute.


def label_term(thing: Any, attribute: Any = NONE) -> Any:
    """For ids, or int64 arrays of them. Objects alone come first, in the order of their ids."""
    return (attribute + 1) << 2 * _BITS | (thing + 1) << _BITS


def relation_term(subject: Any, predicate: Any, target: Any) -> Any:
    return label_term(subject, _FIRST_PREDICATE + predicate) | (target + 1)


def object_of(terms: NDArray[np.int64]) -> NDArray[np.int64]:
    """The inverse of `label_term`, for objects alone."""
    return (terms >> _BITS) - 1


def label_scores(regions: Regions) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Those of each region's object and attribute. A label that has no score is taken as certain."""
    objects = regions.scores if regions.object_scores is None else regions.object_scores
    attributes = regions.attribute_scores
    if objects is None or attributes is None:
        certain = np.ones(len(regions), np.float32)
        return certain if objects is None else objects, certain if attributes is None else attributes
    return objects, attributes


class Postings(NamedTuple):
    """Sorted by term and then slot, with each record's best score for a term."""

    predicates: list[str]  # by the numbers that the terms give them
    rows: NDArray[Any]

    def between(self, first: int, last: int) -> NDArray[Any]:
        terms = self.rows["term"]
        return self.rows[terms.searchsorted(first) : terms.searchsorted(last, "right")]


class PostingCollector:
    """Does little for each record and the rest at the end, since it runs beside an extraction."""

    def __init__(self, labels: Labels) -> None:
        self._labels = labels
        self._object_ids = {name: number for number, name in enumerate(labels.objects)}
        self._predicates: dict[str, int] = {}
        self._regions: list[tuple[int, NDArray[np.float32]]] = []
        self._relations: list[tuple[int, int, int, int, float]] = []

    def add_regions(self, slot: int, record: bytes | bytearray) -> None:
        if not self._labels.objects:
            return
        regions = decode_regions(record, "", self._labels, None)
        columns = np.full((4, len(regions)), NONE, np.float32)  # a copy, which holds any id and not the features
        columns[2], columns[3] = label_scores(regions)
        if regions.object_ids is not None:
            columns[0] = regions.object_ids
        if regions.attribute_ids is not None and self._labels.attributes:
            columns[1] = regions.attribute_ids
        self._regions.append((slot, columns))

    def add_graph(self, slot: int, record: bytes | bytearray) -> None:
        if not self._labels.objects:
            return
        graph, object_ids, predicates = decode_json(record), self._object_ids, self._predicates
        ids = {row: object_ids[name] for row, name, _ in graph["objects"] if name in object_ids}
        self._relations += [
            (slot, ids[subject], predicates.setdefault(predicate, len(predicates)), ids[target], score)
            for subject, predicate, target, score in graph["relations"]
            if subject in ids and target in ids
        ]

    def postings(self) -> Postings:
        terms, slots, scores = map(np.concatenate, zip(*self._of_regions(), self._of_relations(), strict=True))
        order = terms.argsort(kind="stable")  # which keeps a record's postings of one term together
        terms, slots, scores = terms[order], slots[order], scores[order]
        starts = np.flatnonzero(np.diff(terms, prepend=-1) | np.diff(slots, prepend=-1))
        rows = np.empty(len(starts), POSTING)
        rows["term"], rows["slot"], rows["score"] = terms[starts], slots[starts], np.fmax.reduceat(scores, starts)
        return Postings(list(self._predicates), rows)

    def _of_regions(self) -> list[tuple[NDArray[Any], ...]]:
        if not self._regions:
            return []
        record_slots, records = zip(*self._regions, strict=True)
        slots = np.repeat(record_slots, [record.shape[1] for record in records])
        columns = np.concatenate(records, axis=1)
        (things, attributes), (thing_scores, attribute_scores) = columns[:2].astype(np.int64), columns[2:]
        named, described = things >= 0, attributes >= 0
        kinds = (
            (named, label_term(things), thing_scores),
            (described, label_term(NONE, attributes), attribute_scores),
            (named & described, label_term(things, attributes), np.minimum(thing_scores, attribute_scores)),
        )
        return [(terms[present], slots[present], scores[present]) for present, terms, scores in kinds]

    def _of_relations(self) -> tuple[NDArray[Any], ...]:
        edges = np.array(self._relations, "i8,i8,i8,i8,f4")
        return relation_term(edges["f1"], edges["f2"], edges["f3"]), edges["f0"], edges["f4"]
