"""What the templates are given for one image, one question or one answer. `w2` is the key of a question's word 2."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from regionfeat.data.regions import Regions
from regionfeat.data.store.search import Match
from regionfeat.pages.drawing.picture import Picture, draw_picture
from regionfeat.pages.drawing.scene_graph import SceneDrawing, draw_scene
from regionfeat.pages.drawing.tree import TreeDrawing, draw_tree
from regionfeat.pages.names import best_first
from regionfeat.pages.photos import Photo
from regionfeat.pages.scene import Scene
from regionfeat.train.answering.answer import Explanation

Row = Mapping[str, Any]  # of one of a dataset's tables


class Walk(NamedTuple):
    """A hyperedge. `weight` is its count or its attention, summed over the times that it was sampled."""

    names: list[str]
    keys: list[str]
    weight: float


class QuestionCard(NamedTuple):
    row: Row
    tree: TreeDrawing | None
    walks: list[Walk]


class ImageCard(NamedTuple):
    regions: Regions
    picture: Picture
    scene: Scene
    drawing: SceneDrawing
    walks: list[Walk]
    rows: list[int]  # best first
    match: Match | None


class AnswerCard(NamedTuple):
    question: Row
    explanation: Explanation
    picture: Picture
    question_walks: list[Walk]
    scene_walks: list[Walk]
    credit: float | None  # None where there is no answer to compare with


def image_card(regions: Regions, photo: Photo, prepared: Row | None = None, match: Match | None = None) -> ImageCard:
    scene = Scene(regions, prepared)
    walks = _walks(scene.hyperedges, scene.names, scene.keys, [1] * len(scene.hyperedges))
    picture = draw_picture(photo, regions, {}, scene.lit_together(), match.rows if match else ())
    return ImageCard(regions, picture, scene, draw_scene(scene), walks, best_first(regions), match)


def question_card(question: Row) -> QuestionCard:
    if not question["heads"]:
        return QuestionCard(question, None, [])
    tree = draw_tree(question["words"], question["heads"], question["dependencies"])
    return QuestionCard(question, tree, _question_walks(question, [1] * len(question["hyperedges"])))


def answer_card(
    question: Row, prepared: Row, regions: Regions | None, photo: Photo, explanation: Explanation, credit: float | None
) -> AnswerCard:
    attention, scene = explanation.attention, Scene(regions, prepared)
    # A head that read neither regions nor graph gets no boxes, unless there is no photo to show instead.
    boxed = attention.regions or attention.scene_hyperedges or photo.uri is None
    return AnswerCard(
        question,
        explanation,
        draw_picture(photo, regions if boxed else None, attention.by_row(regions), scene.lit_together()),
        _question_walks(question, attention.question_hyperedges),
        _walks(scene.hyperedges, scene.names, scene.keys, attention.scene_hyperedges),
        credit,
    )


def _question_walks(question: Row, weights: Sequence[float]) -> list[Walk]:
    words = question["words"]
    return _walks(question["hyperedges"] or [], words, [f"w{place}" for place in range(len(words))], weights)


def _walks(
    hyperedges: Sequence[Sequence[int]], names: Sequence[str], keys: Sequence[str], weights: Sequence[float]
) -> list[Walk]:
    """Each distinct one, heaviest first. There are none if there are no weights."""
    totals: dict[tuple[int, ...], float] = {}
    for nodes, weight in zip(map(tuple, hyperedges), weights, strict=False):
        totals[nodes] = totals.get(nodes, 0) + weight
    return [
        Walk([names[node] for node in nodes], [keys[node] for node in nodes], weight)
        for nodes, weight in sorted(totals.items(), key=lambda item: (-item[1], -len(item[0])))
    ]
