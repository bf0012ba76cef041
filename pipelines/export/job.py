"""The worker's side of `export`: a part's records in; its files, and then a receipt for them, out."""

from pathlib import Path

from regionfeat.data.exchange.receipts import is_receipted, write_receipt
from regionfeat.data.exchange.writing import ExportPart, Writer
from regionfeat.data.io.files import NewFiles
from regionfeat.data.manifests.folders import RECEIPTS
from regionfeat.data.store.reader import Store
from regionfeat.pipelines.runners.job import Job, Outcome


class ExportJob(Job[Store, ExportPart]):
    def __init__(self, store: Path, out: Path, writer: Writer) -> None:
        super().__init__()
        self.store, self.out, self.writer = store, out, writer

    def load_model(self) -> Store:
        return Store(self.store)

    def work(self, model: Store, unit: ExportPart) -> Outcome:
        if not is_receipted(self.out, unit.number):
            with NewFiles(self.out) as files:
                self.writer.write(unit, (model[image_id] for image_id in unit.image_ids), files)
            write_receipt(self.out, unit.number, files.names)
        return Outcome(len(unit.image_ids))

    def items_written(self) -> int:
        return len(list((self.out / RECEIPTS).glob("*[0-9]")))
