"""The driver's side of `export`: checks that the format can hold the data, plans the parts and runs the job."""

import json
import logging
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from regionfeat.data.annotations.records import UNITS
from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.exchange.formats import WRITERS, writer_of
from regionfeat.data.exchange.receipts import FINAL, is_receipted, write_receipt
from regionfeat.data.exchange.writing import DRAFT_SUFFIX, ExportPart, OneFileWriter, Writer
from regionfeat.data.io.files import (
    NewFiles,
    digest,
    output_path,
    publish,
    read_json,
    remove,
    temporary_path,
)
from regionfeat.data.io.locations import is_remote, location
from regionfeat.data.manifests.fingerprint import require_same
from regionfeat.data.manifests.folders import DATASET, EXPORT, IMAGE_IDS, RECEIPTS, kind_name, staged
from regionfeat.data.manifests.schemas import ExportManifest, ExportSettings, Origin
from regionfeat.data.store.defaults import SHARD_SIZE, require_shard_size
from regionfeat.data.store.graph_origins import graph_origins, require_unmixed
from regionfeat.data.store.numbering import store_numbering
from regionfeat.data.store.reader import Store
from regionfeat.extract.weights.finding import Weights
from regionfeat.pipelines.export.job import ExportJob
from regionfeat.pipelines.export.weights import choose_weights
from regionfeat.pipelines.runners.runner import RunnerOptions, open_runner, showing_progress

_SCENE_COLUMNS = ("nodes", "edges", "hyperedges")

_log = logging.getLogger(__name__)


class ExportReport(NamedTuple):
    rows: int
    unit: str  # what a row is: "images", "questions" or "captions"
    already_written: int
    partial: list[str]  # why the source is not whole, if it is not


def export(
    source: str | os.PathLike[str],
    format: str,
    out: str | os.PathLike[str],
    *,
    layout: str | None = None,
    weights: str | os.PathLike[str] | None = None,
    shard_size: int = SHARD_SIZE,
    renumber: bool = False,
    features: bool = True,
    partial: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    beam_options: Sequence[str] = (),
    overwrite: bool = False,
) -> ExportReport:
    """Write a store or a dataset in another tool's format.

    Args:
        source: a store, or for "parquet" and "webdataset" also a dataset.
        format: "parquet", "webdataset", "tsv", "lxmert-tsv", "oscar-tsv", "hdf5", "npz", "mmf-lmdb" or
            "scene-graphs".
        out: the folder to write, or to finish.
        layout: one of the format's layouts, for "hdf5", "npz" and "mmf-lmdb".
        weights: the detector whose classifier gives class probabilities. By default it is the store's own.
        shard_size: the most images or questions in a part.
        renumber: number the images from 0, and list their ids in image_ids.jsonl.
        features: False leaves them out of "parquet" and "webdataset".
        partial: export a store that is not finished. The export then says so.
        workers: how many worker processes. By default the work is done in this one.
        scheduler: the address of a Dask scheduler, whose workers are then used.
        beam_options: flags for another of Beam's runners.
        overwrite: replace an export that is already there.
    """
    if format not in WRITERS:
        raise SettingError(f"format must be one of {', '.join(WRITERS)}, not {format!r}")
    require_shard_size(shard_size)
    dataset = Dataset(source) if kind_name(location(source)) == DATASET.name else None
    if dataset and (renumber or not WRITERS[format].takes_questions):
        raise SettingError("a dataset exports only to parquet or webdataset, and with its own ids")
    store, out = dataset.store if dataset else Store(source), output_path(out)
    if dataset is None:
        store.require_finished(partial)
    if dataset is None and not partial:
        require_unmixed(graph_origins(store.index), str(store.path))  # as after a stopped `extract --relations`
    if not store:
        raise RegionfeatError(f"{store.path} holds no images")
    writer = writer_of(format, layout)(store, layout, features)
    runner_options = RunnerOptions(workers, scheduler, beam_options)
    one_worker = isinstance(writer, OneFileWriter) and (writer.one_worker or is_remote(out))
    if one_worker and (workers or scheduler or beam_options):
        _log.info("%s takes one writer at a time, so it is written by this process", format)
        runner_options = RunnerOptions()
    image_ids = dataset.image_of_each_example() if dataset else list(store)
    names = list(map(str, range(len(image_ids)))) if renumber else writer.names(image_ids)
    if writer.lacks and store.index["graph_source"].null_count < len(store):
        _log.info("%s has no place for %s", format, writer.lacks)
    if store.manifest.guessed_sizes:
        _log.warning("Some image sizes are guesses, which other tools will take as fact. See `import --photos`")
    if detector := choose_weights(store, writer, weights):
        writer.classes = 1 + len(detector.labels.objects)

    records = digest([(image_id, store.checksums(image_id)) for image_id in dict.fromkeys(image_ids)])
    questions = dataset.digest() if dataset else None
    sha256 = detector.sha256() if detector else None
    settings = ExportSettings(format, writer.layout, shard_size, renumber, features, records, questions, sha256)
    # A dataset lacks the questions that were left out, and still has every image that it names.
    lacking = dataset.manifest.partial if dataset else tuple(store.gaps.values())
    gaps, part_count = dataset.gaps if dataset else store.omissions(), math.ceil(len(image_ids) / shard_size)
    origin = Origin(store.manifest.fingerprint, (*store.labels,), store_numbering(store), lacking, part_count)
    runs = [graphs.run for graphs in graph_origins(store.index)]
    origin = replace(
        origin, guessed_sizes=store.manifest.guessed_sizes, relation_run=runs[0] if len(runs) == 1 else None
    )
    manifest = ExportManifest(complete=False, partial=tuple(gaps), settings=settings, origin=origin)
    parts = list(_parts(store, image_ids, names, shard_size, origin))

    def write_into(folder: Path) -> int:
        EXPORT.write_manifest(folder, manifest)
        written = _write(store, dataset, writer, detector, folder, parts, runner_options)
        if renumber:
            with NewFiles(folder) as files, files.create(IMAGE_IDS).open("w") as file:
                file.writelines(
                    json.dumps({"number": n, "id": image_id}) + "\n" for n, image_id in enumerate(image_ids)
                )
        EXPORT.write_manifest(folder, replace(manifest, complete=True))
        return written

    with EXPORT.claim(out) as existing:
        if existing and overwrite:
            with staged(out) as replacement:
                written = write_into(replacement)
                EXPORT.replace(out, replacement, _own_files(out, existing))
        else:
            if existing:
                problem, cure = f"{out} holds another export", "Use another --out, or --overwrite"
                require_same(existing.settings, settings, problem, cure)
            written = write_into(out)
    unit = "images" if dataset is None else f"{UNITS[dataset.task]}s"
    return ExportReport(len(image_ids), unit, len(image_ids) - written, gaps)


def _parts(store: Store, image_ids: list[str], names: list[str], size: int, origin: Origin) -> Iterator[ExportPart]:
    counts, first_region = store.index["regions"].to_numpy(), 0
    for number, start in enumerate(range(0, len(image_ids), size)):
        rows = slice(start, start + size)
        yield ExportPart(number, image_ids[rows], names[rows], start, first_region, origin)
        first_region += int(counts[rows].sum())


def _with_questions(parts: list[ExportPart], dataset: Dataset) -> Iterator[ExportPart]:
    """Each question comes with its image's flattened scene graph."""
    blocks, images = dataset.example_blocks(), dataset.images(["image", *_SCENE_COLUMNS]).combine_chunks()
    image_rows = {image_id: row for row, image_id in enumerate(images["image"].to_pylist())}
    held, first_held = next(blocks), 0
    for part in parts:
        while part.first_row + len(part.names) > first_held + len(held):
            done = min(part.first_row - first_held, len(held))
            held, first_held = pa.concat_tables([held[done:], next(blocks)]).combine_chunks(), first_held + done
        # Taken rather than sliced: a slice would be sent to its worker with the whole table behind it.
        questions = held.take(
            pa.array(range(part.first_row - first_held, part.first_row - first_held + len(part.names)))
        )
        questions, scenes = questions.drop_columns("number"), images.take([image_rows[i] for i in part.image_ids])
        for name in _SCENE_COLUMNS:
            questions = questions.append_column(f"scene_{name}", scenes[name])
        yield part._replace(questions=questions)


def _own_files(out: Path, manifest: ExportManifest) -> list[Path]:
    patterns = (*WRITERS[manifest.settings.format].patterns, f".*{DRAFT_SUFFIX}")
    receipted = [out / name for receipt in (out / RECEIPTS).glob("*") for name in read_json(receipt)]
    return receipted + [path for pattern in patterns for path in out.glob(pattern)]


def _write_here_and_upload(
    store: Store, writer: OneFileWriter, weights: Weights | None, out: Path, parts: list[ExportPart]
) -> int:
    """An object cannot be filled a part at a time."""
    (here := temporary_path(out)).mkdir()
    try:
        rows = _write(store, None, writer, weights, here, parts, RunnerOptions())
        for name in writer.patterns:
            for file in sorted((here / name).iterdir()) if (here / name).is_dir() else [here / name]:
                publish(file, out / str(file.relative_to(here)))
    finally:
        remove(here)
    write_receipt(out, FINAL, writer.patterns)
    return rows


def _write(
    store: Store,
    dataset: Dataset | None,
    writer: Writer,
    weights: Weights | None,
    out: Path,
    parts: list[ExportPart],
    runner_options: RunnerOptions,
) -> int:
    """Write what is missing, and return its count of rows."""
    receipts = out / RECEIPTS
    if isinstance(writer, OneFileWriter):
        names = [name for part in parts for name in part.names]
        if is_receipted(out, FINAL):
            remove(writer.draft(out))
            return 0
        if is_remote(out):
            return _write_here_and_upload(store, writer, weights, out, parts)
        remove(out / writer.file_name)
        # `receipts` is made once the draft is whole.
        if not (receipts.exists() and writer.is_intact(writer.draft(out))):
            remove(receipts)
            remove(writer.draft(out))
            writer.begin(writer.draft(out), store, names)
    receipts.mkdir(exist_ok=True)

    job = ExportJob(store.path, out.resolve(), writer, weights)
    pending = [part for part in parts if not is_receipted(out, part.number)]
    rows = sum(len(part.names) for part in pending)
    if pending:
        units = _with_questions(pending, dataset) if dataset else pending
        with open_runner(runner_options) as runner, showing_progress(job, len(pending), "parts"):
            runner.run(job, units)
    if isinstance(writer, OneFileWriter):
        with NewFiles(out) as files:
            writer.finish(writer.draft(out), names, files)
        if not (out / writer.file_name).exists():
            publish(writer.file_in(writer.draft(out)), out / writer.file_name)
        write_receipt(out, FINAL, writer.patterns)
        remove(writer.draft(out))
    return rows
