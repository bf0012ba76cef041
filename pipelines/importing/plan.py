"""Checks that the files and the store go together, and runs the import."""

import os
from pathlib import Path

from msgspec.structs import replace

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.exchange.formats import export_gaps, find_feature_files
from regionfeat.data.io.files import output_path
from regionfeat.data.io.locations import Paths, local_path, local_paths
from regionfeat.data.manifests.folders import STORE
from regionfeat.data.manifests.schemas import LabelNames, StoreManifest
from regionfeat.data.regions import Labels
from regionfeat.data.store.defaults import SHARD_SIZE, require_shard_size
from regionfeat.data.store.gaps import StoreJob, store_gaps
from regionfeat.data.store.index import fold_journal, folding
from regionfeat.data.store.numbering import require_numbering
from regionfeat.data.store.reader import Store
from regionfeat.extract.images.image_file import printable
from regionfeat.extract.images.photo_sizes import PhotoSizes
from regionfeat.extract.weights.finding import read_labels
from regionfeat.graphs.relations.source import RelationSource
from regionfeat.pipelines.importing.origin import (
    commonest_shape,
    first_intact,
    is_same_import,
    origin_of,
    require_same_features,
)
from regionfeat.pipelines.importing.rows import Importer, ImportReport, misfit
from regionfeat.pipelines.relating import ImportedGraphs, OtherEdgesError, geometric_if_kept, replace_edges


def import_features(
    files: Paths,
    out: str | os.PathLike[str],
    *,
    source: str | None = None,
    labels: str | os.PathLike[str] | None = None,
    photos: str | os.PathLike[str] | None = None,
    numbers: str | None = None,
    relations: str | os.PathLike[str] | None = None,
    shard_size: int = SHARD_SIZE,
    overwrite: bool = False,
) -> ImportReport:
    """Store every intact row of some feature files, whose layout is recognised.

    Args:
        files: TSV, HDF5, npz, npy, LMDB or Parquet files, or folders of them.
        out: the store, which is made if need be.
        source: the features' name, and so the store's fingerprint. By default it is made from the files.
        labels: a folder with objects_vocab.txt and attributes_vocab.txt. Without names, labels are their numbers.
        photos: a folder of the photos, for sizes that the files lack. The store remembers it.
        numbers: "coco" or "visual-genome", where ids are bare numbers and the files' names do not say whose.
        relations: "builtin", "geometric" or a relation run, which gives labelled images their scene graphs.
        shard_size: the most images in one shard.
        overwrite: empty the store first.
    """
    require_shard_size(shard_size)
    require_numbering(numbers)
    out, given = output_path(out), local_paths(files, "the files to import")
    found = list({file.path: file for path in given for file in find_feature_files(path)}.values())
    sample = first_intact(found)
    origin = origin_of(found, sample, source, None if labels is None else read_labels(local_path(labels, "labels")))
    width, dtype = commonest_shape(sample)
    new = StoreManifest(
        complete=False,
        fingerprint=origin.fingerprint,
        weights=None,
        precision=None,
        dtype=dtype,
        feature_width=width,
        labels=LabelNames(*origin.labels),
        numbers=origin.numbers,
    )
    misfits = [misfit(regions, new) for regions in sample]
    if all(misfits):
        raise RegionfeatError(f"nothing could be imported. Image {sample[0].id}: {misfits[0]}")
    chosen = None if relations is None else RelationSource(relations)
    if chosen:
        chosen.require_suitable(origin.fingerprint, Labels(*origin.labels))
    photos = photos and os.path.abspath(local_path(photos, "photos"))
    sizes = PhotoSizes(Path(photos)) if photos else None
    gaps, sources = export_gaps(found, given), [printable(str(file.path)) for file in found]
    with STORE.claim(out) as manifest:
        if manifest and not overwrite:
            require_same_features(Store(out), new, found, sample)
        else:
            if manifest and is_same_import(out, origin.fingerprint, sample):
                new = replace(new, fingerprint=manifest.fingerprint)
                chosen = chosen or geometric_if_kept(out)
            STORE.clear(out)
            manifest = new
        if not sizes and manifest.photos and os.path.isdir(manifest.photos):
            sizes = PhotoSizes(Path(manifest.photos))
        manifest = replace(manifest, numbers=numbers or manifest.numbers, photos=photos or manifest.photos)
        names = list(map(os.path.basename, sources))
        (job := StoreJob(out, names)).begin(manifest, names, sources)
        fold_journal(out)
        with folding(out), job.withdrawn_on(OtherEdgesError):
            store = Store(out)
            importer = Importer(store, shard_size, sizes, ImportedGraphs(store, chosen, found[0].origin))
            report = importer.run(found)
        if chosen:
            replace_edges(out, chosen, shard_size)
        manifest = replace(manifest, guessed_sizes=importer.leaves_guessed_sizes())
        # What an earlier import found wrong at these paths has now been looked at again.
        roots = [Path(os.path.abspath(path)) for path in given]
        seen_again = dict.fromkeys(
            cause for cause in store_gaps(manifest) if any(map(Path(cause).is_relative_to, roots))
        )
        return report._replace(partial=list(job.end(manifest, seen_again | gaps | importer.unread).values()))
