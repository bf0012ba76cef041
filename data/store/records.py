"""The bytes of a store's two kinds of record. `docs/formats.md` describes them."""

import json
import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from regionfeat.data.io.json_stream import decode_json
from regionfeat.data.regions import (
    OPTIONAL_COLUMNS,
    GraphSource,
    GraphToCome,
    Labels,
    Regions,
    Relation,
    SceneGraph,
    SceneObject,
)

# Width, height, regions, feature width, bytes per feature, a bit per optional column, whether the size is a guess.
_HEADER = struct.Struct("<7I4x")  # 32 bytes keep arrays aligned.


class EncodedImage(NamedTuple):
    """An image's two records, and what the index says of them."""

    regions: bytes
    rows: int
    graph: bytes | None
    graph_source: str | None


def encode_image(regions: Regions) -> EncodedImage:
    graph = regions.scene_graph
    return EncodedImage(
        encode_regions(regions), len(regions), graph and encode_scene_graph(graph), graph and graph.source
    )


def encode_regions(regions: Regions) -> bytes:
    present, columns = 0, [regions.boxes.astype("<f4")]
    for bit, (name, dtype) in enumerate(OPTIONAL_COLUMNS.items()):
        if (column := getattr(regions, name)) is not None:
            present |= 1 << bit
            columns.append(column.astype(dtype))
    features = regions.features.astype(regions.features.dtype.newbyteorder("<"), copy=False)
    size = regions.width, regions.height
    header = _HEADER.pack(*size, *features.shape, features.itemsize, present, regions.size_is_guessed)
    return b"".join([header, *(column.tobytes() for column in columns), np.ascontiguousarray(features).data])


def decode_regions(record: bytes | bytearray, image_id: str, labels: Labels, scene_graph: GraphToCome) -> Regions:
    """The arrays are views of `record`."""
    width, height, count, feature_width, itemsize, present, guessed = _HEADER.unpack_from(record)
    boxes = np.ndarray((count, 4), "<f4", record, _HEADER.size)
    offset = _HEADER.size + boxes.nbytes
    columns: dict[str, Any] = {"size_is_guessed": bool(guessed)}
    for bit, (name, dtype) in enumerate(OPTIONAL_COLUMNS.items()):
        if present >> bit & 1:
            columns[name] = np.ndarray(count, dtype, record, offset)
            offset += count * dtype.itemsize
    features = np.ndarray((count, feature_width), f"<f{itemsize}", record, offset)
    return Regions(image_id, width, height, features, boxes, labels=labels, scene_graph=scene_graph, **columns)


def encode_scene_graph(graph: SceneGraph) -> bytes:
    return json.dumps(graph._asdict(), separators=(",", ":")).encode()


def decode_scene_graph(record: bytes | bytearray) -> SceneGraph:
    return scene_graph_from(**decode_json(record))


def scene_graph_from(
    source: GraphSource, objects: Iterable[Sequence[Any]], relations: Iterable[Sequence[Any]]
) -> SceneGraph:
    """From lists of plain values, each in its record's order."""
    things = tuple([SceneObject(row, name, tuple(attributes)) for row, name, attributes in objects])
    return SceneGraph(source, things, tuple(map(Relation._make, relations)))
