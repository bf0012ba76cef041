"""WebDataset's tar shards. A sample's key is its number, since a dot in a key would split it; its id is in its JSON."""

import io
import json
import tarfile
from collections.abc import Iterable

from regionfeat.data.exchange.npy import npy_bytes
from regionfeat.data.exchange.writing import ExportPart, Writer, described
from regionfeat.data.io.files import NewFiles
from regionfeat.data.manifests.folders import NUMBERED_PART
from regionfeat.data.regions import Regions


class WebDatasetWriter(Writer):
    patterns = (f"{NUMBERED_PART}.tar",)
    lacks = None
    takes_questions = True

    def write(self, part: ExportPart, records: Iterable[Regions], files: NewFiles) -> None:
        keys = [{"id": name} for name in part.names] if part.questions is None else part.questions.to_pylist()
        with tarfile.TarFile(files.create(f"part-{part.number:05}.tar"), "w", copybufsize=1 << 20) as archive:
            for number, (fields, regions) in enumerate(zip(keys, records, strict=True), start=part.first_row):
                members = {
                    "json": json.dumps(fields | described(regions)).encode(),
                    "boxes.npy": npy_bytes(regions.boxes),
                }
                if self.features:
                    members["features.npy"] = npy_bytes(regions.features)
                for suffix, content in members.items():
                    header = tarfile.TarInfo(f"{number:09}.{suffix}")
                    header.size = len(content)
                    archive.addfile(header, io.BytesIO(content))
