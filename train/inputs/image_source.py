"""What batching needs to know about images. A dataset is one such source, and a photo just extracted is another."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regionfeat.data.regions import Regions, SceneGraph


class FeatureSource(Protocol):
    def features(self, image_id: str, most: int | None, /) -> NDArray[np.floating[Any]]: ...

    def scene_graph(self, image_id: str, /) -> SceneGraph | None: ...

    def fetch(self, image_ids: Iterable[str], regions: bool, graphs: bool) -> None: ...


class ImageSource(Protocol):
    @property
    def store(self) -> FeatureSource: ...

    def images(self, columns: Sequence[str], /) -> pa.Table: ...


class OnePhoto(NamedTuple):
    """`scene` is its row of a dataset's image columns from `nodes` on. A blind head needs no `regions`."""

    regions: Regions | None
    scene: pa.Table

    @property
    def store(self) -> FeatureSource:
        return self

    def features(self, _image_id: str, most: int | None) -> NDArray[np.floating[Any]]:
        assert self.regions is not None
        return self.regions.features[self.regions.best_rows(most)]

    def scene_graph(self, _image_id: str) -> SceneGraph | None:
        return self.regions.scene_graph if self.regions else None

    def fetch(self, image_ids: Iterable[str], regions: bool, graphs: bool) -> None:
        """It is in memory."""

    def images(self, columns: Sequence[str]) -> pa.Table:
        return self.scene.append_column("image", pa.array(["photo"])).select(columns)
