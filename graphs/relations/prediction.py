"""A trained head at work: scores for an image's pairs, and a scene graph of the best."""

import functools
import json
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load
from torch import Tensor

from regionfeat.data.dataset.words import tokenise
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.regions import Regions, Relation, SceneGraph, SceneObject
from regionfeat.data.store.compare import box_overlaps
from regionfeat.graphs.relations.head import UNKNOWN, PairScores, RelationHead
from regionfeat.graphs.relations.merging import are_nested, have_one_name, merge_detections, singular
from regionfeat.graphs.relations.run import RelationRun
from regionfeat.graphs.relations.words import label_vectors
from regionfeat.graphs.scene import MOST_PER_SUBJECT, MOST_RELATIONS, region_scores

_MOST_RELATED = 16  # objects, the surest. Time grows with their square.
_LEAST_PROBABILITY = 0.1


class RelationPredictor:
    """Runs on the CPU, an image at a time, so that an image's edges depend on no other."""

    def __init__(self, run: RelationRun) -> None:
        vocabulary = json.loads(run.vocabulary)
        self.predicates: list[str] = vocabulary["predicates"]
        # A run of version 1 has no readings. Nor does it merge, or heads would get other graphs than they learnt.
        self._readings, self._merges = vocabulary.get("readings", self.predicates), "readings" in vocabulary
        self._numbers = {label: number for number, label in enumerate(vocabulary["labels"], start=UNKNOWN + 1)}
        self._word_rows = {word: row for row, word in enumerate(vocabulary["words"])}
        with torch.random.fork_rng(devices=[]):  # The caller's random numbers are not ours to use up.
            self.head = RelationHead(run.manifest.sizes).eval()
        self.head.load_state_dict(load(run.weights))
        self._word_vectors = self.head.word_vectors.float().numpy()
        self._vector_of = functools.cache(lambda name: label_vectors([name], self._word_rows, self._word_vectors)[0])

    def knows(self, label: str) -> bool:
        """Whether it met the label in training, or has a vector for one of its words."""
        return label.lower() in self._numbers or any(word in self._word_rows for word in tokenise(label))

    @torch.inference_mode()
    def scores(self, names: Sequence[str], boxes: NDArray[np.float32], appearances: Tensor) -> PairScores:
        """For N objects, with their features as `head.reduction` gives them."""
        numbers = torch.tensor([self._numbers.get(name.lower(), UNKNOWN) for name in names])
        words = torch.from_numpy(np.stack(list(map(self._vector_of, names))))
        return self.head.score_pairs(self.head.encode(numbers, words, appearances.float()), torch.tensor(boxes))

    def with_learned_edges(self, regions: Regions, objects: tuple[SceneObject, ...]) -> SceneGraph:
        """A graph of these objects. An edge's score is its probability, times the scores of its two regions."""
        related = objects
        if self._merges and objects:
            objects, sureness = merge_detections(regions, objects), region_scores(regions)
            related = tuple(sorted(objects, key=lambda thing: -sureness[thing.row])[:_MOST_RELATED])
        if len(objects) < 2:
            return SceneGraph("learned", objects, ())
        rows, names = [thing.row for thing in related], [thing.name for thing in related]
        if (width := len(self.head.reduction.mean)) not in (0, regions.features.shape[1]):  # imports with one name
            raise RegionfeatError(f"the relation run takes features {width} wide; train one with --store on these")
        features = torch.from_numpy(regions.features[rows, :width])
        scores = self.scores(names, boxes := regions.boxes[rows], self.head.reduction(features))

        ends = region_scores(regions)[rows].astype(np.float64)
        probabilities, predicates = scores.strengths.numpy(), scores.predicates.numpy()
        allowed = (scores.related > self.head.related_share).numpy()  # more so than a pair taken at random
        overlaps, kinds = box_overlaps(boxes, boxes), list(map(singular, names))
        if self._merges:  # Parts of one sky or wall that were too far apart to merge still touch.
            allowed = allowed & (probabilities >= _LEAST_PROBABILITY) & ~(have_one_name(kinds) & (overlaps > 0))
        else:
            allowed = allowed & ~(have_one_name(names) & are_nested(boxes, overlaps))
        strengths = probabilities * ends[:, None] * ends * allowed
        relations = (
            Relation(rows[subject], self._readings[predicates[subject, target]], rows[target], strength)
            for subject, target, strength in _strongest(strengths, kinds if self._merges else range(len(rows)))
        )
        return SceneGraph("learned", objects, tuple(relations))


def _strongest(strengths: NDArray[np.float64], kinds: Sequence[object]) -> list[tuple[int, int, float]]:
    """Edges in descending strength, few for a subject.

    An object is related to one of each kind, in one direction: the sky above a second tree says nothing new.
    """
    edges, said, degrees = list[tuple[int, int, float]](), set[tuple[int, object]](), Counter[int]()
    for place in np.argsort(-strengths, axis=None, kind="stable").tolist():
        subject, target = divmod(place, len(strengths))
        strength, sayings = round(strengths.item(place), 4), {(subject, kinds[target]), (target, kinds[subject])}
        if len(edges) == MOST_RELATIONS or not strength > 0:
            break
        if subject != target and said.isdisjoint(sayings) and degrees[subject] < MOST_PER_SUBJECT:
            edges.append((subject, target, strength))
            said |= sayings
            degrees[subject] += 1
    return edges
