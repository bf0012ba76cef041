"""Region features for annotated objects, from a store."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from regionfeat.data.annotations.boxes.annotated import AnnotatedImage
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.progress import progress
from regionfeat.data.store.compare import box_overlaps
from regionfeat.data.store.numbering import finder_in
from regionfeat.data.store.reader import Store
from regionfeat.graphs.relations.appearance import Reduction

_SAMPLED_IMAGES = 500
_SAME_OBJECT_IOU = 0.5

_log = logging.getLogger(__name__)


class StoredObjects:
    """Annotated images, joined to a store. An object takes the features of the region that overlaps it most."""

    def __init__(self, images: Sequence[AnnotatedImage], store: Store, prefix: str) -> None:
        found = finder_in(store, prefix).find_all(image.as_reference() for image in images)
        self._images, self._store = images, store
        self._ids = [found[image.reference] for image in images]
        self.stored = [image_id for image_id in self._ids if image_id]

    def require_any(self) -> None:
        if not self.stored:
            raise RegionfeatError(
                f"none of the annotated images, such as {self._images[0].reference}, is in {self._store.path}, whose "
                f"ids look like {next(iter(self._store))}. Extract them into it, or leave out --store"
            )

    def sample(self) -> Tensor:
        """The features of some of the images, (regions, D)."""
        chosen = self.stored[:: -(-len(self.stored) // _SAMPLED_IMAGES)]
        return torch.from_numpy(np.concatenate([self._store.features(image_id) for image_id in chosen])).float()

    def appearances(self, reduction: Reduction) -> Tensor:
        """(objects, components) in float16. That of an object with no region is zero, the mean."""
        counts = [len(image.boxes) for image in self._images]
        table, matched = torch.zeros(sum(counts), reduction.width, dtype=torch.float16), 0
        for image, image_id, rows in zip(progress(self._images, "images"), self._ids, table.split(counts), strict=True):
            if image_id and len(regions := self._store[image_id]):
                # The photo may have been resized since it was annotated.
                size = None if regions.size_is_guessed else image.size
                scale = np.divide((regions.width, regions.height), size) if size else np.ones(2)
                overlaps = box_overlaps(image.boxes * np.tile(scale, 2).astype(np.float32), regions.boxes)
                found = overlaps.max(axis=1) >= _SAME_OBJECT_IOU
                rows[found] = reduction(torch.from_numpy(regions.features[overlaps.argmax(axis=1)[found]])).half()
                matched += int(found.sum())
        _log.log(
            logging.INFO if 2 * matched > len(table) else logging.WARNING,
            "%s of %s images are in the store, and %s of %s objects have a region's features",
            *(f"{count:,}" for count in (len(self.stored), len(counts), matched, len(table))),
        )
        return table
