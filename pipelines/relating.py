"""Which edges a store's images get, and giving stored ones others. That writes graph records only, and resumes."""

import dataclasses
import logging
import os
from functools import cached_property
from pathlib import Path

import pyarrow.compute as pc

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.locations import location
from regionfeat.data.io.progress import progress
from regionfeat.data.manifests.fingerprint import Fingerprint
from regionfeat.data.manifests.folders import STORE
from regionfeat.data.manifests.schemas import Origin
from regionfeat.data.regions import Regions
from regionfeat.data.store.defaults import SHARD_SIZE, require_shard_size
from regionfeat.data.store.graph_origins import graph_origins, require_unmixed
from regionfeat.data.store.index import fold_journal, folding
from regionfeat.data.store.reader import Store
from regionfeat.data.store.writer import StoreWriter
from regionfeat.extract.detectors.families import FAMILIES, VISUAL_GENOME
from regionfeat.graphs.defaults import BUILTIN, GEOMETRIC
from regionfeat.graphs.relations.source import GraphMaker, RelationSource

_log = logging.getLogger(__name__)


class OtherEdgesError(RegionfeatError):
    """New images cannot be given edges like the store's."""


def relate_store(
    store: str | os.PathLike[str], relations: str | os.PathLike[str], *, shard_size: int = SHARD_SIZE
) -> int:
    """Replace the edges of a store's scene graphs, with no detector and no photo. Returns how many graphs changed.

    Args:
        store: an extracted or imported store whose regions have labels. Its features are left as they are.
        relations: "builtin", a run from `train_relations`, or "geometric" for edges from the boxes alone.
        shard_size: the most graphs in one shard.
    """
    require_shard_size(shard_size)
    edges, path = RelationSource(relations), location(store)
    STORE.read_manifest(path)  # or `claim` would take a missing store for one to be made
    with STORE.claim(path):
        return replace_edges(path, edges, shard_size)


def replace_edges(path: Path, edges: RelationSource, shard_size: int) -> int:
    """As `relate_store`, for the holder of the store's lock."""
    fold_journal(path)
    store = Store(path)
    edges.require_suitable(store.manifest.fingerprint, store.labels)
    graphs = store.index.filter(store.index["graph_source"].is_valid())
    if len(store) and not len(graphs):
        raise RegionfeatError(f"the regions in {path} have no labels, so there are no objects to relate")
    if lacking := len(store) - len(graphs):
        _log.warning("%s images have no labels, and so get no relations", f"{lacking:,}")
    source, run = edges.origin
    differs = pc.not_equal(graphs["graph_run"].fill_null(""), run or "")
    pending = graphs.filter(pc.or_(differs, pc.not_equal(graphs["graph_source"], source)))
    if not len(pending):
        return 0
    make_graph = edges.graph_maker(store.labels, graph_confidence(store.manifest.fingerprint))
    in_disk_order = pending.sort_by([("shard", "ascending"), ("offset", "ascending")])["id"].to_pylist()
    with folding(path), StoreWriter(path, shard_size) as writer:
        for image_id in progress(in_disk_order, "scene graphs"):
            writer.replace_graph(store.entry(image_id), make_graph(store.regions_alone(image_id)), run)
    return len(pending)


def graph_confidence(fingerprint: Fingerprint) -> float:
    """The score from which such regions are objects. An import is taken to be of the Visual Genome network."""
    return FAMILIES.get(fingerprint.detector or "", VISUAL_GENOME).graph_confidence


def edges_like_those_in(store: Store) -> RelationSource:
    """For images that are added to it."""
    origins = graph_origins(store.index)
    require_unmixed(origins, str(store.path))
    if not origins:
        return RelationSource.usual(store.labels)
    if (edges := RelationSource.of(origins[-1])) is None:
        raise OtherEdgesError(
            f"the edges in {store.path} were {origins[-1]}, and those of new images would not be. "
            f"Pass that run as --relations, or `--relations {BUILTIN}` to give all of them the built-in head's"
        )
    return edges


def geometric_if_kept(store: Path) -> RelationSource | None:
    """For a store that is made again from the same files, so that its datasets do not go stale."""
    old, geometric = Store(store), RelationSource(GEOMETRIC)
    return geometric if old.labels.objects and graph_origins(old.index) == [geometric.origin] else None


class ImportedGraphs:
    """An imported image keeps its own graph. Another with labels gets one like the store's, or the export's."""

    def __init__(self, store: Store, chosen: RelationSource | None, export: Origin | None) -> None:
        self._store, self._chosen, self._export = store, chosen, export
        self._own_run = export.relation_run if export else None

    @cached_property
    def _edges(self) -> RelationSource:
        if self._chosen:
            return self._chosen
        if self._export and not self._own_run and not len(self._store):
            return RelationSource(GEOMETRIC)
        return edges_like_those_in(self._store)

    @cached_property
    def _make_graph(self) -> GraphMaker:
        return self._edges.graph_maker(self._store.labels, graph_confidence(self._store.manifest.fingerprint))

    def with_graph(self, regions: Regions) -> tuple[Regions, str | None]:
        """And the relation run that gave its edges."""
        if graph := regions.scene_graph:
            return regions, self._own_run if graph.source == "learned" else None
        if regions.object_ids is None:
            return regions, None
        named = dataclasses.replace(regions, labels=self._store.labels)
        return dataclasses.replace(named, scene_graph=self._make_graph(named)), self._edges.origin.run
