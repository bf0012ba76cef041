"""`compare`: matches two stores' regions by box, and says whether their features agree."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regionfeat.data.annotations.image_ids import ImageFinder, image_stem
from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.io.progress import progress
from regionfeat.data.regions import Regions, as_float32
from regionfeat.data.store.defaults import COMPARED_IMAGES
from regionfeat.data.store.reader import Store

MATCHING_IOU = 0.85
SAME_COSINE = 0.999

_NEARLY_ALL = 95.0
_SOME = 20.0
_WORST_SHOWN = 3


class _Image(NamedTuple):
    """How one image's two records agree."""

    id: str
    regions: int  # the fewer of its two counts
    extra: int  # how many more the other record has
    matched: int
    cosines: NDArray[np.float64]  # of the matched pairs
    same_labels: list[bool]
    identical: bool
    other_size: bool

    @property
    def same(self) -> int:
        return int((self.cosines >= SAME_COSINE).sum())


def compare_stores(
    first: str | os.PathLike[str], second: str | os.PathLike[str], *, sample: int = COMPARED_IMAGES
) -> dict[str, Any]:
    """Counts, shares (0-100), cosines and a `verdict`, over a seeded `sample` of the shared images; 0 is all."""
    if sample < 0:
        raise SettingError(f"sample must be at least 0, not {sample}")
    stores = Store(first), Store(second)
    shared = _pair_images(*stores)
    chosen = np.sort(np.random.default_rng(0).permutation(len(shared))[: sample or None])
    pairs = progress((shared[number] for number in chosen), "images", len(chosen))
    images = [_compare(stores[0][ours], stores[1][theirs]) for ours, theirs in pairs]

    regions, matched, same = (sum(getattr(image, name) for image in images) for name in ("regions", "matched", "same"))
    cosines = np.concatenate([image.cosines for image in images])
    labels = [same for image in images for same in image.same_labels]
    differing = sorted((image for image in images if image.same < image.regions), key=lambda i: i.same / i.regions)
    facts = {
        "images": len(images),
        "images_in_both": len(shared),
        "only_in_first": len(stores[0]) - len(shared),
        "only_in_second": len(stores[1]) - len(shared),
        "regions": regions,
        "extra_regions": sum(image.extra for image in images),
        "matched_by_box": matched,
        "matched_percent": round(100 * matched / regions, 1),
        "same_regions": same,
        "same_percent": round(100 * same / regions, 1),
        "median_cosine": round(float(np.median(cosines)), 6) if len(cosines) else None,
        "lowest_cosine": round(float(cosines.min()), 6) if len(cosines) else None,
        "same_label_percent": round(100 * sum(labels) / len(labels), 1) if labels else None,
        "least_alike": [{"id": i.id, "same": f"{i.same} of {i.regions}"} for i in differing[:_WORST_SHOWN]],
    }
    return {**facts, "verdict": " ".join(_verdict(facts, images, stores))}


def _pair_images(first: Store, second: Store) -> list[tuple[str, str]]:
    """Each image is used once, and a closer match comes before a looser one."""
    pairs = {image_id: image_id for image_id in first if image_id in second}
    for loosely in (False, True):
        for forwards in (True, False):
            left = [i for i in first if i not in pairs], sorted(set(second) - set(pairs.values()))
            if all(left):
                found = _sole_matches(*(left if forwards else left[::-1]), loosely)
                pairs |= found if forwards else {ours: theirs for theirs, ours in found.items()}
    if not pairs:
        examples = (f"{store.path} has {next(iter(store), 'no images')}" for store in (first, second))
        raise RegionfeatError(f"no image is clearly in both stores: {', and '.join(examples)}")
    return sorted(pairs.items())


def _sole_matches(references: list[str], image_ids: list[str], by_stem: bool) -> dict[str, str]:
    finder, claims = ImageFinder(image_ids), dict[str, list[str]]()
    for reference in references:
        with suppress(RegionfeatError):  # It is ambiguous.
            if found := finder.find(image_stem(reference) if by_stem else reference, "any"):
                claims.setdefault(found, []).append(reference)
    return {claimants[0]: found for found, claimants in claims.items() if len(claimants) == 1}


def _compare(first: Regions, second: Regions) -> _Image:
    overlaps, cosines = box_overlaps(first.boxes, second.boxes), None
    if first.features.shape[1] == second.features.shape[1]:
        cosines = _directions(first) @ _directions(second).T  # (N, M)
    ours, theirs = _match(overlaps, overlaps if cosines is None else overlaps + (cosines >= SAME_COSINE))
    labels: list[bool] = []
    if first.object_ids is not None and second.object_ids is not None:
        named = first.labels.objects and second.labels.objects
        one, other = (np.array(r.objects) if named else np.asarray(r.object_ids) for r in (first, second))
        labels = (one[ours] == other[theirs]).tolist()
    return _Image(
        first.id,
        regions=min(len(first), len(second)),
        extra=abs(len(first) - len(second)),
        matched=len(ours),
        cosines=np.empty(0) if cosines is None else cosines[ours, theirs].astype(np.float64).clip(max=1),
        same_labels=labels,
        identical=np.array_equal(first.boxes, second.boxes) and np.array_equal(first.features, second.features),
        other_size=(first.width, first.height) != (second.width, second.height),
    )


def box_overlaps(first: NDArray[np.float32], second: NDArray[np.float32]) -> NDArray[np.float32]:
    """Intersection over union, (N, M). Equal boxes get 1, even if they have no area."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = sides.clip(min=0).prod(axis=2)
    ours, theirs = ((boxes[:, 2:] - boxes[:, :2]).clip(min=0).prod(axis=1) for boxes in (first, second))
    return np.where(
        (first[:, None] == second).all(axis=2), 1, shared / np.maximum(ours[:, None] + theirs - shared, 1e-9)
    )


def _directions(regions: Regions) -> NDArray[np.float32]:
    features = as_float32(regions.features) + np.float32(1e-12)  # so that two rows of zeros agree
    return features / np.linalg.norm(features, axis=1, keepdims=True)


def _match(overlaps: NDArray[Any], merits: NDArray[Any]) -> tuple[list[int], list[int]]:
    """Pairs of rows whose boxes overlap enough. The best go first, and each row is used once."""
    candidates = np.argwhere(overlaps >= MATCHING_IOU)
    pairs: dict[int, int] = {}
    for ours, theirs in candidates[np.argsort(-merits[tuple(candidates.T)], kind="stable")].tolist():
        if ours not in pairs and theirs not in pairs.values():
            pairs[ours] = theirs
    return list(pairs), list(pairs.values())


def _verdict(facts: dict[str, Any], images: list[_Image], stores: tuple[Store, Store]) -> Iterator[str]:
    counts = f"{facts['same_regions']:,} of {facts['regions']:,} regions"
    if stores[0].feature_width != stores[1].feature_width:
        yield f"Different detectors: their features are {stores[0].feature_width} and {stores[1].feature_width} wide."
    elif all(image.identical for image in images):
        yield "Identical: every box and every feature is equal."
    elif facts["same_percent"] >= _NEARLY_ALL:
        yield f"The same features: {counts} agree in box and feature."
    elif facts["same_percent"] >= _SOME and facts["median_cosine"] >= SAME_COSINE:
        yield (
            f"Partly the same: {counts} agree in box and feature. That is what one network gives under another "
            "rule for choosing regions, or with regressed boxes. The two are not interchangeable."
        )
    else:
        yield (
            f"Different features: only {counts} agree in box and feature. Suspect other weights, other photos, "
            "or other preprocessing, such as swapped colour channels or another size."
        )
    if resized := sum(image.other_size for image in images):
        yield f"{resized:,} images differ in size: were they resized or rotated, or are width and height swapped?"
    if facts["extra_regions"]:
        yield f"Where an image's counts differ, the smaller is judged, leaving out {facts['extra_regions']:,} regions."
    if facts["same_label_percent"] is not None and facts["same_label_percent"] < _SOME <= facts["same_percent"]:
        yield "The labels disagree even so: are their numbers off by one?"
