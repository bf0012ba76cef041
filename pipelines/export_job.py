"""The worker's side of `export`: a part's records in; its files, and then a receipt for them, out."""

from collections.abc import Iterable
from pathlib import Path

from regionfeat.data.exchange.mmf import data_file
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
        write_receipt(self.out, unit.number, files.names)
        attempt.advance(len(unit.image_ids))


def write_receipt(out: Path, part: int | str, names: Iterable[str]) -> None:
    write_json(out / RECEIPTS / str(part), {name: _size(out / name) for name in names})


def is_receipted(out: Path, part: int | str) -> bool:
    """Whether the part was written, and its files are still whole."""
    receipt = out / RECEIPTS / str(part)
    return receipt.exists() and all(_size(out / name) == size for name, size in read_json(receipt).items())


def _size(path: Path) -> int | None:
    file = data_file(path)
    return file.stat().st_size if file.exists() else None
