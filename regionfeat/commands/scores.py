"""Commands that score runs."""

from pathlib import Path
from typing import Any

import click

import regionfeat
from regionfeat.commands.console import show
from regionfeat.commands.options import LOCAL_PATH, PATH, Command, device_option, head_option, json_option
from regionfeat.pipelines.runners.process_tuning import load_torch_for_heads
from regionfeat.train.scoring.report_formats import FORMATS, format_report


def _scoring_options(command: Command) -> Command:
    options = [
        click.argument("runs", nargs=-1, required=True, type=LOCAL_PATH, metavar="RUN..."),
        click.argument("dataset", type=PATH),
        head_option,
        click.option("--wups", is_flag=True, help="Also give WUPS, which needs NLTK's WordNet."),
        click.option("--beam", type=int, metavar="N", help="A captioner's beam width.  [default: the run's]"),
        click.option("--java/--no-java", default=True, help="METEOR and SPICE too, where pycocoevalcap can run them."),
        json_option,
        device_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@_scoring_options
@click.option(
    "--predictions",
    type=LOCAL_PATH,
    metavar="FILE",
    help="Write each result: to .csv or .parquet as a table, or else as the test server takes them.",
)
@click.option("--overwrite", is_flag=True, help="Replace the predictions file.")
def evaluate(runs: tuple[Path, ...], dataset: Path, as_json: bool, **options: Any) -> None:
    """Score a run's best checkpoint. Several runs are an ensemble."""
    load_torch_for_heads()
    facts = regionfeat.evaluate_run(runs, dataset, **options)
    if facts["trained_on"] is None and not as_json:
        facts["trained_on"] = "unknown"  # where "none" would be read as 0
    show(facts, as_json)


@click.command()
@_scoring_options
@click.option("--format", type=click.Choice(FORMATS), default="text", help="Of the table.")
def report(runs: tuple[Path, ...], dataset: Path, format: str, as_json: bool, **options: Any) -> None:
    """Compare runs in a table, with the mean and deviation over seeds."""
    load_torch_for_heads()
    facts = regionfeat.report_runs(runs, dataset, **options)
    if as_json:
        show(facts, as_json)
    else:
        click.echo(format_report(facts, format), nl=False)
