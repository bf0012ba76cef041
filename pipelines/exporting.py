"""The driver's side of `export`: checks that the format can hold the data, plans the parts and runs the job."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from regionfeat.data.annotations.questions import UNITS
from regionfeat.data.dataset import Dataset
from regionfeat.data.defaults import SHARD_SIZE, require_shard_size
from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.exchange.formats import WRITERS
from regionfeat.data.exchange.origin import Origin
from regionfeat.data.exchange.writing import DRAFT_SUFFIX, OneFileWriter, Part, Writer
from regionfeat.data.files import NewFiles, digest, publish, read_json, remove
from regionfeat.data.fingerprint import require_same
from regionfeat.data.folders import DATASET, EXPORT, IMAGE_IDS, RECEIPTS, kind_name
from regionfeat.data.progress import Progress
from regionfeat.data.store import Store
from regionfeat.pipelines.export_job import ExportJob, is_receipted, write_receipt
from regionfeat.pipelines.runner import Scale, open_runner

_FINAL = "final"  # the receipt for a format's one file
_SCENE_COLUMNS = ("nodes", "edges", "hyperedges")

_log = logging.getLogger(__name__)


class ExportReport(NamedTuple):
    rows: int
    unit: str  # what a row is: "images", "questions" or "captions"
    already_written: int


def export(
    source: str | os.PathLike[str],
    format: str,
    out: str | os.PathLike[str],
    *,
    layout: str | None = None,
    shard_size: int = SHARD_SIZE,
    renumber: bool = False,
    features: bool = True,
    workers: int | None = None,
    scheduler: str | None = None,
    beam_options: Sequence[str] = (),
    overwrite: bool = False,
) -> ExportReport:
    """Write a store or a dataset in another tool's format.

    Args:
        source: a store, or for "parquet" and "webdataset" also a dataset.
        format: "parquet", "webdataset", "tsv", "lxmert-tsv", "hdf5", "npz", "mmf-lmdb" or "scene-graphs".
        out: the folder to write, or to finish.
        layout: one of the format's layouts, for "hdf5" and "npz".
        shard_size: the most images or questions in a part.
        renumber: number the images from 0, and list their ids in image_ids.jsonl.
        features: False leaves them out of "parquet" and "webdataset".
        workers: how many worker processes. By default the work is done in this one.
        scheduler: the address of a Dask scheduler, whose workers are then used.
        beam_options: flags for another of Beam's runners.
        overwrite: replace an export that is already there.
    """
    if format not in WRITERS:
        raise SettingError(f"format must be one of {', '.join(WRITERS)}, not {format!r}")
    require_shard_size(shard_size)
    dataset = Dataset(source) if kind_name(Path(source)) == DATASET.name else None
    if dataset and (renumber or not WRITERS[format].takes_questions):
        raise SettingError("a dataset exports only to parquet or webdataset, and with its own ids")
    store, out = dataset.store if dataset else Store(source), Path(out)
    if not store:
        raise RegionfeatError(f"{store.path} holds no images")
    writer, scale = WRITERS[format](store, layout, features), Scale(workers, scheduler, beam_options)
    if isinstance(writer, OneFileWriter) and writer.one_worker and (workers or scheduler or beam_options):
        _log.info("%s takes one writer at a time, so it is written by this process", format)
        scale = Scale()
    image_ids = dataset.examples(["image"])["image"].to_pylist() if dataset else list(store)
    names = list(map(str, range(len(image_ids)))) if renumber else writer.names(image_ids)
    if writer.lacks and store.index["graph_source"].null_count < len(store):
        _log.info("%s has no place for %s", format, writer.lacks)

    settings = {"format": format, "layout": writer.layout, "shard size": shard_size, "renumber": renumber}
    records = digest([(image_id, store.checksums(image_id)) for image_id in dict.fromkeys(image_ids)])
    questions = dataset.digest() if dataset else None
    settings |= {"features": features, "the records' digest": records, "the questions' digest": questions}
    manifest: dict[str, Any] = {"settings": settings, "origin": Origin.of(store)._asdict()}
    with EXPORT.claim(out) as existing:
        if existing and not overwrite:
            problem, cure = f"{out} holds another export", "Use another --out, or --overwrite"
            require_same(existing["settings"], settings, problem, cure)
        elif existing:
            _clear(out, existing)
        EXPORT.write_manifest(out, {**manifest, "complete": False})
        written = _write(store, dataset, writer, out, list(_parts(store, image_ids, names, shard_size)), scale)
        if renumber:
            with NewFiles(out) as files, files.create(IMAGE_IDS).open("w") as file:
                file.writelines(
                    json.dumps({"number": n, "id": image_id}) + "\n" for n, image_id in enumerate(image_ids)
                )
        EXPORT.write_manifest(out, {**manifest, "complete": True})
    unit = "images" if dataset is None else f"{UNITS[dataset.task]}s"
    return ExportReport(len(image_ids), unit, len(image_ids) - written)


def _parts(store: Store, image_ids: list[str], names: list[str], size: int) -> Iterator[Part]:
    counts, first_region = store.index["regions"].to_numpy(), 0
    for number, start in enumerate(range(0, len(image_ids), size)):
        rows = slice(start, start + size)
        yield Part(number, image_ids[rows], names[rows], start, first_region)
        first_region += int(counts[rows].sum())


def _with_questions(parts: list[Part], dataset: Dataset) -> Iterator[Part]:
    """Each question comes with its image's flattened scene graph."""
    examples, images = dataset.examples().drop_columns("number"), dataset.images().combine_chunks()
    image_rows = pc.index_in(examples["image"], images["image"].combine_chunks())
    for part in parts:
        rows = pa.array(range(part.first_row, part.first_row + len(part.names)))
        questions, scenes = examples.take(rows), images.take(image_rows.take(rows))
        for name in _SCENE_COLUMNS:
            questions = questions.append_column(f"scene_{name}", scenes[name])
        yield part._replace(questions=questions)


def _clear(out: Path, manifest: dict[str, Any]) -> None:
    EXPORT.write_manifest(out, {**manifest, "complete": False})
    for receipt in (out / RECEIPTS).glob("*"):
        for name in read_json(receipt):
            if out.resolve() not in (out / name).resolve().parents:
                continue  # The folder may have come from someone else.
            remove(out / name)
            with suppress(OSError):  # Its folder goes too, once it is empty. `out` never is.
                (out / name).parent.rmdir()
    EXPORT.clear(out)
    for pattern in (*WRITERS[manifest["settings"]["format"]].patterns, f".*{DRAFT_SUFFIX}"):
        for path in out.glob(pattern):
            remove(path)


def _write(store: Store, dataset: Dataset | None, writer: Writer, out: Path, parts: list[Part], scale: Scale) -> int:
    """Write what is missing, and return its count of rows."""
    receipts = out / RECEIPTS
    if isinstance(writer, OneFileWriter):
        if is_receipted(out, _FINAL):
            remove(writer.draft(out))
            return 0
        remove(out / writer.file_name)
        if not (receipts.exists() and writer.draft(out).exists()):  # `receipts` is made once the draft is whole
            remove(receipts)
            remove(writer.draft(out))
            writer.begin(writer.draft(out), store)
    receipts.mkdir(exist_ok=True)

    job = ExportJob(store.path, out.resolve(), writer)
    pending = [part for part in parts if not is_receipted(out, part.number)]
    rows = sum(len(part.names) for part in pending)
    if pending:
        units = _with_questions(pending, dataset) if dataset else pending
        with open_runner(scale, out) as runner:
            runner.run(job, units, Progress(rows, "rows"))
    if isinstance(writer, OneFileWriter):
        with NewFiles(out) as files:
            writer.finish(writer.draft(out), [name for part in parts for name in part.names], files)
        if not (out / writer.file_name).exists():
            publish(writer.draft(out), out / writer.file_name)
        write_receipt(out, _FINAL, writer.patterns)
        remove(writer.draft(out))
    return rows
