"""A store's commonest objects, for `inspect`, which must not take long on any store."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regionfeat.data.errors import DamagedError
from regionfeat.data.io.tables import among
from regionfeat.data.manifests.schemas import Facts
from regionfeat.data.store.defaults import MIN_SCORE
from regionfeat.data.store.label_index import LabelIndex, Piece
from regionfeat.data.store.postings import label_term, object_of
from regionfeat.data.store.reader import Store

_LABELS_SHOWN = 10
_MOST_SHARDS = 200
_MOST_SCANNED = 200  # images, where there are no label files


def commonest_labels(store: Store) -> Facts:
    """How many images hold each, as `find` counts them; and in how many it looked, if that is a sample."""
    if not store.labels.objects or not store:
        return {}
    sample = store.index.select(["id", "shard", "slot", "graph_shard", "graph_slot"])
    for name in ("graph_shard", "graph_slot"):  # Graphs have no say here.
        sample = sample.drop_columns(name).append_column(name, pa.nulls(len(sample), sample[name].type))
    if len(shards := sample["shard"].unique().to_pylist()) > _MOST_SHARDS:
        sample = sample.filter(among(sample["shard"], _spread(shards, _MOST_SHARDS)))

    def count(piece: Piece) -> NDArray[Any]:
        _, postings = piece.between(label_term(0), label_term(len(store.labels.objects) - 1))
        confident = postings["term"][postings["score"] >= np.float32(MIN_SCORE)]
        return np.bincount(object_of(confident), minlength=len(store.labels.objects))

    index, looked_in = LabelIndex.of(store, sample), len(sample)
    counts, unread = index.read_files(count)
    if len(unread) > _MOST_SCANNED:
        counts, unread, looked_in = [], _spread(list(range(len(sample))), _MOST_SCANNED), _MOST_SCANNED
    try:
        totals = np.sum([*counts, *map(count, index.scan(unread))], axis=0)
    except DamagedError:  # The rest of what `inspect` says is most wanted of a damaged store.
        return {}
    commonest = np.argsort(-totals, kind="stable")[:_LABELS_SHOWN]
    facts: Facts = {"commonest_labels": {store.labels.objects[n]: int(totals[n]) for n in commonest if totals[n]}}
    return facts | ({"labels_counted_in": looked_in} if looked_in < len(store) else {})


def _spread(items: list[Any], count: int) -> list[Any]:
    return [items[number * len(items) // count] for number in range(count)]
