"""The `regionfeat` program."""

from pathlib import Path

import click

from regionfeat.commands import checks, learning, pages, scores, searching, stores, vision_models
from regionfeat.commands.console import WITHIN_A_COMMAND, Commands
from regionfeat.commands.options import LOCAL_PATH, device_option
from regionfeat.data.errors import require_extra
from regionfeat.pipelines.runners.process_tuning import tune_own_process

_THE_PROGRAM = object()
_COMMANDS = [
    *(stores.extract, stores.import_, stores.export, stores.merge, stores.download),
    *(searching.find, searching.select),
    *(learning.prepare, learning.train, scores.evaluate, scores.report),
    *(vision_models.train_detector, vision_models.train_relations),
    *(checks.inspect, checks.verify, checks.compare),
    *(pages.view, pages.ask, pages.caption),
]


@click.group(
    cls=Commands, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(package_name="regionfeat")
@click.pass_obj
def main(caller: object) -> None:
    """Region features, scene graphs and attention heads.

    \b
    images --extract--> STORE --prepare--> DATASET --train--> RUN --evaluate--> score

    Running a command again resumes it. New here? Try `regionfeat demo`.
    """
    if caller is _THE_PROGRAM:
        tune_own_process()


def run() -> None:
    main(prog_name="regionfeat", obj=_THE_PROGRAM)


@main.command()
@click.option("--out", default="regionfeat-demo", type=LOCAL_PATH, metavar="DIR", help="Where to work.")
@device_option
def demo(out: Path, device: str | None) -> None:
    """Go from photos to a scored head, printing each command."""
    require_extra("demo", "skimage", "the demo")
    from regionfeat.demo.steps import run_demo

    run_demo(out, lambda arguments: main(arguments, "regionfeat", standalone_mode=False, obj=WITHIN_A_COMMAND), device)
