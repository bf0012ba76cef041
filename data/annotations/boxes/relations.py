"""The data sets that relate their boxes: Visual Genome, GQA and VRD."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from regionfeat.data.annotations.boxes.annotated import AnnotatedImage
from regionfeat.data.annotations.boxes.coordinates import corners, with_scale
from regionfeat.data.annotations.records import plain_text
from regionfeat.data.annotations.scene_graphs import Draft, clean_name, read_drafts
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import read_json
from regionfeat.data.regions import Relation

IMAGE_DATA = "image_data.json"


def read_graphs(paths: list[Path]) -> list[AnnotatedImage]:
    return with_scale(_graph_images(paths), ", ".join(map(str, paths)), is_layout_certain=False)


def _graph_images(paths: list[Path]) -> Iterator[AnnotatedImage]:
    described = {
        plain_text(entry.get("image_id") or entry.get("id")): entry
        for path in {path.with_name(IMAGE_DATA) for path in paths}
        if path.exists()
        for entry in read_json(path)
    }
    shared = lru_cache(1 << 17)(lambda value: value)  # Millions of attributes and relations repeat.
    drafts = read_drafts(paths)
    for reference in list(drafts):
        draft, entry = Draft.unpacked(drafts.pop(reference)), described.get(reference, {})
        yield AnnotatedImage(
            reference,
            "visual-genome",
            draft.size or ((entry["width"], entry["height"]) if "width" in entry else None),
            corners(list(draft.boxes.values()), reference, sides=True),
            tuple(draft.names.get(key, "") for key in draft.boxes),
            tuple(shared(draft.attributes[key]) for key in draft.boxes),
            tuple(map(shared, draft.relations_among(draft.boxes))),
            coco_id=entry.get("coco_id"),
        )


def read_vrd(path: Path) -> Iterator[AnnotatedImage]:
    """VRD lists only relations, so mentions with one box and category are taken for one object."""
    lists = [path.with_name(name) for name in ("objects.json", "predicates.json")]
    if not all(map(Path.exists, lists)):
        raise RegionfeatError(f"{path} needs VRD's objects.json and predicates.json beside it")
    names, predicates = (list(map(clean_name, read_json(file))) for file in lists)
    metadata = path.with_name(f"{path.stem.removeprefix('annotations_')}_image_metadata.json")
    sizes = read_json(metadata) if metadata.exists() else {}
    for reference, records in read_json(path).items():
        rows: dict[tuple[int, ...], int] = {}
        relations = []
        for record in records:
            ends = ((record[end]["category"], *record[end]["bbox"]) for end in ("subject", "object"))
            subject, target = (rows.setdefault(end, len(rows)) for end in ends)
            relations.append(Relation(subject, predicates[record["predicate"]], target, 1.0))
        yield AnnotatedImage(
            reference,
            "file-names",
            (sizes[reference]["width"], sizes[reference]["height"]) if reference in sizes else None,
            corners([(x1, y1, x2, y2) for _, y1, y2, x1, x2 in rows], reference),
            tuple(names[category] for category, *_ in rows),
            ((),) * len(rows),
            tuple(relations),
        )
