"""Commands that show what a model saw."""

import os
from pathlib import Path
from typing import Any

import click

import regionfeat
from regionfeat.commands.console import PARTLY_DONE, shortened, show
from regionfeat.commands.options import LOCAL_PATH, PATH, device_option, head_option, json_option
from regionfeat.data.errors import SettingError
from regionfeat.data.io.files import new_file_path
from regionfeat.pages.sampling import MOST_CAPTIONS, SAMPLE

_overwrite_option = click.option("--overwrite", is_flag=True, help="Replace the page.")


@click.command()
@click.argument("path", type=PATH, metavar="STORE|DATASET|RUN")
@click.option("--out", required=True, type=LOCAL_PATH, metavar="FILE.html", help="The page to write.")
@click.option("--sample", default=SAMPLE, metavar="N", help="How many images, or for a run questions, to show.")
@click.option("--seed", default=0, metavar="N", help="Chooses the sample.")
@click.option("--id", "ids", multiple=True, metavar="ID", help="Show this image instead. Can be repeated.")
@click.option("--label", metavar="NAME", help="Show a store's best matches instead, as `find` lists them.")
@click.option(
    "--photos", type=LOCAL_PATH, metavar="FOLDER", help="The photos, if they have moved or the store is imported."
)
@click.option("--dataset", type=PATH, metavar="DATASET", help="A run's questions.  [default: its validation data]")
@head_option
@device_option
@_overwrite_option
def view(path: Path, out: Path, **options: Any) -> None:
    """Write a page of regions, graphs or attention."""
    regionfeat.write_page(path, out, **options)
    click.echo(f"{out}: open it in a browser")


@click.command()
@click.argument("run", type=LOCAL_PATH)
@click.argument("image", type=LOCAL_PATH, metavar="IMAGE|TABLE")
@click.argument("question", required=False)
@click.option("--html", type=LOCAL_PATH, metavar="FILE", help="Also write a page of where the head looked.")
@click.option("--predictions", type=LOCAL_PATH, metavar="FILE", help="Write a table's answers to .csv or .parquet.")
@click.option("--column", multiple=True, metavar="FIELD=NAME", help="The table's column of images, questions or ids.")
@json_option
@head_option
@click.option("--weights", metavar="W", help="The run's detector, if it has moved.")
@click.option("--parser", metavar="FOLDER", help="The run's spaCy model, if it is not an installed one.")
@click.option(
    "--relations", type=LOCAL_PATH, metavar="RUN", help="The relation run that gave its scene graphs their edges."
)
@device_option
@click.option("--overwrite", is_flag=True, help="Replace the page or the predictions file.")
def ask(run: Path, image: Path, question: str | None, html: Path | None, **options: Any) -> None:
    """Answer a question about a new photo, or a table of them.

    A TABLE has a column of photos' paths and one of questions, and takes no QUESTION.
    """
    if question is None:
        if html:
            raise SettingError("--html is for one photo, followed by a question")
        _ask_table(run, image, **options)
    elif options.pop("predictions") or options.pop("column"):
        raise SettingError("--predictions and --column are for a table, which takes no question after it")
    else:
        _ask_one(run, image, question, html, **options)


def _ask_table(run: Path, table: Path, as_json: bool, **options: Any) -> None:
    from regionfeat.prediction.question_table import failure_in_words  # which loads pyarrow

    results = regionfeat.ask_table(run, table, **options)
    answers, failed = results["answers"], results["failed"]
    for line in shortened([f"Failed: {failure_in_words(row)}" for row in failed]):
        click.echo(line, err=True)
    if unknown := sum(bool(row["unknown_words"]) for row in answers):
        click.echo(f"Questions with words that the run never met: {unknown:,}; --json lists them", err=True)
    if cut := sum(bool(row["unread_words"]) for row in answers):
        click.echo(f"Questions that are longer than the run reads: {cut:,}", err=True)
    if as_json:
        show(results, as_json)
    elif options["predictions"]:
        click.echo(f"{options['predictions']}: answered {len(answers):,} of {len(answers) + len(failed):,} rows")
    else:
        for row in answers:
            click.echo("\t".join(" ".join(row[name].split()) for name in ("image", "question", "answer")))
    click.get_current_context().exit(PARTLY_DONE if failed else 0)


def _ask_one(
    run: Path, image: Path, question: str, html: Path | None, as_json: bool, overwrite: bool, **options: Any
) -> None:
    if html:
        new_file_path(html, "a page", overwrite)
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
@head_option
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

    if html:
        new_file_path(html, "a page", overwrite)
    results: dict[str, list[dict[str, object]]] = {"captions": [], "failed": []}
    shown: list[Any] = []
    for photo in regionfeat.caption_images(run, images, **options):
        path = Path(str(photo.image))
        name = printable(os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path))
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
