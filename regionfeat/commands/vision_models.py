"""The commands that train what `extract` uses: a detector, and a relation head."""

from pathlib import Path
from typing import Any

import click

import regionfeat
from regionfeat.commands.console import PARTLY_DONE, show
from regionfeat.commands.options import (
    LOCAL_PATH,
    PATH,
    device_option,
    given_settings,
    json_option,
    options_of,
    overwrite_option,
)
from regionfeat.train.detector.presets import PRESETS, DetectorSettings
from regionfeat.train.relations.choices import RelationSettings


@click.command("train-detector")
@click.argument("images", type=LOCAL_PATH)
@click.argument("annotations", nargs=-1, required=True, type=LOCAL_PATH)
@click.option("--out", required=True, type=LOCAL_PATH, metavar="WEIGHTS", help="The folder to start or resume.")
@click.option("--preset", default="paper", type=click.Choice(list(PRESETS)), help="small trains on a CPU.")
@click.option("--init", metavar="WEIGHTS", help="Fine-tune this detector, on the same classes or others.")
@click.option("--imagenet", metavar="NAME|FILE", help="The ResNet to start from.  [default: timm's a1_in1k]")
@click.option(
    "--labels", type=LOCAL_PATH, metavar="DIR", help="Holds the vocabularies.  [default: the commonest words]"
)
@click.option(
    "--exclude", multiple=True, type=LOCAL_PATH, metavar="FILE", help="Leave out these photos, or COCO's copies."
)
@options_of(DetectorSettings, PRESETS)
@click.option("--workers", type=int, metavar="N", help="Training processes.  [default: one for each GPU]")
@device_option
@json_option
@overwrite_option
@click.pass_context
def train_detector(
    ctx: click.Context, /, images: Path, annotations: tuple[Path, ...], out: Path, as_json: bool, **options: Any
) -> None:
    """Train the region detector on boxes, classes and attributes.

    ANNOTATIONS are Visual Genome's files or folder, COCO instances, a folder of YOLO or Pascal VOC labels, or a table
    such as Open Images'. WEIGHTS then goes to `extract --weights`.
    """
    settings = given_settings(DetectorSettings, options)
    report = regionfeat.train_detector(images, annotations, out, settings=settings, **options)
    show(report, as_json)
    ctx.exit(PARTLY_DONE if report["failed"] or report["without_image"] else 0)


@click.command("train-relations")
@click.argument("annotations", nargs=-1, required=True, type=LOCAL_PATH)
@click.option(
    "--out", required=True, type=LOCAL_PATH, metavar="RUN", help="The run to make, for `extract --relations`."
)
@click.option(
    "--val", multiple=True, type=LOCAL_PATH, metavar="ANNOTATIONS", help="Only scored on.  [default: held-out images]"
)
@click.option("--store", type=PATH, metavar="STORE", help="Use these images' region features too.")
@click.option(
    "--labels", multiple=True, metavar="W|FILE.txt", help="Keep word vectors for these labels and few others."
)
@options_of(RelationSettings)
@json_option
@overwrite_option
def train_relations(annotations: tuple[Path, ...], out: Path, as_json: bool, **options: Any) -> None:
    """Train a head that finds relations between regions.

    ANNOTATIONS are Visual Genome's, GQA's or VRD's files, as published.
    """
    choices = given_settings(RelationSettings, options)
    show(regionfeat.train_relations(annotations, out, **options, **choices), as_json)
