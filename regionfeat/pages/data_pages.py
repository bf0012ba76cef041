"""The pages of a store and of a dataset."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.io.tables import among
from regionfeat.data.manifests.fingerprint import Fingerprint
from regionfeat.data.store.reader import Store
from regionfeat.data.store.search import Match, find_matches
from regionfeat.pages.cards import Row, image_card, question_card
from regionfeat.pages.photos import PhotoFinder
from regionfeat.pages.rendering import Page
from regionfeat.pages.sampling import PageSettings, choose_images

_QUESTIONS_PER_IMAGE = 3  # of a sampled image; one that is named shows all


def store_page(path: Path, settings: PageSettings) -> Page:
    store = Store(path)
    matches: dict[str, Match] = {}
    if settings.label is None:
        image_ids, choice = choose_images(list(store), settings, path)
    else:
        matches, choice = _best_matches(store, settings.label, settings.sample)
        image_ids = list(matches)
    photos = PhotoFinder(store, settings.photos)
    cards = [
        image_card(regions, photos.photo(regions), match=matches.get(regions.id))
        for regions in map(store.__getitem__, image_ids)
    ]
    counts = dict.fromkeys(pc.min_max(store.index["regions"]).as_py().values())
    facts = {
        "Images": f"{len(store):,}",
        "Partial": "; ".join(store.gaps.values()) or None,
        "Failed": f"{len(store.failed):,}" if store.failed else None,
        "Regions": " to ".join(map(str, counts)) if store else None,
        "Features": f"{store.feature_width:,} {store.manifest.dtype}",
        **origin(store.manifest.fingerprint),
        "Scene graphs": ", ".join(store.index["graph_source"].drop_null().unique().to_pylist()) or "none",
        "Fingerprint": store.fingerprint,
    }
    return Page("store", store.path.name, facts, {"choice": choice, "cards": cards})


def _best_matches(store: Store, label: str, most: int) -> tuple[dict[str, Match], str]:
    found = find_matches(store, label)
    choice = f'Images that hold "{label}": {len(found):,} of {len(store):,}.'
    if found:
        shown = f"The first {most:,} are shown" if most < len(found) else "All are shown"
        choice += f" {shown}, best first, with only the matching regions boxed."
    return {match.id: match for match in found[:most]}, choice


def dataset_page(path: Path, settings: PageSettings) -> Page:
    dataset = Dataset(path)
    photos, images = PhotoFinder(dataset.store, settings.photos), dataset.images()
    image_ids, choice = choose_images(images["image"].to_pylist(), settings, path)
    prepared, questions = rows_by_image(images, image_ids), rows_by_image(dataset.examples(), image_ids)
    entries = []
    for image_id in image_ids:
        regions, asked = dataset.store[image_id], questions[image_id]
        shown = asked if settings.ids else settings.draw(asked, _QUESTIONS_PER_IMAGE)
        card = image_card(regions, photos.photo(regions), prepared[image_id][0])
        entries.append((card, list(map(question_card, shown)), len(asked)))
    annotations, preparation = dataset.manifest.annotations, dataset.manifest.preparation
    facts = {
        ("Captions" if dataset.task == "captioning" else "Questions"): f"{len(dataset):,}",
        "Images": f"{len(images):,}",
        "Partial": "; ".join(dataset.gaps) or None,
        "Format": annotations.format,
        "Split": annotations.split or None,
        **origin(dataset.manifest.fingerprint),
        "Scene graphs": preparation.scene_graphs or "none",
        "Parser": preparation.parser or "none",
        "Walks": f"{preparation.walks}, of up to {preparation.walk_length} nodes",
    }
    return Page("dataset", path.resolve().name, facts, {"choice": choice, "entries": entries, "task": dataset.task})


def origin(fingerprint: Fingerprint) -> dict[str, object]:
    """Where features came from. Never the weights' path, since pages are shared."""
    return {"Detector": fingerprint.detector, "Imported from": fingerprint.source}


def rows_by_image(table: pa.Table, image_ids: Sequence[str]) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = {image_id: [] for image_id in image_ids}
    for row in table.filter(among(table["image"], image_ids)).to_pylist():
        rows[row["image"]].append(row)
    return rows
