"""A trained head at work: scores for an image's pairs, and a scene graph of the best."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor

from regionfeat.data.dataset.words import tokenise
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import read_json
from regionfeat.data.manifests.run_files import BEST, VOCABULARY
from regionfeat.data.regions import Regions, Relation, SceneGraph, SceneObject
from regionfeat.data.store.compare import box_overlaps
from regionfeat.graphs.relations.head import UNKNOWN, PairScores, RelationHead
from regionfeat.graphs.relations.run import RelationRun
from regionfeat.graphs.relations.words import label_vectors
from regionfeat.graphs.scene import MOST_PER_SUBJECT, MOST_RELATIONS, region_scores

_NESTED_SHARE = 0.8


class RelationPredictor:
    """Runs on the CPU, an image at a time, so that an image's edges depend on no other."""

    def __init__(self, run: RelationRun) -> None:
        vocabulary = read_json(run.path / VOCABULARY)
        self.predicates: list[str] = vocabulary["predicates"]
        self._numbers = {label: number for number, label in enumerate(vocabulary["labels"], start=UNKNOWN + 1)}
        self._word_rows = {word: row for row, word in enumerate(vocabulary["words"])}
        with torch.random.fork_rng(devices=[]):  # The caller's random numbers are not ours to use up.
            self.head = RelationHead(run.manifest.sizes).eval()
        self.head.load_state_dict(load_file(run.path / BEST))
        self._word_vectors = self.head.word_vectors.float().numpy()

    def knows(self, label: str) -> bool:
        """Whether it met the label in training, or has a vector for one of its words."""
        return label.lower() in self._numbers or any(word in self._word_rows for word in tokenise(label))

    @torch.inference_mode()
    def scores(self, names: Sequence[str], boxes: NDArray[np.float32], appearances: Tensor) -> PairScores:
        """For N objects, with their features as `head.reduction` gives them."""
        numbers = torch.tensor([self._numbers.get(name.lower(), UNKNOWN) for name in names])
        words = torch.from_numpy(label_vectors(names, self._word_rows, self._word_vectors))
        return self.head.score_pairs(self.head.encode(numbers, words, appearances.float()), torch.tensor(boxes))

    def with_learned_edges(self, regions: Regions, objects: tuple[SceneObject, ...]) -> SceneGraph:
        """A graph of these objects. An edge's score is its probability, times the scores of its two regions."""
        if len(objects) < 2:
            return SceneGraph("learned", objects, ())
        rows, names = [thing.row for thing in objects], [thing.name for thing in objects]
        if (width := len(self.head.reduction.mean)) not in (0, regions.features.shape[1]):  # imports with one name
            raise RegionfeatError(f"the relation run takes features {width} wide; train one with --store on these")
        features = torch.from_numpy(regions.features[rows, :width])
        scores = self.scores(names, boxes := regions.boxes[rows], self.head.reduction(features))

        sureness = region_scores(regions)[rows].astype(np.float64)
        likely = (scores.related > self.head.related_share).numpy()  # more so than a pair taken at random
        strengths = scores.strengths.numpy() * sureness[:, None] * sureness * (likely & ~_one_thing(names, boxes))
        relations = (
            Relation(rows[subject], self.predicates[scores.predicates[subject, target]], rows[target], strength)
            for subject, target, strength in _strongest(strengths)
        )
        return SceneGraph("learned", objects, tuple(relations))


def _one_thing(names: list[str], boxes: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Nested boxes with one name, (N, N). Detectors give many such, and "sky in sky" says nothing."""
    areas, overlaps = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1), box_overlaps(boxes, boxes)
    shared = overlaps * (areas[:, None] + areas) / (1 + overlaps)
    return (shared >= _NESTED_SHARE * np.minimum(areas[:, None], areas)) & (np.array(names)[:, None] == names)


def _strongest(strengths: NDArray[np.float64]) -> list[tuple[int, int, float]]:
    """Edges in descending strength: one for a pair, since the other direction says the same, and few for a subject."""
    edges: dict[frozenset[int], tuple[int, int, float]] = {}
    degrees: Counter[int] = Counter()
    for place in np.argsort(-strengths, axis=None, kind="stable").tolist():
        subject, target = divmod(place, len(strengths))
        strength, pair = round(strengths.item(place), 4), frozenset((subject, target))
        if len(edges) == MOST_RELATIONS or not strength > 0:
            break
        if subject != target and pair not in edges and degrees[subject] < MOST_PER_SUBJECT:
            edges[pair] = subject, target, strength
            degrees[subject] += 1
    return list(edges.values())
