"""Annotated images as flat arrays, with their labels and predicates numbered."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import xxhash
from torch import Tensor

from regionfeat.data.annotations.boxes.annotated import AnnotatedImage
from regionfeat.data.annotations.boxes.formats import read_annotated_images
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.locations import Paths, as_paths
from regionfeat.graphs.relations.geometry import frame_of

_MOST_DRAWS = 10


def read_related_images(paths: Paths) -> list[AnnotatedImage]:
    """Those with a relation. That an image has none says only that nobody annotated it."""
    images = [image for image in read_annotated_images(paths) if image.relations]
    if not images:
        raise RegionfeatError(
            f"there are no relations in {', '.join(map(str, as_paths(paths)))}. Give VRD's annotations, GQA's scene "
            "graphs, or Visual Genome's scene_graphs.json or relationships.json"
        )
    return images


class Corpus(NamedTuple):
    """The objects of all images end to end. `labels` and `predicates` are in order of frequency."""

    labels: list[str]
    predicates: list[str]
    firsts: Tensor  # (images + 1,), each image's first object
    frames: Tensor  # (images, 4)
    image_of: Tensor  # (objects,)
    boxes: Tensor  # (objects, 4)
    label_of: Tensor  # (objects,)
    relations: Tensor  # (relations, 3): subject, object, predicate

    @classmethod
    def of(cls, images: Sequence[AnnotatedImage]) -> "Corpus":
        labels = _numbered(Counter(name for image in images for name in image.names))
        predicates = _numbered(Counter(relation.predicate for image in images for relation in image.relations))
        counts = torch.tensor([0, *(len(image.names) for image in images)])
        firsts = counts.cumsum(dim=0)
        relations = (
            (first + relation.subject, first + relation.object, predicates[relation.predicate])
            for image, first in zip(images, firsts.tolist(), strict=False)
            for relation in image.relations
        )
        boxes = torch.from_numpy(np.concatenate([image.boxes for image in images]))
        return cls(
            list(labels),
            list(predicates),
            firsts,
            torch.stack([frame_of(own) for own in boxes.split(counts[1:].tolist())]),
            torch.repeat_interleave(counts[1:]),
            boxes,
            torch.from_numpy(np.fromiter((labels[name] for image in images for name in image.names), np.int64)),
            torch.from_numpy(np.fromiter(relations, np.dtype((np.int64, 3)))),
        )

    def digest(self) -> str:
        hashed = xxhash.xxh3_64(repr((self.labels, self.predicates)).encode())
        for column in (self.firsts, self.boxes, self.label_of, self.relations):
            hashed.update(column.numpy().tobytes())
        return hashed.hexdigest()

    def pair_boxes(self, pairs: Tensor) -> Tensor:
        """From (P, 2) objects to their boxes and their image's frame, (P, 3, 4)."""
        return torch.cat([self.boxes[pairs], self.frames[self.image_of[pairs[:, :1]]]], dim=1)


class UnrelatedPairs:
    """Draws evenly from the ordered pairs, within images, that have no relation."""

    def __init__(self, corpus: Corpus) -> None:
        self._firsts, self._counts, self._objects = corpus.firsts, corpus.firsts.diff(), len(corpus.boxes)
        self._ends = (self._counts * (self._counts - 1)).cumsum(dim=0)  # of each image's pairs
        subjects, objects, _ = corpus.relations.unbind(dim=1)
        self._related = (subjects * self._objects + objects)[subjects != objects].unique()
        self.related, self.count = len(self._related), int(self._ends[-1]) - len(self._related)

    def draw(self, wanted: int) -> Tensor:
        """(wanted, 2), with repeats; or fewer, if nearly every pair is related."""
        found = torch.zeros(0, 2, dtype=torch.int64)
        for _ in range(_MOST_DRAWS):
            if not self.count or len(found) >= wanted:
                break
            numbers = torch.randint(int(self._ends[-1]), (max(wanted, 1000),))
            images = torch.searchsorted(self._ends, numbers, right=True)
            within, others = self._ends[images] - 1 - numbers, self._counts[images] - 1
            subjects, objects = within // others, within % others
            pairs = torch.stack([subjects, objects + (objects >= subjects)], dim=1) + self._firsts[images, None]
            found = torch.cat([found, pairs[~torch.isin(pairs[:, 0] * self._objects + pairs[:, 1], self._related)]])
        return found[:wanted]


def _numbered(counts: Counter[str]) -> dict[str, int]:
    return {name: number for number, (name, _) in enumerate(counts.most_common())}
