"""What is known about one image: its regions, and a scene graph over the same rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

GraphSource = Literal["geometric", "learned", "annotated"]


class Labels(NamedTuple):
    """A detector's label names, indexed by id."""

    objects: tuple[str, ...]
    attributes: tuple[str, ...] = ()


NO_LABELS = Labels(())


class SceneObject(NamedTuple):
    """A region that is confident enough to be a node of the scene graph."""

    row: int
    name: str
    attributes: tuple[str, ...]


class Relation(NamedTuple):
    """A directed edge between two rows, read as "subject predicate object"."""

    subject: int
    predicate: str
    object: int
    score: float


class SceneGraph(NamedTuple):
    """Objects, and their relations in descending score. `source` says how the relations were found."""

    source: GraphSource
    objects: tuple[SceneObject, ...]
    relations: tuple[Relation, ...]


GraphToCome = SceneGraph | Callable[[], SceneGraph] | None


class _DecodedOnUse:
    """A field for a scene graph. Decoding one takes longer than reading the features, which is all that most want."""

    def __get__(self, regions: object, owner: type) -> SceneGraph | None:
        fields = getattr(regions, "__dict__", {})  # `dataclass` asks with None, for the default
        if callable(fields.get("scene_graph")):
            fields["scene_graph"] = fields["scene_graph"]()
        return fields.get("scene_graph")

    def __set__(self, regions: object, graph: GraphToCome) -> None:
        vars(regions)["scene_graph"] = graph


@dataclass(frozen=True, eq=False, repr=False)
class Regions:
    """The N regions of one image. Row i of every field describes the same region.

    Boxes are x1, y1, x2, y2 in pixels of the upright original. `scores` is the confidence that ranked the
    regions. A field that the detector does not give is None, and the names that would come from it are empty.

    `size_is_guessed` marks an import whose files gave no size. Width and height are then only the extent of the
    boxes, or 1 by 1 if those were given as shares of the image.
    """

    id: str
    width: int
    height: int
    features: NDArray[np.floating[Any]]  # (N, D)
    boxes: NDArray[np.float32]  # (N, 4)
    scores: NDArray[np.float32] | None = None  # (N,)
    object_ids: NDArray[np.int32] | None = None  # (N,)
    object_scores: NDArray[np.float32] | None = None  # (N,)
    attribute_ids: NDArray[np.int32] | None = None  # (N,)
    attribute_scores: NDArray[np.float32] | None = None  # (N,)
    labels: Labels = NO_LABELS
    scene_graph: _DecodedOnUse = _DecodedOnUse()
    size_is_guessed: bool = False

    def __post_init__(self) -> None:
        count = len(self.features)
        if self.features.ndim != 2 or self.boxes.shape != (count, 4):
            raise ValueError(f"features {self.features.shape} and boxes {self.boxes.shape} must be (N, D) and (N, 4)")
        for name in OPTIONAL_COLUMNS:
            column = getattr(self, name)
            if column is not None and column.shape != (count,):
                raise ValueError(f"{name} has shape {column.shape}, but there are {count} regions")

    def __len__(self) -> int:
        return len(self.features)

    def __repr__(self) -> str:
        guessed = " (guessed)" if self.size_is_guessed else ""
        return f"Regions({self.id!r}, {self.width}x{self.height}{guessed}, features {self.features.shape})"

    @property
    def objects(self) -> list[str]:
        """Each region's most probable object."""
        return self._names(self.object_ids, self.labels.objects)

    @property
    def attributes(self) -> list[str]:
        """Each region's most probable attribute, however unsure: see `attribute_scores`."""
        return self._names(self.attribute_ids, self.labels.attributes)

    @property
    def relations(self) -> tuple[Relation, ...]:
        """The scene graph's edges, best first."""
        return self.scene_graph.relations if self.scene_graph else ()

    def best_rows(self, most: int | None) -> slice | NDArray[np.intp]:
        """The rows of the `most` highest scores, in their own order. With no scores, the first so many."""
        if most is None or most >= len(self) or self.scores is None:
            return slice(most)
        return np.sort(np.argsort(-self.scores, kind="stable")[:most])

    def _names(self, ids: NDArray[np.int32] | None, names: tuple[str, ...]) -> list[str]:
        if ids is None:
            return [""] * len(self)
        return [names[index] if names else str(index) for index in ids.tolist()]  # An import may lack the names.


# The order is part of the store format.
OPTIONAL_COLUMNS = {
    "scores": np.dtype("<f4"),
    "object_ids": np.dtype("<i4"),
    "object_scores": np.dtype("<f4"),
    "attribute_ids": np.dtype("<i4"),
    "attribute_scores": np.dtype("<f4"),
}


def as_float32(values: NDArray[Any]) -> NDArray[np.float32]:
    """numpy widens float16 a value at a time, five times as slowly as it looks them up."""
    if values.dtype == np.float16:
        return _every_float16().take(values.view(np.uint16), mode="wrap")
    return values.astype(np.float32, copy=False)


@cache
def _every_float16() -> NDArray[np.float32]:
    return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
