"""The commands. Each parses its arguments and calls one of the package's public functions."""

from pathlib import Path
from typing import Any

import click

import regionfeat
from regionfeat.console import PARTLY_DONE, WITHIN_A_COMMAND, Commands, shortened, show
from regionfeat.data.annotations.formats import FORMATS
from regionfeat.extract import settings as extraction
from regionfeat.graphs import settings as graphs

_PATH = click.Path(path_type=Path)
_EXTRACTION = extraction.ExtractionSettings()

_device = click.option("--device", metavar="D", help="cpu, cuda or cuda:N.  [default: a GPU if there is one]")
_overwrite = click.option("--overwrite", is_flag=True, help="Replace what is in --out, rather than resume it.")
_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="regionfeat")
def main() -> None:
    """Region features, scene graphs and attention heads.

    \b
    images --extract--> STORE --prepare--> DATASET --train--> RUN --evaluate--> score

    Running a command again resumes it. New here? Try `regionfeat demo`.
    """


@main.command()
@click.argument("images", nargs=-1, required=True, type=_PATH)
@click.option("--out", required=True, type=_PATH, metavar="STORE", help="The store to make or add to.")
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
@_device
@click.option("--shard-size", default=extraction.SHARD_SIZE, help="The most images in one shard.")
@click.option("--root", type=_PATH, metavar="DIR", help="Name images by their paths below this folder.")
@_overwrite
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


@main.command()
@click.argument("store", type=_PATH)
@click.argument("annotations", nargs=-1, required=True, type=_PATH)
@click.option("--out", required=True, type=_PATH, metavar="DATASET", help="The dataset to make.")
@click.option("--split", metavar="NAME", help="Which split to read, where there are several.")
@click.option("--format", type=click.Choice(list(FORMATS)), help="[default: recognised from the files]")
@click.option("--parser", default=graphs.PARSER, metavar="NAME|none", help="A spaCy model; none only tokenises.")
@click.option("--vectors", type=_PATH, metavar="FILE", help="A GloVe text file.  [default: the parser's vectors]")
@click.option("--walks", default=graphs.WALKS, help="Hyperedges per graph.")
@click.option("--walk-length", default=graphs.WALK_LENGTH, help="The most nodes in a hyperedge.")
@click.option(
    "--scene-graphs",
    multiple=True,
    type=_PATH,
    metavar="FILE",
    help="GQA's or Visual Genome's, in place of the store's.",
)
@click.option("--exclude", multiple=True, type=_PATH, metavar="DATASET", help="Leave out this dataset's photos.")
@click.option("--images", default="", metavar="PREFIX", help="Look only among image ids that start with this.")
@_overwrite
@click.pass_context
def prepare(ctx: click.Context, /, store: Path, annotations: tuple[Path, ...], out: Path, **options: Any) -> None:
    """Join questions to a store, with trees and hyperedges.

    ANNOTATIONS are a data set's own files or folder, as published.
    """
    report = regionfeat.prepare_dataset(store, annotations, out, **options)
    lost = f"; {len(report.without_image):,} more have no image in the store" if report.without_image else ""
    excluded = f"; {report.excluded:,} more are excluded" if options["exclude"] else ""
    click.echo(f"{out}: {report.examples:,} questions on {report.images:,} images{excluded}{lost}")
    ctx.exit(PARTLY_DONE if lost else 0)


def _pairs(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if malformed := [value for value in values if "=" not in value]:
        raise click.BadParameter(f"{malformed[0]!r} is not KEY=VALUE")
    return dict(value.split("=", 1) for value in values)


@main.command()
@click.argument("datasets", nargs=-1, required=True, type=_PATH, metavar="DATASET...")
@click.option(
    "--head", required=True, metavar="NAME", help="topdown, topdown-relu, coattention, coattention-alternating or han."
)
@click.option("--out", required=True, type=_PATH, metavar="RUN", help="The run to start or resume.")
@click.option("--val", type=_PATH, metavar="DATASET", help="Chooses the best checkpoint.  [default: held-out images]")
@click.option("--epochs", type=int, help="[default: the head's recipe]")
@click.option("--batch-size", type=int, help="[default: the head's recipe, or less on small data]")
@click.option("--seed", type=int, help="[default: 0]")
@click.option("--blind", is_flag=True, default=None, help="Hide the image: the floor to judge a score against.")
@click.option("--regions", type=int, help="Use each image's best so many.  [default: all]")
@click.option(
    "--answers",
    multiple=True,
    type=_PATH,
    metavar="FILE|RUN|DATASET",
    help="Fix the answers.  [default: the commonest]",
)
@click.option("--config", type=_PATH, metavar="FILE", help="A TOML file of settings.")
@click.option("--set", "overrides", multiple=True, callback=_pairs, metavar="KEY=VALUE", help="Any other setting.")
@_device
@_overwrite
def train(datasets: tuple[Path, ...], out: Path, overrides: dict[str, str], **options: Any) -> None:
    """Train a head on one or more datasets."""
    named = {name: options.pop(name) for name in ("epochs", "batch_size", "seed", "blind", "regions")}
    settings = {**overrides, **{name: value for name, value in named.items() if value is not None}}
    report = regionfeat.train_head(datasets, out=out, settings=settings, **options)
    score = "" if report.val_accuracy is None else f", with validation accuracy {report.val_accuracy:.1f}%"
    click.echo(f"{out}: kept epoch {report.best_epoch} of {report.epochs}{score}")


@main.command()
@click.argument("runs", nargs=-1, required=True, type=_PATH, metavar="RUN...")
@click.argument("dataset", type=_PATH)
@click.option("--predictions", type=_PATH, metavar="FILE", help="Write the answers as the test server takes them.")
@click.option("--wups", is_flag=True, help="Also give WUPS, which needs NLTK's WordNet.")
@_json
@_device
@click.option("--overwrite", is_flag=True, help="Replace the predictions file.")
def evaluate(runs: tuple[Path, ...], dataset: Path, as_json: bool, **options: Any) -> None:
    """Score a run's best checkpoint. Several runs are an ensemble."""
    show(regionfeat.evaluate_run(runs, dataset, **options), as_json)


@main.command()
@click.argument("path", type=_PATH, metavar="STORE|DATASET|RUN")
@_json
def inspect(path: Path, as_json: bool) -> None:
    """Say what a store, dataset or run holds."""
    show(regionfeat.describe(path), as_json)


@main.command()
@click.option("--out", default="regionfeat-demo", type=_PATH, metavar="DIR", help="Where to work.")
@_device
def demo(out: Path, device: str | None) -> None:
    """Go from photos to a scored head, printing each command."""
    from regionfeat.demo import run_demo

    run_demo(out, lambda arguments: main(arguments, "regionfeat", standalone_mode=False, obj=WITHIN_A_COMMAND), device)
