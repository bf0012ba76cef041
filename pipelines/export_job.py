"""The worker's side of `export`: a part's records in; its files, and then a receipt for them, out."""

from pathlib import Path

from regionfeat.data.exchange.writing import Part, Writer
from regionfeat.data.files import NewFiles, read_json, write_json
from regionfeat.data.folders import RECEIPTS
from regionfeat.data.store import Store
from regionfeat.pipelines.job import Attempt, Job


class ExportJob(Job[Store, Part]):
    def __init__(self, store: Path, out: Path, writer: Writer) -> None:
        super().__init__()
        self.store, self.out, self.writer = store, out, writer

    def load_model(self) -> Store:
        return Store(self.store)

    def work(self, model: Store, unit: Part, attempt: Attempt) -> None:
        with NewFiles(self.out) as files:
            self.writer.write(unit, (model[image_id] for image_id in unit.image_ids), files)
        write_json(self._receipt(unit), files.sizes)
        attempt.advance(len(unit.image_ids))

    def is_done(self, part: Part) -> bool:
        """Whether the part was written, and its files are still whole."""
        return self._receipt(part).exists() and all(
            (self.out / name).exists() and (self.out / name).stat().st_size == size
            for name, size in read_json(self._receipt(part)).items()
        )

    def _receipt(self, part: Part) -> Path:
        return self.out / RECEIPTS / str(part.number)
