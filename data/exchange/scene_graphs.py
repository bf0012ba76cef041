"""Scene graphs in GQA's layout: one JSON object from image id to objects, each with its outgoing relations."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.exchange.naming import UnfitIdError, stems
from regionfeat.data.exchange.writing import ExportPart, OneFileWriter
from regionfeat.data.io.files import NewFiles
from regionfeat.data.regions import Regions
from regionfeat.data.store.reader import Store

_log = logging.getLogger(__name__)


class SceneGraphWriter(OneFileWriter):
    """The draft is a folder of pieces."""

    file_name = "scene_graphs.json"
    patterns = (file_name,)
    lacks = "features, or for regions that are not in the graph"

    def __init__(self, store: Store, layout: str | None, features: bool) -> None:
        super().__init__(store, layout, features)
        if (without := store.index["graph_source"].null_count) == len(store):
            raise RegionfeatError(f"{store.path} has no scene graphs, as its regions have no labels")
        if without:
            _log.warning("%s images have no labels, and will have no objects", f"{without:,}")

    def names(self, image_ids: Sequence[str]) -> list[str]:
        try:
            return stems(image_ids)
        except UnfitIdError:
            _log.info("The keys are whole image ids, since the files' stems will not do")
            return list(image_ids)

    def begin(self, draft: Path, store: Store, names: list[str]) -> None:
        draft.mkdir()

    def write(self, part: ExportPart, records: Iterable[Regions], files: NewFiles) -> None:
        entries = json.dumps(dict(zip(part.names, map(_entry, records), strict=True)))[1:-1]
        files.create(f"{self.draft(files.folder).name}/{part.number:09}.piece").write_text(entries)

    def finish(self, draft: Path, names: list[str], files: NewFiles) -> None:
        with files.create(self.file_name).open("w") as file:
            for number, piece in enumerate(sorted(draft.glob("*.piece"))):
                file.write((",\n" if number else "{") + piece.read_text())
            file.write("}\n")


def _entry(regions: Regions) -> dict[str, Any]:
    """An object's id is its row in the features."""
    graph, objects, boxes = regions.scene_graph, {}, regions.boxes.tolist()
    relations = defaultdict(list)
    for subject, predicate, target, score in regions.relations:
        relations[subject].append({"name": predicate, "object": str(target), "score": score})
    for row, name, attributes in graph.objects if graph else ():
        left, top, right, bottom = map(round, boxes[row])
        box = {"x": left, "y": top, "w": right - left, "h": bottom - top}
        objects[str(row)] = {"name": name, **box, "attributes": attributes, "relations": relations[row]}
    facts = {"image_id": regions.id, "source": graph and graph.source}
    return {"width": regions.width, "height": regions.height, **facts, "objects": objects}
