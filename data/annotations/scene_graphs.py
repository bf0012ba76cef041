"""People's scene graphs, from GQA's or Visual Genome's files. Rows number the annotated objects, not the regions."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from regionfeat.data.annotations.records import plain_text
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import read_json
from regionfeat.data.regions import Relation, SceneGraph, SceneObject

MOST_NODES = 10_000

_KEPT = {
    *("id", "image_id", "object_id", "subject_id", "name", "names", "predicate"),
    *("objects", "attributes", "relations", "relationships", "subject", "object", "x", "y", "w", "h"),
}


class Draft:
    """One image's graph, gathered from any number of files. Objects are joined by their ids."""

    def __init__(self) -> None:
        self.size: tuple[int, int] | None = None
        self.boxes: dict[str, tuple[Any, ...]] = {}  # x, y, w, h
        self.names: dict[str, str] = {}
        self.attributes: dict[str, dict[str, None]] = defaultdict(dict)
        self.relations: dict[tuple[str, str, str], None] = {}

    def add_object(self, key: object, record: dict[str, Any]) -> str:
        if name := clean_name(record.get("name") or next(iter(record.get("names") or []), "")):
            self.names.setdefault(plain_text(key), name)
        if "w" in record:
            self.boxes.setdefault(plain_text(key), tuple(map(record.get, "xywh")))
        self.attributes[plain_text(key)] |= dict.fromkeys(filter(None, map(clean_name, record.get("attributes") or [])))
        return plain_text(key)

    def add_relation(self, subject: object, predicate: str, target: object) -> None:
        self.relations[plain_text(subject), clean_name(predicate), plain_text(target)] = None

    def relations_among(self, keys: Iterable[str]) -> tuple[Relation, ...]:
        """Drops the known dirt: empty predicates, and relations that name an absent object."""
        rows = {key: row for row, key in enumerate(keys)}
        return tuple(
            Relation(rows[subject], predicate, rows[target], 1.0)
            for subject, predicate, target in self.relations
            if predicate and subject in rows and target in rows
        )

    def finish(self) -> SceneGraph:
        named = enumerate(self.names.items())
        objects = tuple(SceneObject(row, name, tuple(self.attributes[key])) for row, (key, name) in named)
        return SceneGraph("annotated", objects, self.relations_among(self.names))


def read_scene_graphs(paths: Sequence[Path]) -> dict[str, SceneGraph]:
    """Graphs by Visual Genome id."""
    if folder := next(filter(Path.is_dir, paths), None):
        raise RegionfeatError(f"{folder} is a folder; give --scene-graphs once for each of its files that holds them")
    graphs = {image: draft.finish() for image, draft in read_drafts(paths).items()}
    for image, graph in graphs.items():
        if len(graph.relations) + sum(1 + len(thing.attributes) for thing in graph.objects) > MOST_NODES:
            raise RegionfeatError(f"the scene graph of image {image} is over the limit of {MOST_NODES:,} nodes")
    return graphs


def read_drafts(paths: Sequence[Path]) -> dict[str, Draft]:
    drafts: dict[str, Draft] = defaultdict(Draft)
    for path in paths:
        document = read_json(path, _compact)
        gqa = isinstance(document, dict)
        entries: list[Any] = document if isinstance(document, list) else [document]
        for key, entry in document.items() if gqa else enumerate(entries, start=1):
            try:
                if gqa:
                    _add_gqa(drafts[plain_text(key)], entry)
                else:
                    _add_visual_genome(drafts[plain_text(entry.get("image_id") or entry["id"])], entry)
            except (AttributeError, KeyError, TypeError) as error:
                raise RegionfeatError(f"{path}: entry {key} is not a scene graph of GQA or Visual Genome") from error
    return drafts


def _add_gqa(draft: Draft, entry: dict[str, Any]) -> None:
    draft.size = (entry["width"], entry["height"]) if "width" in entry else None
    for key, record in entry["objects"].items():
        draft.add_object(key, record)
        relations = record.get("relations") or []
        for relation in relations.values() if isinstance(relations, dict) else relations:
            draft.add_relation(key, relation["name"], relation["object"])


def _add_visual_genome(draft: Draft, entry: dict[str, Any]) -> None:
    if not entry.keys() & {"objects", "attributes", "relationships"}:
        raise KeyError("objects")
    for record in (*entry.get("objects", []), *entry.get("attributes", [])):
        draft.add_object(record["object_id"], record)
    for record in entry.get("relationships", []):
        subject, target = (
            draft.add_object(record[end]["object_id"], record[end]) if end in record else record[f"{end}_id"]
            for end in ("subject", "object")
        )
        draft.add_relation(subject, record["predicate"], target)


def _compact(record: dict[str, Any]) -> dict[str, Any]:
    """Synsets are much of these files."""
    return {key: value for key, value in record.items() if key in _KEPT} if "w" in record else record


def clean_name(text: str) -> str:
    return sys.intern(" ".join(text.lower().split()).rstrip("."))
