"""An image's records with fewer regions or narrower features, and the fingerprint that stands for them."""

import dataclasses
import logging
from collections.abc import Callable
from functools import cache

import numpy as np
import pyarrow.compute as pc
from msgspec.structs import replace

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.manifests.fingerprint import Fingerprint
from regionfeat.data.regions import OPTIONAL_COLUMNS, Labels, Regions, SceneGraph
from regionfeat.data.store.copying import Records
from regionfeat.data.store.graph_origins import GraphOrigin
from regionfeat.data.store.index import Entry
from regionfeat.data.store.reader import Store
from regionfeat.data.store.records import decode_regions, decode_scene_graph, encode_regions, encode_scene_graph
from regionfeat.extract.settings import region_limits
from regionfeat.graphs.relations.source import RelationSource
from regionfeat.graphs.scene import region_scores
from regionfeat.pipelines.relating import graph_confidence

_log = logging.getLogger(__name__)


class Cut:
    """Keeps at most `most` of each of a store's images' regions, in `dtype`. None leaves either as it is."""

    def __init__(self, store: Store, most: int | None, dtype: str | None) -> None:
        fingerprint, self._labels = store.manifest.fingerprint, store.labels
        self._limits = region_limits(fingerprint.regions or "")
        largest = pc.max(store.index["regions"]).as_py() or 0
        self._most = most if most and most < largest else None
        self.dtype = dtype or store.manifest.dtype
        self.changes_records = bool(self._most) or self.dtype != store.manifest.dtype
        self.fingerprint = self._fingerprint(fingerprint, most)
        if most and most > largest:
            _log.warning("No image has more than %s regions, so each keeps all of its own", largest)
        self._confidence = graph_confidence(fingerprint)
        self._graph_maker = cache(lambda origin: _graph_maker(origin, store.labels, self._confidence))
        self._warn_once = cache(_log.warning)

    def __call__(self, entry: Entry, records: Records) -> tuple[Entry, Records]:
        record, graph = records
        regions = decode_regions(record, entry.id, self._labels, None)
        if self._most and len(regions) > self._most:
            rows = self._best_rows(regions)
            whole, regions = regions, _with_rows(regions, rows)
            if graph:
                origin = GraphOrigin(str(entry.graph_source), entry.graph_run)
                graph = self._graph(graph, origin, whole, regions, np.arange(len(whole))[rows].tolist())
        if regions.features.dtype.name != self.dtype:
            with np.errstate(over="raise"):
                try:
                    regions = dataclasses.replace(regions, features=regions.features.astype(self.dtype))
                except FloatingPointError:
                    raise RegionfeatError(
                        f"{entry.id} has features too large for {self.dtype}; leave out --dtype, or --drop the image"
                    ) from None
        return entry._replace(regions=len(regions)), (encode_regions(regions), graph)

    def _fingerprint(self, fingerprint: Fingerprint, most: int | None) -> Fingerprint:
        if most and self._limits:  # The best 50 of `36-100` are what `36-50` gives.
            fewest, most = (min(limit, most) for limit in self._limits)
            return replace(fingerprint, regions=f"{fewest}-{most}" if fewest < most else str(most))
        return replace(fingerprint, best=self._most) if self._most else fingerprint

    def _best_rows(self, regions: Regions) -> slice | np.ndarray:
        if self._limits:  # An extraction's rows are ranked, even if an export has since lost the scores that did it.
            return slice(self._most)
        if regions.scores is None:
            self._warn_once("These regions have no scores, so the first %s of each image are kept", self._most)
        return regions.best_rows(self._most)

    def _graph(
        self, record: bytes | bytearray, origin: GraphOrigin, whole: Regions, kept: Regions, rows: list[int]
    ) -> bytes | bytearray:
        confident = np.flatnonzero(region_scores(whole) >= self._confidence).tolist()
        if (make := self._graph_maker(origin)) is None:
            self._warn_once(
                "The graphs are %s, which is not at hand, so they keep the edges of their kept rows", origin
            )
        elif not set(confident) <= set(rows):
            return encode_scene_graph(make(kept))
        elif rows[-1] == len(rows) - 1:  # Nothing that it was made from has gone, or moved.
            return record
        return encode_scene_graph(_restricted(decode_scene_graph(record), rows))


def _graph_maker(origin: GraphOrigin, labels: Labels, confidence: float) -> Callable[[Regions], SceneGraph] | None:
    """None if graphs of this origin cannot be made here."""
    source = RelationSource.of(origin)
    return source.graph_maker(labels, confidence) if source else None


def _with_rows(regions: Regions, rows: slice | np.ndarray) -> Regions:
    columns = {name: getattr(regions, name) for name in ("features", "boxes", *OPTIONAL_COLUMNS)}
    return dataclasses.replace(regions, **{name: kept[rows] for name, kept in columns.items() if kept is not None})


def _restricted(graph: SceneGraph, rows: list[int]) -> SceneGraph:
    new = {old: row for row, old in enumerate(rows)}
    objects = tuple(thing._replace(row=new[thing.row]) for thing in graph.objects if thing.row in new)
    relations = tuple(
        edge._replace(subject=new[edge.subject], object=new[edge.object])
        for edge in graph.relations
        if edge.subject in new and edge.object in new
    )
    return SceneGraph(graph.source, objects, relations)
