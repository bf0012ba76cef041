"""`extract --relations`: gives a store's scene graphs other edges. It writes graph records only, and can be resumed."""

import logging
import os
from pathlib import Path

import pyarrow.compute as pc

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.locations import location
from regionfeat.data.io.progress import progress
from regionfeat.data.manifests.folders import STORE
from regionfeat.data.store.defaults import SHARD_SIZE, require_shard_size
from regionfeat.data.store.graph_origins import graph_origins
from regionfeat.data.store.index import fold_journal, folding
from regionfeat.data.store.reader import Store
from regionfeat.data.store.writer import StoreWriter
from regionfeat.graphs.defaults import GEOMETRIC
from regionfeat.graphs.relations.source import RelationSource

_log = logging.getLogger(__name__)


def relate_store(
    store: str | os.PathLike[str], relations: str | os.PathLike[str], *, shard_size: int = SHARD_SIZE
) -> int:
    """Replace the edges of a store's scene graphs, with no detector and no photo. Returns how many graphs changed.

    Args:
        store: an extracted or imported store whose regions have labels. Its features are left as they are.
        relations: a run from `train_relations`, or "geometric" to go back to edges from the boxes alone.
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
    find = edges.finder(store.labels)
    in_disk_order = pending.sort_by([("shard", "ascending"), ("offset", "ascending")])["id"].to_pylist()
    with folding(path), StoreWriter(path, shard_size) as writer:
        for image_id in progress(in_disk_order, "scene graphs"):
            regions = store[image_id]
            objects = regions.scene_graph.objects if regions.scene_graph else ()
            writer.replace_graph(store.entry(image_id), find(regions, objects), run)
    return len(pending)


def require_no_learned_edges(store: Store) -> None:
    """Before adding images whose edges will be geometric."""
    if learned := [origin for origin in graph_origins(store.index) if origin.source == "learned"]:
        raise RegionfeatError(
            f"the edges in {store.path} were {learned[0]}, and those of new images would not be. "
            f"Pass that run as --relations, or `--relations {GEOMETRIC}` to give all of them geometric edges"
        )
