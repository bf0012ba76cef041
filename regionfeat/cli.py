"""The `regionfeat` program."""

from pathlib import Path

import click

from regionfeat.commands import checks, detector, learning, pages, relations, stores
from regionfeat.commands.options import PATH, device_option
from regionfeat.console import WITHIN_A_COMMAND, Commands

_COMMANDS = [
    *(stores.extract, stores.import_, stores.export, stores.merge, stores.download),
    *(learning.prepare, learning.train, learning.evaluate),
    *(detector.train_detector, relations.train_relations),
    *(checks.inspect, checks.verify, checks.compare),
    *(pages.view, pages.ask, pages.caption),
]


@click.group(
    cls=Commands, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(package_name="regionfeat")
def main() -> None:
    """Region features, scene graphs and attention heads.

    \b
    images --extract--> STORE --prepare--> DATASET --train--> RUN --evaluate--> score

    Running a command again resumes it. New here? Try `regionfeat demo`.
    """


@main.command()
@click.option("--out", default="regionfeat-demo", type=PATH, metavar="DIR", help="Where to work.")
@device_option
def demo(out: Path, device: str | None) -> None:
    """Go from photos to a scored head, printing each command."""
    from regionfeat.demo import run_demo

    run_demo(out, lambda arguments: main(arguments, "regionfeat", standalone_mode=False, obj=WITHIN_A_COMMAND), device)
