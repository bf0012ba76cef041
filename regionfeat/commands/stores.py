"""Commands that fill a store."""

from pathlib import Path
from typing import Any

import click

import regionfeat
from regionfeat.commands.options import PATH, device_option, overwrite_option
from regionfeat.console import PARTLY_DONE, shortened
from regionfeat.extract import settings as extraction

_EXTRACTION = extraction.ExtractionSettings()


@click.command()
@click.argument("images", nargs=-1, required=True, type=PATH)
@click.option("--out", required=True, type=PATH, metavar="STORE", help="The store to make or add to.")
@click.option(
    "--weights",
    default=_EXTRACTION.weights,
    metavar="W",
    help=f"A checkpoint file or folder, or {extraction.DETR_WEIGHTS} for the light detector.",
)
@click.option("--regions", default=_EXTRACTION.regions, metavar="N|MIN-MAX", help="Regions per image.")
@click.option("--size", default=_EXTRACTION.size, help="The short side, in pixels, that the detector sees.")
@click.option(
    "--engine",
    default=_EXTRACTION.engine,
    type=click.Choice(extraction.ENGINES),
    help="detectron2 is the slow reference.",
)
@click.option(
    "--precision",
    default=_EXTRACTION.precision,
    type=click.Choice(extraction.PRECISIONS),
    help="auto is the fastest arithmetic that agrees with fp32.",
)
@click.option(
    "--dtype", default=_EXTRACTION.dtype, type=click.Choice(extraction.FEATURE_DTYPES), help="How features are stored."
)
@device_option
@click.option("--shard-size", default=extraction.SHARD_SIZE, help="The most images in one shard.")
@click.option("--root", type=PATH, metavar="DIR", help="Name images by their paths below this folder.")
@overwrite_option
@click.pass_context
def extract(ctx: click.Context, /, images: tuple[Path, ...], out: Path, **options: Any) -> None:
    """Store each image's regions and scene graph.

    IMAGES are folders, image files, or .txt files with a path on each line.
    """
    report = regionfeat.extract_images(images, out, **options)
    for line in shortened([f"{failure.id}: {failure.reason}" for failure in report.failed]):
        click.echo(f"Failed: {line}", err=True)
    others = {"already stored": report.already_stored, "failed": len(report.failed), "not images": report.skipped}
    counts = [f"{report.extracted:,} extracted", *(f"{count:,} {what}" for what, count in others.items() if count)]
    click.echo(f"{out}: {', '.join(counts)}")
    ctx.exit(PARTLY_DONE if report.failed else 0)
