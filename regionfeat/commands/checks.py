"""Commands that report on what is already there."""

from pathlib import Path

import click

import regionfeat
from regionfeat.commands.console import FAILED, show, show_partial
from regionfeat.commands.options import PATH, json_option
from regionfeat.data.store.defaults import COMPARED_IMAGES


@click.command()
@click.argument("path", type=PATH, metavar="STORE|DATASET|RUN")
@json_option
def inspect(path: Path, as_json: bool) -> None:
    """Say what a store, dataset or run holds."""
    show(regionfeat.describe(path), as_json)


@click.command()
@click.argument("path", type=PATH, metavar="STORE|DATASET|RUN")
@click.option("--repair", is_flag=True, help="Rebuild a store's lost or damaged index, manifest and label files.")
@click.pass_context
def verify(ctx: click.Context, /, path: Path, repair: bool) -> None:
    """Read every record, and name each damaged file."""
    report = regionfeat.verify(path, repair=repair)
    for file in report.rebuilt:
        click.echo(f"Rebuilt: {file}")
    for lack in report.not_restored:
        click.echo(f"Not restored: {lack}")
    for damage in report.damage:
        lost = f": {len(damage.images):,} images, such as {damage.images[0]}" if damage.images else ""
        click.echo(f"Damaged: {damage.file} {damage.problem}{lost}")
    is_run = report.kind not in ("store", "dataset")
    if not report.damage:
        show_partial(report.partial)
        click.echo(f"{path}: its files are intact" if is_run else f"{path}: all {report.images:,} images are intact")
        return
    if report.kind == "store" and not repair and not any(damage.images for damage in report.damage):
        click.echo("Every image is intact. Restore the files from a copy, or `merge` into a new store.", err=True)
        ctx.exit(FAILED)
    if report.images or report.kind == "store":
        again = "`extract` or `import` again to redo just those images"
    else:
        again = "training command with --overwrite" if is_run else "`prepare` again"
    click.echo(f"Restore the files from a copy, or run the same {again}.", err=True)
    ctx.exit(FAILED)


@click.command()
@click.argument("first", type=PATH, metavar="STORE")
@click.argument("second", type=PATH, metavar="STORE")
@click.option("--sample", default=COMPARED_IMAGES, help="The most images to compare; 0 is all.")
@json_option
def compare(first: Path, second: Path, sample: int, as_json: bool) -> None:
    """Say whether two stores hold the same regions and features."""
    facts = regionfeat.compare_stores(first, second, sample=sample)
    show(facts if as_json else {name: value for name, value in facts.items() if name != "verdict"}, as_json)
    if not as_json:
        click.echo(f"\n{click.wrap_text(facts['verdict'])}")
