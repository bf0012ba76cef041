"""`find`: the images of a store that hold an object, an attribute or a relation."""

import logging
import os
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.io.locations import location
from regionfeat.data.regions import Regions
from regionfeat.data.store.defaults import MIN_SCORE
from regionfeat.data.store.label_index import LabelIndex, Piece
from regionfeat.data.store.phrases import Meaning, meanings, nearest, predicate_stem
from regionfeat.data.store.postings import NONE, label_scores, label_term, relation_term
from regionfeat.data.store.reader import Store

_Hits = list[tuple[Meaning, NDArray[np.int32], NDArray[np.float32]]]  # with images' rows, and their scores

_log = logging.getLogger(__name__)


class Query:
    """A relation's score is a product of three, and so mostly low. `min_score` is therefore for its two objects."""

    def __init__(self, index: LabelIndex, label: str, min_score: float) -> None:
        if not 0 <= min_score <= 1:
            raise SettingError(f"the least score must be from 0 to 1, not {min_score}")
        if not index.labels.objects:
            raise RegionfeatError(
                f"the regions in {index.folder} have no label names. If their files have labels, import them "
                "with --labels DIR"
            )
        self._index, self._min_score = index, np.float32(min_score)
        self._meanings = meanings(label, index.labels)
        ends = [Meaning(end) for one in self._meanings if one.predicate for end in (one.thing, one.target)]
        self._looked_up = {*self._meanings, *ends}
        self._predicates: set[str] = set()  # that the search has come across

    def ranked(self) -> tuple[list[str], NDArray[np.float32]]:
        """The ids and scores of the images that match, best first and then by id."""
        count = len(self._index.ids)
        best: dict[Meaning, NDArray[np.float32]] = defaultdict(lambda: np.full(count, -np.inf, np.float32))
        for hits in self._index.read(self._hits):
            for meaning, rows, scores in hits:
                best[meaning][rows] = np.fmax(best[meaning][rows], scores)
        total = np.full(count, -np.inf, np.float32)
        for one in self._meanings:
            sureness = np.minimum(best[Meaning(one.thing)], best[Meaning(one.target)]) if one.predicate else best[one]
            np.maximum(total, best[one], out=total, where=sureness >= self._min_score)
        self._warn_of_unknown_predicate()
        matched = np.flatnonzero(total > -np.inf)
        matched = matched[np.argsort(-total[matched], kind="stable")]
        return self._index.ids.take(matched).to_pylist(), total[matched]

    def rows(self, regions: Regions) -> tuple[int, ...]:
        """Those of a matching image's regions that make it match."""
        return tuple(sorted({row for meaning in self._meanings for row in self._rows_of(meaning, regions)}))

    def _hits(self, piece: Piece) -> _Hits:
        predicates, hits = piece.postings.predicates, []
        self._predicates.update(predicates)
        for meaning in self._looked_up:
            terms = [label_term(meaning.thing, meaning.attribute)]
            if meaning.predicate:
                stem = predicate_stem(meaning.predicate)
                numbers = (number for number, name in enumerate(predicates) if predicate_stem(name) == stem)
                terms = [relation_term(meaning.thing, number, meaning.target) for number in numbers]
            for term in terms:
                rows, postings = piece.between(term, term)
                hits.append((meaning, rows, postings["score"]))
        return hits

    def _warn_of_unknown_predicate(self) -> None:
        """It is no error, since a store knows only the predicates that its graphs happen to have."""
        known = set(map(predicate_stem, self._predicates))
        if all(one.predicate and predicate_stem(one.predicate) not in known for one in self._meanings):
            predicate = min((one.predicate for one in self._meanings), key=len)
            others = f". The nearest are: {nearest(predicate, self._predicates)}" if known else ""
            _log.warning("No scene graph in the store has the predicate %r%s", predicate, others)

    def _rows_of(self, meaning: Meaning, regions: Regions) -> list[int]:
        if meaning.predicate:
            names, things = self._index.labels.objects, regions.scene_graph.objects if regions.scene_graph else ()
            wanted = names[meaning.thing], predicate_stem(meaning.predicate), names[meaning.target]
            name_of = {thing.row: thing.name for thing in things}
            return [
                row
                for subject, predicate, target, _ in regions.relations
                if (name_of.get(subject), predicate_stem(predicate), name_of.get(target)) == wanted
                for row in (subject, target)
            ]
        matches: Any = np.ones(len(regions), bool)
        columns = regions.object_ids, regions.attribute_ids
        for label, ids, scores in zip(meaning[:2], columns, label_scores(regions), strict=True):
            if label != NONE:
                matches &= (ids == label) & (scores >= self._min_score)
        return np.flatnonzero(matches).tolist()


@dataclass(slots=True)
class Match:
    """An image that holds what was searched for."""

    id: str
    score: float
    _store: Store = field(repr=False, compare=False)
    _query: Query = field(repr=False, compare=False)

    @property
    def rows(self) -> tuple[int, ...]:
        """The regions that matched, which for a relation are its two ends. This reads the image's record."""
        return self._query.rows(self._store[self.id])


def find_matches(store: Store, label: str, min_score: float = MIN_SCORE) -> list[Match]:
    """As `find_images`, for an open store, with each image's `id`, its `score` and the `rows` that matched."""
    query = Query(LabelIndex.of(store), label, min_score)
    ids, scores = query.ranked()
    return [Match(image_id, score, store, query) for image_id, score in zip(ids, scores.tolist(), strict=True)]


def find_images(store: str | os.PathLike[str], label: str, *, min_score: float = MIN_SCORE) -> list[str]:
    """The ids of the images that hold a label, best first.

    Args:
        store: a store whose labels have names.
        label: an object ("dog"), an attribute ("red"), both ("red car") or a relation ("man riding horse").
        min_score: the least score of each object and attribute in `label`.
    """
    return Query(LabelIndex.at(location(store)), label, min_score).ranked()[0]
