"""`find`: the images of a store that hold a label."""

from typing import NamedTuple

from regionfeat.data.store.reader import Store


class Match(NamedTuple):
    id: str
    score: float
    rows: tuple[int, ...]  # the regions that matched


def find_matches(store: Store, label: str, min_score: float = 0.2) -> list[Match]:
    """The images that hold `label`, best first."""
    matches = []
    for image_id in store:
        regions = store.regions_alone(image_id)
        scores = [1.0] * len(regions) if regions.object_scores is None else regions.object_scores.tolist()
        named = (row for row, name in enumerate(regions.objects) if name.casefold() == label.casefold())
        if rows := tuple(row for row in named if scores[row] >= min_score):
            matches.append(Match(image_id, max(scores[row] for row in rows), rows))
    return sorted(matches, key=lambda match: -match.score)
