"""How commands speak: results on standard output, progress and errors on standard error."""

import json
import logging
import re
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.io.progress import LogAboveBars

FAILED, WRONG_CALL, PARTLY_DONE, INTERRUPTED, TERMINATED = 1, 2, 3, 130, 143
WITHIN_A_COMMAND = object()

_MOST_LISTED = 10
_OUT_OF_MEMORY = re.compile("can't allocate memory|CUDA out of memory")  # as torch says it


class Commands(click.Group):
    """Turns a user's mistake into one line and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        if ctx.obj is WITHIN_A_COMMAND:  # the demo's steps, whose errors are the demo's
            return super().invoke(ctx)
        log, handler = logging.getLogger("regionfeat"), LogAboveBars()
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        log.propagate = False  # A library may have given the root logger a handler.
        try:
            with _sigterm_as_interrupt():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # as after `| head`, which click ends quietly
        except (RegionfeatError, OSError) as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(WRONG_CALL if isinstance(error, SettingError) else FAILED)
        except (MemoryError, RuntimeError) as error:
            if not (isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error))):
                raise
            click.echo("Error: there is not memory enough; try a smaller batch, network or input", err=True)
            ctx.exit(FAILED)
        except KeyboardInterrupt as stop:
            click.echo(
                "\nStopped. Finished work is kept: run the same command, with no --overwrite, to resume. "
                "If --overwrite had replaced nothing yet, the old result is as it was; pass it again.",
                err=True,
            )
            ctx.exit(TERMINATED if signal.SIGTERM in stop.args else INTERRUPTED)
        finally:
            log.removeHandler(handler)
            log.propagate = True


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    def stop(*_: object) -> None:
        raise KeyboardInterrupt(signal.SIGTERM)

    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def show(facts: dict[str, Any], as_json: bool) -> None:
    click.echo(json.dumps(facts) if as_json else "\n".join(_lines(facts, "")))


def show_partial(reasons: Sequence[str]) -> None:
    for reason in reasons:
        click.echo(f"Partial: {reason}", err=True)


def shortened(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LISTED
    return lines if more <= 0 else [*lines[:_MOST_LISTED], f"... and {more:,} more"]


def _lines(facts: dict[str, Any], indent: str) -> Iterator[str]:
    width = max(map(len, facts)) + 2
    for key, value in facts.items():
        label = f"{indent}{key:<{width}}"
        if value and isinstance(value, dict):
            yield label.rstrip()
            yield from _lines(value, indent + "  ")
        elif value and isinstance(value, list):
            for number, line in enumerate(shortened([_text(item) for item in value])):
                yield (" " * len(label) if number else label) + line
        else:
            yield label + _text(value)


def _text(value: object) -> str:
    if value in (None, [], {}):
        return "none"
    if isinstance(value, dict):
        return ": ".join(map(str, value.values()))
    return f"{value:,}" if type(value) is int else str(value)
