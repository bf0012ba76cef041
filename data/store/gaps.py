"""What a store still lacks. A job that ends well closes only its own gaps, and never those of another job."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from regionfeat.data.io.files import remove
from regionfeat.data.io.locations import is_url
from regionfeat.data.io.tables import among, read_table, write_table
from regionfeat.data.manifests.folders import PENDING, STORE
from regionfeat.data.manifests.schemas import StoreManifest
from regionfeat.data.store.index import journal_files

# Why a store is not whole, by cause: one of these two, a stopped pipeline, or the path of an unfinished input.
Gaps = dict[str, str]
JOB, PARTS = "job", "parts"
STOPPED = "a job was stopped before it had stored every image"

_PIPELINE = "pipeline:"
_PENDING_SCHEMA = pa.schema({"id": pa.string(), "source": pa.string()})


def store_gaps(manifest: StoreManifest) -> Gaps:
    return manifest.gaps or ({} if manifest.complete else {JOB: STOPPED})


def with_gaps(manifest: StoreManifest, gaps: Gaps) -> StoreManifest:
    return replace(manifest, complete=not gaps, gaps=gaps)


def missing_parts(parts: Iterable[str]) -> Gaps:
    """From the shares that a store holds, such as "3/8"."""
    held = [tuple(map(int, part.split("/"))) for part in parts]
    for count in sorted({count for _, count in held}):
        numbers = {number for number, of in held if of == count}
        if len(numbers) < count:
            first = min(set(range(1, len(numbers) + 2)) - numbers)
            return {PARTS: f"{count - len(numbers)} of the {count} parts are missing, such as {first}/{count}"}
    return {}


def pipeline_gap(image_id: str) -> Gaps:
    """A user's pipeline cannot list its inputs beforehand, so it is known by one of them."""
    return {_PIPELINE + image_id: f"a Beam pipeline that was given {image_id} was stopped before its end"}


def pipelines_among(manifest: StoreManifest, image_ids: Iterable[str]) -> dict[str, None]:
    """The stopped pipelines that a job given these images takes the place of, as `StoreJob.end` takes them."""
    known_by = {cause.removeprefix(_PIPELINE) for cause in manifest.gaps if cause.startswith(_PIPELINE)}
    return {_PIPELINE + image_id: None for image_id in known_by.intersection(image_ids if known_by else ())}


class StoreJob:
    """Notes in a claimed store which inputs a job is about to read, until it has read them."""

    def __init__(self, store: Path, settled: Iterable[str] | None = None, archives: Iterable[str] = ()) -> None:
        """This job accounts for the ids `settled` and the paths `archives`. A stopped job's others stay pending."""
        self._store, self._others = store, _PENDING_SCHEMA.empty_table()
        self._before: StoreManifest | None = None
        self._pending_before = self._others
        if settled is not None and (store / PENDING).exists():
            self._pending_before = pending = read_table(store / PENDING)
            others = pending.filter(
                pc.invert(pc.or_(among(pending["id"], settled), among(pending["source"], archives)))
            )
            self._others = others.filter(pa.array(map(_is_still_wanted, others["source"].to_pylist()), pa.bool_()))

    def begin(self, manifest: StoreManifest, ids: Sequence[str], sources: Sequence[str]) -> None:
        self._before = manifest
        STORE.write_manifest(self._store, with_gaps(manifest, {**store_gaps(manifest), JOB: STOPPED}))
        self._write(pa.concat_tables([self._others, pa.table([ids, sources], schema=_PENDING_SCHEMA)]))

    @contextmanager
    def withdrawn_on(self, *refusals: type[Exception]) -> Iterator[None]:
        """Undo `begin` if the job's inputs are refused before it has stored any."""
        try:
            yield
        except refusals:
            if self._before and not journal_files(self._store):
                self._write(self._pending_before)
                STORE.write_manifest(self._store, self._before)
            raise

    def end(self, manifest: StoreManifest, inputs: Mapping[str, str | None] = {}) -> Gaps:
        """`inputs` holds, for each input that can lack something, what it lacks or None. Returns all that is left."""
        gaps = {**store_gaps(manifest), **inputs, JOB: None}
        if gaps.get(PARTS):
            gaps[PARTS] = missing_parts(manifest.parts).get(PARTS)
        if len(self._others):
            example = self._others["id"][0]
            gaps[JOB] = f"another job was stopped with {len(self._others):,} files to go, such as {example}"
        left = {cause: reason for cause, reason in gaps.items() if reason}
        self._write(self._others)
        STORE.write_manifest(self._store, with_gaps(manifest, left))
        return left

    def _write(self, pending: pa.Table) -> None:
        if len(pending):
            write_table(self._store / PENDING, pending)
        else:
            remove(self._store / PENDING)


def _is_still_wanted(source: str) -> bool:
    """A file that has left its folder was deleted. A folder that is gone may only have moved."""
    if is_url(source) or "::" in source:  # One in a bucket or an archive would cost a request or a scan to look for.
        return True
    return os.path.lexists(source) or not os.path.isdir(os.path.dirname(source))
