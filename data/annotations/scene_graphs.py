"""People's scene graphs, from GQA's or Visual Genome's files. Rows number the annotated objects, not the regions."""

import marshal
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from regionfeat.data.annotations.records import plain_text
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.json_stream import json_items
from regionfeat.data.regions import Relation, SceneGraph, SceneObject

MOST_NODES = 10_000


class Draft:
    """One image's graph, gathered from any number of files. Objects are joined by their ids."""

    def __init__(self) -> None:
        self.size: tuple[int, int] | None = None
        self.boxes: dict[str, tuple[Any, ...]] = {}  # x, y, w, h
        self.names: dict[str, str] = {}
        self.attributes: dict[str, tuple[str, ...]] = {}
        self.relations: dict[tuple[str, str, str], None] = {}

    def packed(self) -> bytes:
        """Far smaller than the objects. It never leaves this process."""
        return marshal.dumps(vars(self))

    @classmethod
    def unpacked(cls, packed: bytes) -> Self:
        draft = cls()
        vars(draft).update(marshal.loads(packed))
        return draft

    def add_object(self, object_id: object, record: dict[str, Any]) -> str:
        key = plain_text(object_id)
        if name := clean_name(record.get("name") or next(iter(record.get("names") or []), "")):
            self.names.setdefault(key, name)
        if "w" in record:
            self.boxes.setdefault(key, tuple(map(record.get, "xywh")))
        attributes = *self.attributes.get(key, ()), *map(clean_name, record.get("attributes") or [])
        self.attributes[key] = tuple(dict.fromkeys(filter(None, attributes)))
        return key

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
        objects = tuple(SceneObject(row, name, self.attributes[key]) for row, (key, name) in named)
        return SceneGraph("annotated", objects, self.relations_among(self.names))


class _PackedGraphs(Mapping[str, SceneGraph]):
    """Builds a graph each time that it is asked for one."""

    def __init__(self, drafts: dict[str, bytes]) -> None:
        self._drafts = drafts

    def __getitem__(self, image: str) -> SceneGraph:
        return Draft.unpacked(self._drafts[image]).finish()

    def __contains__(self, image: object) -> bool:
        return image in self._drafts

    def __iter__(self) -> Iterator[str]:
        return iter(self._drafts)

    def __len__(self) -> int:
        return len(self._drafts)


def read_scene_graphs(paths: Sequence[Path]) -> Mapping[str, SceneGraph]:
    """Graphs by Visual Genome id. All of them at once take gigabytes, so keep only those in use."""
    if folder := next(filter(Path.is_dir, paths), None):
        raise RegionfeatError(f"{folder} is a folder; give --scene-graphs once for each of its files that holds them")
    drafts = read_drafts(paths)
    graphs = _PackedGraphs(drafts)
    for image in (image for image, packed in drafts.items() if len(packed) > MOST_NODES):  # A node takes over a byte.
        graph = graphs[image]
        if len(graph.relations) + sum(1 + len(thing.attributes) for thing in graph.objects) > MOST_NODES:
            raise RegionfeatError(f"the scene graph of image {image} is over the limit of {MOST_NODES:,} nodes")
    return graphs


def read_drafts(paths: Sequence[Path]) -> dict[str, bytes]:
    """Each image's draft, packed. GQA's file is an object by image id, and Visual Genome's are lists."""
    drafts: dict[str, bytes] = {}
    for path in paths:
        for key, number, entry in json_items(path):
            try:
                image = plain_text((entry.get("image_id") or entry["id"]) if key is None else key)
                draft = Draft.unpacked(drafts[image]) if image in drafts else Draft()
                (_add_visual_genome if key is None else _add_gqa)(draft, entry)
            except (AttributeError, KeyError, TypeError) as error:
                raise RegionfeatError(
                    f"{path}: entry {key or number} is not a scene graph of GQA or Visual Genome"
                ) from error
            drafts[image] = draft.packed()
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


def clean_name(text: str) -> str:
    return sys.intern(" ".join(text.lower().split()).rstrip("."))
