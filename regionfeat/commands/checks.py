"""Commands that report on what is already there."""

from pathlib import Path

import click

import regionfeat
from regionfeat.commands.options import PATH, json_option
from regionfeat.console import show


@click.command()
@click.argument("path", type=PATH, metavar="STORE|DATASET|RUN")
@json_option
def inspect(path: Path, as_json: bool) -> None:
    """Say what a store, dataset or run holds."""
    show(regionfeat.describe(path), as_json)
