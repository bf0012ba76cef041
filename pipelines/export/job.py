"""The worker's side of `export`: a part's records in; its files, and then a receipt for them, out."""

from pathlib import Path

from regionfeat.data.exchange.probabilities import Classifier
from regionfeat.data.exchange.receipts import is_receipted, write_receipt
from regionfeat.data.exchange.writing import ExportPart, Writer
from regionfeat.data.io.files import NewFiles
from regionfeat.data.manifests.folders import RECEIPTS
from regionfeat.data.store.reader import Store
from regionfeat.extract.weights.finding import Weights
from regionfeat.pipelines.export.weights import load_classifier
from regionfeat.pipelines.runners.job import Job, Outcome

Model = tuple[Store, Classifier | None]


class ExportJob(Job[Model, ExportPart]):
    most_units_sent = 500

    def __init__(self, store: Path, out: Path, writer: Writer, weights: Weights | None) -> None:
        super().__init__()
        self.store, self.out, self.writer, self.weights = store, out, writer, weights

    def load_model(self) -> Model:
        return Store(self.store), load_classifier(self.weights) if self.weights else None

    def work(self, model: Model, unit: ExportPart) -> Outcome:
        store, classifier = model
        if not is_receipted(self.out, unit.number):
            records = (store[image_id] for image_id in unit.image_ids)
            with NewFiles(self.out) as files:
                self.writer.write(unit._replace(classifier=classifier), records, files)
            write_receipt(self.out, unit.number, files.names)
        return Outcome(len(unit.image_ids))

    def items_written(self) -> int:
        return len(list((self.out / RECEIPTS).glob("*[0-9]")))
