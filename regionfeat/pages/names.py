"""What a region is called, everywhere on its card. "horse?" is an unsure name, and "cup #2" is the second cup."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regionfeat.data.regions import Regions
from regionfeat.graphs.scene import ATTRIBUTE_CONFIDENCE, region_scores

# Detectors differ in what a confidence means. Between these two, the scene graph's weakest object sets the bar.
_NEVER_SURE, _ALWAYS_SURE = 0.2, 0.5
_FAINTEST_ATTRIBUTE = 0.1


class Name(NamedTuple):
    noun: str
    attributes: list[str]
    confidence: float | None  # the detector's, in the noun

    @property
    def phrase(self) -> str:
        return " ".join([*self.attributes, self.noun])


def region_names(regions: Regions) -> list[Name]:
    """By row."""
    things = {thing.row: thing for thing in regions.scene_graph.objects} if regions.scene_graph else {}
    detected, confidences = regions.objects, regions.scores if regions.object_scores is None else regions.object_scores
    bar = min(max(graph_floor(regions), _NEVER_SURE), _ALWAYS_SURE)
    nouns = [things[row].name or noun if row in things else noun for row, noun in enumerate(detected)]
    order = sorted(best_first(regions), key=lambda row: row not in things)
    numbers = dict(zip(order, repeat_numbers([nouns[row] for row in order], len(things)), strict=True))
    names = []
    for row, (noun, attribute) in enumerate(zip(nouns, regions.attributes, strict=True)):
        confidence = float(confidences[row]) if confidences is not None and noun and noun == detected[row] else None
        unsure = confidence is not None and confidence < bar
        attributes = list(things[row].attributes) if row in things else []
        sureness = 0 if regions.attribute_scores is None else regions.attribute_scores[row]
        if attribute and not attributes and not unsure and sureness >= _FAINTEST_ATTRIBUTE:
            attributes = [attribute if sureness >= ATTRIBUTE_CONFIDENCE else f"{attribute}?"]
        text = noun + ("?" if unsure else "") + numbers[row] if noun else f"region {row}"
        names.append(Name(text, attributes, confidence))
    return names


def repeat_numbers(nouns: Sequence[str], nodes: int) -> list[str]:
    """What to write after each. The first `nodes` are in the graph, and one that is alone there needs no number."""
    in_graph, seen, numbers = Counter(nouns[:nodes]), Counter[str](), []
    for noun in nouns:
        seen[noun] += 1
        numbers.append(f" #{seen[noun]}" if seen[noun] > 1 or in_graph[noun] > 1 else "")
    return numbers


def best_first(regions: Regions) -> list[int]:
    """An imported store's rows are in no order."""
    return list(map(int, np.argsort(-region_scores(regions), kind="stable")))


def graph_floor(regions: Regions) -> float:
    """The score of the scene graph's weakest object. A better region may yet be no object, if it repeats one."""
    things = regions.scene_graph.objects if regions.scene_graph else ()
    return float(region_scores(regions)[[thing.row for thing in things]].min(initial=np.inf))
