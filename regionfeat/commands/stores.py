"""Commands that fill a store, or write it out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import regionfeat
from regionfeat.commands.console import PARTLY_DONE, shortened, show_partial
from regionfeat.commands.options import (
    LOCAL_PATH,
    PATH,
    BeamCommand,
    given_settings,
    options_of,
    overwrite_option,
    partial_option,
    shard_size_option,
)
from regionfeat.data.annotations.records import NUMBERINGS
from regionfeat.extract.settings import DETR_WEIGHTS, VISUAL_GENOME_WEIGHTS, ExtractionSettings


@click.command(cls=BeamCommand)
@click.argument("images", nargs=-1, type=PATH)
@click.option("--out", required=True, type=PATH, metavar="STORE", help="The store to make or add to.")
@options_of(ExtractionSettings)
@click.option(
    "--boxes",
    multiple=True,
    type=PATH,
    metavar="FILE",
    help="Use these boxes as the regions: COCO, Visual Genome, GQA, YOLO, Pascal VOC, Open Images, a store or a table.",
)
@click.option(
    "--relations",
    metavar="builtin|geometric|RUN",
    help="What gives all the store's scene graphs their edges.  [default: the store's own, or builtin]",
)
@shard_size_option
@click.option("--root", type=PATH, metavar="DIR", help="Name images by their paths below this folder.")
@click.option("--part", metavar="I/N", help="Take only the Ith of N stable shares of the images; see `merge`.")
@overwrite_option
@click.pass_context
def extract(ctx: click.Context, /, images: tuple[Path, ...], out: Path, **options: Any) -> None:
    """Store each image's regions and scene graph.

    IMAGES are folders, image files, .zip, .tar or .parquet files, or .txt files with a path on each line. They and
    STORE may be URLs, such as s3://bucket/prefix. With --relations they can be left out, and
    only the store's edges are replaced.
    """
    if not images:
        _relate(ctx, out, options)
        return
    settings = given_settings(ExtractionSettings, options)
    report = regionfeat.extract_images(images, out, **options, **settings)
    failed = [f"{failure.id}: {failure.reason}" for failure in report.failed]
    others = {"already stored": report.already_stored, "failed": len(failed), "not images": report.skipped}
    others["left out, having no boxes"] = report.without_boxes
    others["given new edges"] = report.related
    _account(ctx, f"{out}: {report.extracted:,} extracted", others, failed, report.partial)


def _relate(ctx: click.Context, out: Path, options: dict[str, Any]) -> None:
    relations, shard_size = options.pop("relations"), options.pop("shard_size")
    if relations is None:
        raise click.UsageError("Give IMAGES, or --relations to replace only the store's edges.")
    if idle := [f"--{name}" for name in options if ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE]:
        click.echo(f"With no IMAGES, these have no effect: {', '.join(idle)}", err=True)
    click.echo(f"{out}: {regionfeat.relate_store(out, relations, shard_size=shard_size):,} given new edges")


@click.command("import")
@click.argument("files", nargs=-1, required=True, type=PATH, metavar="FILES_OR_FOLDER...")
@click.option("--out", required=True, type=PATH, metavar="STORE", help="The store to make or add to.")
@click.option(
    "--source",
    metavar="NAME",
    help="What to call these features. Stores with one name are interchangeable.  [default: from the files]",
)
@click.option("--labels", type=PATH, metavar="DIR", help="A folder with objects_vocab.txt and attributes_vocab.txt.")
@click.option("--relations", metavar="builtin|geometric|RUN", help="As for `extract`, where the files have no graphs.")
@click.option("--photos", type=LOCAL_PATH, metavar="FOLDER", help="The photos, for image sizes that the files lack.")
@click.option(
    "--numbers", type=click.Choice(NUMBERINGS), help="Whose numbers the ids are.  [default: as the files' names say]"
)
@shard_size_option
@overwrite_option
@click.pass_context
def import_(ctx: click.Context, /, files: tuple[Path, ...], out: Path, **options: Any) -> None:
    """Make a store from TSV, HDF5, npz, npy, LMDB or Parquet features."""
    report = regionfeat.import_features(files, out, **options)
    others = {"already stored": report.already_stored, "repeated": report.repeated, "failed": len(report.failed)}
    _account(
        ctx,
        f"{out}: {report.imported:,} imported",
        others,
        [failure.reason for failure in report.failed],
        report.partial,
    )


@click.command(cls=BeamCommand)
@click.argument("source", type=PATH, metavar="STORE|DATASET")
@click.option(
    "--format",
    required=True,
    metavar="NAME",
    help="parquet, webdataset, tsv, lxmert-tsv, oscar-tsv, hdf5, npz, mmf-lmdb or scene-graphs.",
)
@click.option("--out", required=True, type=PATH, metavar="FOLDER", help="The folder to write or finish.")
@click.option(
    "--layout",
    metavar="NAME",
    help="hdf5: fixed, adaptive or m2. npz: plain, openvqa, openvqa-gqa, captioning or uniter. mmf-lmdb: vilbert.",
)
@click.option(
    "--weights", metavar="W", help="The detector whose classifier gives class probabilities.  [default: the store's]"
)
@click.option("--renumber", is_flag=True, help="Number the images from 0, where the format cannot hold their ids.")
@click.option("--features/--no-features", default=True, help="parquet and webdataset can leave the features out.")
@partial_option
@shard_size_option
@overwrite_option
def export(source: Path, format: str, out: Path, **options: Any) -> None:
    """Write a store or a dataset in another tool's format."""
    report = regionfeat.export(source, format, out, **options)
    show_partial(report.partial)
    already = f", {report.already_written:,} of them already written" if report.already_written else ""
    click.echo(f"{out}: {report.rows:,} {report.unit} as {format}{already}")


@click.command()
@click.argument("stores", nargs=-1, required=True, type=PATH, metavar="STORE...")
@click.option("--out", required=True, type=PATH, metavar="STORE", help="The store to make or add to.")
@shard_size_option
@overwrite_option
@click.pass_context
def merge(ctx: click.Context, /, stores: tuple[Path, ...], out: Path, **options: Any) -> None:
    """Join stores, packing small shards and dropping superseded records."""
    report = regionfeat.merge_stores(stores, out, **options)
    failed = [f"{failure.id}: {failure.reason}" for failure in report.failed]
    others = {"already stored": report.already_stored, "had failed": len(failed)}
    _account(ctx, f"{out}: {report.copied:,} copied", others, failed, report.partial)


@click.command()
@click.option("--out", required=True, type=PATH, metavar="WEIGHTS", help="The folder to give to `extract --weights`.")
@click.option("--weights", default=VISUAL_GENOME_WEIGHTS, metavar="W", help=f"Or {DETR_WEIGHTS}, or a file.")
@click.option("--overwrite", is_flag=True, help="Replace files of the same names.")
def download(out: Path, **options: Any) -> None:
    """Gather weights and label names, for machines with no network."""
    click.echo(f"{out}: {', '.join(path.name for path in regionfeat.download_weights(out, **options))}")


def _account(ctx: click.Context, done: str, others: dict[str, int], failed: list[str], partial: Sequence[str]) -> None:
    for line in shortened(failed):
        click.echo(f"Failed: {line}", err=True)
    show_partial(partial)
    click.echo(", ".join([done, *(f"{count:,} {what}" for what, count in others.items() if count)]))
    ctx.exit(PARTLY_DONE if failed or partial else 0)
