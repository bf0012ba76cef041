"""Options that several commands take."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from regionfeat.data.io.locations import is_url, local_path, location
from regionfeat.data.setting_types import CheckedSettings, setting_types
from regionfeat.data.store.defaults import SHARD_SIZE
from regionfeat.extract.settings import DEVICE_HELP

Command = Callable[..., None]


class _Location(click.Path):
    """Keeps a URL, or refuses it, where `Path` would make it the name of a folder."""

    def __init__(self, takes_urls: bool) -> None:
        super().__init__(path_type=Path)
        self._takes_urls = takes_urls

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not is_url(value):
            return super().convert(value, param, ctx)
        if self._takes_urls or param is None:
            return location(value)
        return local_path(value, param.opts[0] if isinstance(param, click.Option) else param.opts[0].upper())


PATH, LOCAL_PATH = _Location(takes_urls=True), _Location(takes_urls=False)

device_option = click.option("--device", metavar="D", help=DEVICE_HELP)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace what is in --out, rather than resume it.")
shard_size_option = click.option("--shard-size", default=SHARD_SIZE, help="The most images in one shard.")
partial_option = click.option("--partial", is_flag=True, help="Go on with a store that is not finished.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def options_of(
    group: type[CheckedSettings], presets: Mapping[str, CheckedSettings] = {}
) -> Callable[[Command], Command]:
    """The options that a group of settings declares. Those that the user does not give are None."""

    def decorate(command: Command) -> Command:
        for field in reversed(dataclasses.fields(group)):
            if "help" not in field.metadata:
                continue
            setting, help = setting_types(group)[field.name], field.metadata["help"]
            defaults = [f"{name} {getattr(preset, field.name)}" for name, preset in presets.items()]
            if field.default not in (None, "") and setting.kind is not bool:
                help += f"  [{', '.join(defaults) or f'default: {field.default}'}]"
            kind = click.Choice(setting.choices) if setting.choices else setting.kind
            command = click.option(
                f"--{field.name.replace('_', '-')}",
                type=kind,
                is_flag=setting.kind is bool,
                default=None,
                metavar=field.metadata["metavar"],
                help=help,
            )(command)
        return command

    return decorate


def given_settings(group: type[CheckedSettings], options: dict[str, Any]) -> dict[str, Any]:
    """Take a group's options out of a command's, keeping those that the user gave."""
    values = {name: options.pop(name, None) for name in setting_types(group)}
    return {name: value for name, value in values.items() if value is not None}


class BeamCommand(click.Command):
    """Takes --workers and --scheduler, and passes what follows `--` on as `beam_options`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.epilog = "Options after -- go to Beam, as in: -- --runner=BundleBasedDirectRunner"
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


head_option = click.option(
    "--head", multiple=True, metavar="FILE.py:CLASS", help="The code of a run of your own head, which is then run."
)
