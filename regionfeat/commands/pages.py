"""Commands that show what a model saw."""

import os
from pathlib import Path
from typing import Any

import click

import regionfeat
from regionfeat.commands.console import PARTLY_DONE, show
from regionfeat.commands.options import LOCAL_PATH, PATH, device_option, json_option
from regionfeat.pages.sampling import MOST_CAPTIONS, SAMPLE

_overwrite_option = click.option("--overwrite", is_flag=True, help="Replace the page.")


@click.command()
@click.argument("path", type=PATH, metavar="STORE|DATASET|RUN")
@click.option("--out", required=True, type=LOCAL_PATH, metavar="FILE.html", help="The page to write.")
@click.option("--sample", default=SAMPLE, metavar="N", help="How many images, or for a run questions, to show.")
@click.option("--seed", default=0, metavar="N", help="Chooses the sample.")
@click.option("--id", "ids", multiple=True, metavar="ID", help="Show this image instead. Can be repeated.")
@click.option(
    "--photos", type=LOCAL_PATH, metavar="FOLDER", help="The photos, if they have moved or the store is imported."
)
@click.option("--dataset", type=PATH, metavar="DATASET", help="A run's questions.  [default: its validation data]")
@device_option
@_overwrite_option
def view(path: Path, out: Path, **options: Any) -> None:
    """Write a page of regions, graphs or attention."""
    regionfeat.write_page(path, out, **options)
    click.echo(f"{out}: open it in a browser")


@click.command()
@click.argument("run", type=LOCAL_PATH)
@click.argument("image", type=LOCAL_PATH)
@click.argument("question")
@click.option("--html", type=LOCAL_PATH, metavar="FILE", help="Also write a page of where the head looked.")
@json_option
@click.option("--weights", metavar="W", help="The run's detector, if it has moved.")
@click.option("--parser", metavar="FOLDER", help="The run's spaCy model, if it is not an installed one.")
@click.option(
    "--relations", type=LOCAL_PATH, metavar="RUN", help="The relation run that gave its scene graphs their edges."
)
@device_option
@_overwrite_option
def ask(
    run: Path, image: Path, question: str, html: Path | None, as_json: bool, overwrite: bool, **options: Any
) -> None:
    """Answer a question about a new photo."""
    from regionfeat.pages.rendering import require_free

    if html:
        require_free(html, overwrite)
    reply = regionfeat.ask_question(run, image, question, **options)
    if reply.unknown_words:
        click.echo(f"The run never met these words: {', '.join(reply.unknown_words)}", err=True)
    if reply.unread_words:
        click.echo(f"The run reads only the first {len(reply.explanation.known)} words", err=True)
    if as_json:
        show(reply.facts(), as_json)
    else:
        click.echo(reply.answer)
    if html:
        regionfeat.write_page(reply, html, overwrite=overwrite)


@click.command()
@click.argument("run", type=LOCAL_PATH)
@click.argument("images", nargs=-1, required=True, type=LOCAL_PATH, metavar="IMAGE...")
@click.option(
    "--html", type=LOCAL_PATH, metavar="FILE", help="Also write a page of where the head looked for each word."
)
@click.option("--beam", type=int, metavar="N", help="The search's width.  [default: the run's]")
@json_option
@click.option("--weights", metavar="W", help="The run's detector, if it has moved.")
@device_option
@_overwrite_option
@click.pass_context
def caption(
    ctx: click.Context,
    /,
    run: Path,
    images: tuple[Path, ...],
    html: Path | None,
    as_json: bool,
    overwrite: bool,
    **options: Any,
) -> None:
    """Caption new photos, or folders of them."""
    from regionfeat.extract.images.image_file import printable  # which loads pyarrow
    from regionfeat.pages.rendering import require_free

    if html:
        require_free(html, overwrite)
    results: dict[str, list[dict[str, object]]] = {"captions": [], "failed": []}
    shown: list[Any] = []
    for photo in regionfeat.caption_images(run, images, **options):
        name = printable(os.path.relpath(photo.image) if photo.image.is_relative_to(Path.cwd()) else str(photo.image))
        if photo.caption is None:
            click.echo(f"Failed: {name}: {photo.problem}", err=True)
            results["failed"].append({"image": name, "reason": photo.problem})
            continue
        results["captions"].append({"image": name, "caption": photo.caption.text})
        if html and len(shown) < MOST_CAPTIONS:
            shown.append(photo)
        if not as_json:
            click.echo(f"{name}\t{photo.caption.text}")
    if not results["captions"]:
        raise regionfeat.RegionfeatError("no image could be read")
    if as_json:
        show(results, as_json)
    if html:
        regionfeat.write_page(shown, html, overwrite=overwrite)
        if len(shown) < len(results["captions"]):
            click.echo(f"{html} shows the first {len(shown)}", err=True)
    ctx.exit(PARTLY_DONE if results["failed"] else 0)
