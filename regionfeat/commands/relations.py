"""The command that trains a relation head."""

from pathlib import Path
from typing import Any

import click

import regionfeat
from regionfeat.commands.console import show
from regionfeat.commands.options import PATH, json_option, overwrite_option, partial_option
from regionfeat.graphs.defaults import PARSER
from regionfeat.train.relations.recipe import RelationSettings

_DEFAULTS = RelationSettings()


@click.command("train-relations")
@click.argument("annotations", nargs=-1, required=True, type=PATH)
@click.option("--out", required=True, type=PATH, metavar="RUN", help="The run to make, for `extract --relations`.")
@click.option(
    "--val", multiple=True, type=PATH, metavar="ANNOTATIONS", help="Only scored on.  [default: held-out images]"
)
@click.option("--store", type=PATH, metavar="STORE", help="Use these images' region features too.")
@click.option("--images", default="", metavar="PREFIX", help="Look only among the store's ids that start with this.")
@click.option(
    "--vectors",
    metavar="FILE|NAME|none",
    help=f"A GloVe text file or a spaCy model.  [default: {PARSER}, if it is installed]",
)
@click.option("--predicates", default=_DEFAULTS.predicates, help="How many of the commonest to learn.")
@click.option("--epochs", type=int, help="[default: 3 to 60, more for fewer relations]")
@click.option("--seed", default=_DEFAULTS.seed)
@partial_option
@json_option
@overwrite_option
def train_relations(annotations: tuple[Path, ...], out: Path, as_json: bool, **options: Any) -> None:
    """Train a head that finds relations between regions.

    ANNOTATIONS are Visual Genome's, GQA's or VRD's files, as published.
    """
    show(regionfeat.train_relations(annotations, out, **options), as_json)
