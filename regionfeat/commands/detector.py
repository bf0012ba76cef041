"""The command that trains a detector."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import regionfeat
from regionfeat.commands.console import PARTLY_DONE, show
from regionfeat.commands.options import PATH, device_option, json_option, overwrite_option
from regionfeat.train.detector.presets import CHOICES, PRESETS, DetectorSettings


def _setting(name: str, kind: type, text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """An option that changes one of the preset's settings."""
    values = [f"{preset} {value}" for preset in PRESETS if (value := getattr(PRESETS[preset], name)) is not None]
    return click.option(
        f"--{name.replace('_', '-')}",
        type=click.Choice(CHOICES[name]) if name in CHOICES else kind,
        help=f"{text}  [{', '.join(values) or 'default: one for each worker'}]",
    )


@click.command("train-detector")
@click.argument("images", type=PATH)
@click.argument("annotations", nargs=-1, required=True, type=PATH)
@click.option("--out", required=True, type=PATH, metavar="WEIGHTS", help="The folder to start or resume.")
@click.option("--preset", default="paper", type=click.Choice(list(PRESETS)), help="small trains on a CPU.")
@click.option("--init", metavar="WEIGHTS", help="Fine-tune this detector, on the same classes or others.")
@click.option("--imagenet", metavar="NAME|FILE", help="The ResNet to start from.  [default: timm's a1_in1k]")
@click.option("--labels", type=PATH, metavar="DIR", help="Holds the vocabularies.  [default: the commonest words]")
@click.option("--exclude", multiple=True, type=PATH, metavar="FILE", help="Leave out these photos, or COCO's copies.")
@_setting("depth", int, "The ResNet's.")
@_setting("size", int, "The short side.")
@_setting("freeze", str, "The stem and res2, or all the ResNet.")
@_setting("optimizer", str, "Each has its own schedule.")
@_setting("learning_rate", float, "At its highest.")
@_setting("steps", int, "Updates of the weights.")
@_setting("batch_size", int, "Images a step.")
@_setting("objects", int, "The most classes.")
@_setting("attributes", int, "The most attributes.")
@_setting("anchors", int, "Sampled in an image.")
@_setting("proposals", int, "Kept in an image, to sample from.")
@_setting("regions", int, "Sampled in an image.")
@_setting("scored_proposals", int, "Classified in an image, for mAP.")
@_setting("holdout", float, "The share of images to score on.")
@_setting("precision", str, "auto takes bf16 where it is faster.")
@_setting("seed", int, "Decides the held-out images too.")
@click.option("--workers", type=int, metavar="N", help="Training processes.  [default: one for each GPU]")
@device_option
@json_option
@overwrite_option
@click.pass_context
def train_detector(
    ctx: click.Context, /, images: Path, annotations: tuple[Path, ...], out: Path, as_json: bool, **options: Any
) -> None:
    """Train the region detector on boxes, classes and attributes.

    ANNOTATIONS are Visual Genome's files or folder, or COCO instances. WEIGHTS then goes to `extract --weights`.
    """
    given = {field.name: options.pop(field.name) for field in dataclasses.fields(DetectorSettings)}
    settings = {name: value for name, value in given.items() if value is not None}
    report = regionfeat.train_detector(images, annotations, out, settings=settings, **options)
    show(report, as_json)
    ctx.exit(PARTLY_DONE if report["failed"] or report["without_image"] else 0)
