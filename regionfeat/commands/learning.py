"""Commands that lead from a store to a run."""

from pathlib import Path
from typing import Any

import click

import regionfeat
from regionfeat.commands.console import PARTLY_DONE, show_partial
from regionfeat.commands.options import (
    LOCAL_PATH,
    PATH,
    BeamCommand,
    device_option,
    given_settings,
    options_of,
    overwrite_option,
)
from regionfeat.data.annotations.formats import FORMATS
from regionfeat.data.manifests.run_files import score_in_words
from regionfeat.pipelines.prepare.choices import PreparationSettings
from regionfeat.pipelines.runners.process_tuning import load_torch_for_heads
from regionfeat.train.settings import Settings


@click.command(cls=BeamCommand)
@click.argument("store", type=PATH)
@click.argument("annotations", nargs=-1, required=True, type=LOCAL_PATH)
@click.option("--out", required=True, type=PATH, metavar="DATASET", help="The dataset to make.")
@click.option("--split", metavar="NAME", help="Which split to read, or a file of image names.")
@click.option("--format", type=click.Choice(list(FORMATS)), help="[default: recognised from the files]")
@click.option(
    "--column",
    multiple=True,
    metavar="FIELD=NAME",
    help="Which of a table's columns holds the image, question, answer, caption, id, type or split.",
)
@click.option("--shares", metavar="train=0.8,val=0.2", help="Divide the images by their ids; --split takes one part.")
@options_of(PreparationSettings)
@click.option("--vectors", type=LOCAL_PATH, metavar="FILE", help="A GloVe text file.  [default: the parser's vectors]")
@click.option(
    "--scene-graphs",
    multiple=True,
    type=PATH,
    metavar="FILE",
    help="GQA's or Visual Genome's, in place of the store's.",
)
@click.option("--exclude", multiple=True, type=PATH, metavar="DATASET", help="Leave out this dataset's photos.")
@overwrite_option
@click.pass_context
def prepare(ctx: click.Context, /, store: Path, annotations: tuple[Path, ...], out: Path, **options: Any) -> None:
    """Join questions or captions to a store, with trees and hyperedges.

    ANNOTATIONS are a data set's own files or folder, as published; or a table in CSV, TSV, JSON, JSON Lines,
    Parquet or .xlsx.
    """
    choices = given_settings(PreparationSettings, options)
    report = regionfeat.prepare_dataset(store, annotations, out, **options, **choices)
    show_partial(report.partial)
    lost = f"; {len(report.without_image):,} more have no image in the store" if report.without_image else ""
    flawed = f"; {len(report.flawed):,} broken or unanswered left out" if report.flawed else ""
    excluded = f"; {report.excluded:,} more are excluded" if options["exclude"] else ""
    click.echo(f"{out}: {report.examples:,} {report.unit} on {report.images:,} images{excluded}{lost}{flawed}")
    ctx.exit(PARTLY_DONE if lost or flawed else 0)


def _pairs(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if malformed := [value for value in values if "=" not in value]:
        raise click.BadParameter(f"{malformed[0]!r} is not KEY=VALUE")
    return dict(value.split("=", 1) for value in values)


@click.command()
@click.argument("datasets", nargs=-1, required=True, type=PATH, metavar="DATASET...")
@click.option(
    "--head",
    metavar="NAME|FILE.py:CLASS",
    help="For questions: topdown, topdown-relu, coattention, coattention-alternating or han. "
    "For captions: topdown-caption, show-attend-tell or semantic-attention.",
)
@click.option("--out", required=True, type=LOCAL_PATH, metavar="RUN", help="The run to start or resume.")
@click.option("--val", type=PATH, metavar="DATASET", help="Chooses the best checkpoint.  [default: held-out images]")
@options_of(Settings)
@click.option(
    "--answers",
    multiple=True,
    type=PATH,
    metavar="FILE|RUN|DATASET",
    help="Fix the answers.  [default: the commonest]",
)
@click.option("--init", type=LOCAL_PATH, metavar="RUN", help="Fine-tune this run; a captioner, self-critically.")
@click.option("--config", type=LOCAL_PATH, metavar="FILE", help="A TOML file of settings.")
@click.option("--set", "overrides", multiple=True, callback=_pairs, metavar="KEY=VALUE", help="Any other setting.")
@device_option
@click.option("--workers", default=1, metavar="N", help="Processes that share each batch, each on its own GPU.")
@overwrite_option
def train(datasets: tuple[Path, ...], out: Path, overrides: dict[str, str], **options: Any) -> None:
    """Train a head on one or more datasets."""
    load_torch_for_heads()
    settings = overrides | given_settings(Settings, options)
    report = regionfeat.train_head(datasets, out=out, settings=settings, **options)
    score = f", with validation {words}" if (words := score_in_words(report.val_accuracy, report.val_cider)) else ""
    if report.validated_on_training_photos:
        score += ", on photos that it was trained on"
    click.echo(f"{out}: kept epoch {report.best_epoch} of {report.epochs}{score}")
