"""A flattened scene graph, tied to its image's boxes where it was made from them.

Things on a card are linked by keys: `r3` is row 3's region, and `n7` is a node that has no box.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from regionfeat.data.regions import Regions
from regionfeat.graphs.hypergraph import WordGraph, flatten_scene_graph
from regionfeat.pages.names import region_names, repeat_numbers


class Scene:
    """`prepared` is a row of a dataset's images, whose graph may be an annotated one. By default, the record's."""

    def __init__(self, regions: Regions | None, prepared: Mapping[str, Any] | None = None) -> None:
        stored = None if regions is None else regions.scene_graph
        graph = own = flatten_scene_graph(stored) if stored else WordGraph([], [])
        if prepared:
            graph = WordGraph(prepared["nodes"], list(map(tuple, prepared["edges"])))
        self.names = list(graph.nodes)
        self.rows = [thing.row for thing in stored.objects] if stored and graph == own else []
        self.keys = [f"r{row}" for row in self.rows] + [f"n{node}" for node in range(len(self.rows), len(self.names))]
        self.hyperedges: list[list[int]] = prepared["hyperedges"] if prepared else []

        # Objects come first, and the first edge leads to the first node that is not one.
        self.objects = range(graph.edges[0][1] if graph.edges else len(self.names))
        targets = {source: target for source, target in graph.edges if source not in self.objects}
        self.relations: list[tuple[int, int, int]] = []  # the nodes of the subject, the predicate and the object
        self.attributes: dict[int, list[int]] = defaultdict(list)
        for source, node in graph.edges:
            if node in targets:
                self.relations.append((source, node, targets[node]))
            elif source in self.objects:
                self.attributes[source].append(node)

        if regions is not None and self.rows:
            names = region_names(regions)
            self.names[: len(self.rows)] = [names[row].noun for row in self.rows]
        else:
            nouns = self.names[: len(self.objects)]
            for node, number in enumerate(repeat_numbers(nouns, len(nouns))):
                self.names[node] += number

    def lit_together(self) -> list[set[int]]:
        """The rows of each relation and of each hyperedge."""
        groups = [*self.relations, *self.hyperedges]
        return [{self.rows[node] for node in nodes if node < len(self.rows)} for nodes in groups]
