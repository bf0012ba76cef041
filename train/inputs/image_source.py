"""What batching needs to know about images. A dataset is one such source, and a photo just extracted is another."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from regionfeat.data.regions import Regions, SceneGraph


class FeatureSource(Protocol):
    def regions_alone(self, image_id: str, /) -> Regions: ...

    def scene_graph(self, image_id: str, /) -> SceneGraph | None: ...

    def fetch(self, image_ids: Iterable[str], regions: bool, graphs: bool) -> None: ...


class ImageSource(Protocol):
    @property
    def store(self) -> FeatureSource: ...

    def images(self, columns: Sequence[str], /) -> pa.Table: ...


@dataclass(frozen=True)
class OnePhoto:
    """`scene` is its row of a dataset's image columns from `nodes` on. A blind head needs no `regions`."""

    regions: Regions | None
    scene: pa.Table

    @property
    def store(self) -> FeatureSource:
        return self

    def regions_alone(self, _image_id: str) -> Regions:
        assert self.regions is not None
        return self.regions

    def scene_graph(self, _image_id: str) -> SceneGraph | None:
        return self.regions.scene_graph if self.regions else None

    def fetch(self, image_ids: Iterable[str], regions: bool, graphs: bool) -> None:
        """It is in memory."""

    def images(self, columns: Sequence[str]) -> pa.Table:
        return self.scene.append_column("image", pa.array(["photo"])).select(columns)
