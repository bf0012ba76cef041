"""Commands that pick images out of a store."""

import json
from pathlib import Path
from typing import Any

import click

import regionfeat
from regionfeat.commands.console import PARTLY_DONE, shortened, show_partial
from regionfeat.commands.options import PATH, json_option, overwrite_option, shard_size_option
from regionfeat.data.store.defaults import MIN_SCORE

_min_score = click.option(
    "--min-score", default=MIN_SCORE, help="The least score of each object and attribute in the label."
)


@click.command()
@click.argument("store", type=PATH)
@click.argument("words", nargs=-1, required=True, metavar="LABEL")
@_min_score
@json_option
def find(store: Path, words: tuple[str, ...], min_score: float, as_json: bool) -> None:
    """List the images that hold a label, best first.

    LABEL is an object (dog), an attribute (red), both ("red car") or a relation ("man riding horse").
    """
    from regionfeat.data.manifests.folders import STORE
    from regionfeat.data.manifests.schemas import partial_fact
    from regionfeat.data.store.gaps import store_gaps

    images = regionfeat.find_images(store, " ".join(words), min_score=min_score)
    gaps = list(store_gaps(STORE.read_manifest(store)).values())
    if as_json:
        click.echo(json.dumps({"images": images, **partial_fact(gaps)}))
        return
    if images:
        click.echo("\n".join(images))
    show_partial(gaps)
    click.echo(f"{len(images):,} {'image' if len(images) == 1 else 'images'}", err=True)


@click.command()
@click.argument("store", type=PATH)
@click.option("--out", required=True, type=PATH, metavar="STORE", help="The store to make or finish.")
@click.option("--keep", type=PATH, metavar="FILE", help="Take only these images, one on each line.")
@click.option("--drop", type=PATH, metavar="FILE", help="Leave out these images, and every trace of them.")
@click.option("--label", metavar="NAME", help="Take only the images that `find` gives for this.")
@_min_score
@click.option("--regions", type=int, metavar="N", help="Keep at most the best N regions of each image.")
@click.option("--dtype", type=click.Choice(["float16"]), help="Narrow the features.")
@shard_size_option
@overwrite_option
@click.pass_context
def select(ctx: click.Context, /, store: Path, out: Path, **options: Any) -> None:
    """Make a store from part of another."""
    report = regionfeat.select_images(store, out, **options)
    for name in shortened(report.missing):
        click.echo(f"Not in the store: {name}", err=True)
    show_partial(report.partial)
    others = {"already stored": report.already_stored, "left out": report.left_out}
    others |= {"not found": len(report.missing), "had failed": len(report.failed)}
    counts = [f"{count:,} {what}" for what, count in others.items() if count]
    click.echo(", ".join([f"{out}: {report.copied:,} copied", *counts]))
    ctx.exit(PARTLY_DONE if report.missing or report.partial else 0)
