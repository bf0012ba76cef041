"""Options that several commands take."""

from pathlib import Path
from typing import Any

import click

from regionfeat.data.annotations.records import NUMBERINGS

PATH = click.Path(path_type=Path)

device_option = click.option("--device", metavar="D", help="cpu, cuda or cuda:N.  [default: a GPU if there is one]")
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace what is in --out, rather than resume it.")
partial_option = click.option("--partial", is_flag=True, help="Go on with a store that is not finished.")
numbers_option = click.option(
    "--numbers",
    type=click.Choice(NUMBERINGS),
    help="Whose numbers the features' ids are.  [default: as the files' names say]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


class BeamCommand(click.Command):
    """Takes --workers and --scheduler, and passes what follows `--` on as `beam_options`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.epilog = "Options after -- go to Beam, as in: -- --runner=FlinkRunner"
        self.params += [
            click.Option(["--workers"], type=int, metavar="N", help="Worker processes here; 0 works in this process."),
            click.Option(["--scheduler"], metavar="ADDRESS", help="Use the workers of this Dask scheduler."),
        ]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        dashes = next(
            (n for n, word in enumerate(args[:-1]) if word == "--" and args[n + 1].startswith("--")), len(args)
        )
        rest = super().parse_args(ctx, args[:dashes])
        ctx.params["beam_options"] = args[dashes + 1 :]
        return rest
