"""Where a store's scene graphs came from. One head's learned edges are never used together with any others."""

from typing import TYPE_CHECKING, NamedTuple

from regionfeat.data.errors import RegionfeatError

if TYPE_CHECKING:  # `Extractor` needs no pyarrow.
    import pyarrow as pa


class GraphOrigin(NamedTuple):
    source: str
    run: str | None  # the relation run's id. An imported graph may be learned and lack one.

    def __str__(self) -> str:
        return f"{self.source} by {self.run}" if self.run else self.source


def graph_origins(*indexes: "pa.Table") -> list[GraphOrigin]:
    """The distinct origins among some rows of store indexes."""
    found = {
        GraphOrigin(row["graph_source"], row["graph_run"])
        for index in indexes
        for row in index.group_by(["graph_source", "graph_run"], use_threads=False).aggregate([]).to_pylist()
        if row["graph_source"]
    }
    return sorted(found, key=str)


def require_unmixed(origins: list[GraphOrigin], whose: str) -> None:
    if len(origins) > 1 and any(origin.source == "learned" for origin in origins):
        raise RegionfeatError(
            f"the scene graphs of {whose} are mixed: {', '.join(map(str, origins))}. Make them alike with "
            "`regionfeat extract --out STORE --relations builtin`, or `geometric` or a run of yours"
        )
