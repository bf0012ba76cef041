"""Options that several commands take."""

from pathlib import Path

import click

PATH = click.Path(path_type=Path)

device_option = click.option("--device", metavar="D", help="cpu, cuda or cuda:N.  [default: a GPU if there is one]")
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace what is in --out, rather than resume it.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
