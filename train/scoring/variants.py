"""Which runs differ only in their seed, and what tells the others apart."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import file_digest
from regionfeat.data.manifests.run_files import BEST, is_finished
from regionfeat.train.run import Run

_DATA = ("training_data", "validation_data")
_DIGEST_SHOWN = 6

_log = logging.getLogger(__name__)


class Variant(NamedTuple):
    """One head, trained in one way. `settings` has only what tells it from the other variants."""

    head: str
    settings: dict[str, Any]
    runs: dict[int, Path]  # by seed


def variants_of(runs: Iterable[Run]) -> list[Variant]:
    """In the order of their first runs. Each run is let go once it has been read."""
    found: list[Variant] = []
    chosen = set[str]()  # the settings that some run does not leave at its head's default
    names: dict[str, str] = {}  # of datasets and runs, by their digests
    for run in runs:
        settings, defaults = _settings(run), asdict(run.head.build.defaults)
        chosen |= {name for name, value in settings.items() if name not in defaults or value != defaults[name]}
        names |= _names(run)
        same = next((old for old in found if (old.head, old.settings) == (run.manifest.head, settings)), None)
        if same is None:
            found.append(same := Variant(run.manifest.head, settings, {}))
        _add(same, run)
    telling = [name for name in dict.fromkeys(name for one in found for name in one.settings) if name in chosen]
    telling = [name for name in telling if _differs(name, found)]
    if len({(one.head, *(repr(one.settings.get(n)) for n in telling if n != "answers")) for one in found}) == len(
        found
    ):
        telling = [name for name in telling if name != "answers"]  # They only follow from the data or the settings.
    return [
        one._replace(
            settings={name: _shown(name, one.settings[name], names) for name in telling if name in one.settings}
        )
        for one in found
    ]


def _settings(run: Run) -> dict[str, Any]:
    """All that decides a run but its seed."""
    manifest = run.manifest
    return {name: value for name, value in asdict(run.settings).items() if name != "seed"} | {
        "training_data": manifest.training_data,
        "validation_data": manifest.validation_data,
        "init": manifest.init,
        "head_file": manifest.head_file,
        "answers": manifest.answers,
        "finished": is_finished(run.path, manifest) is not False,
    }


def _names(run: Run) -> dict[str, str]:
    manifest = run.manifest
    digests = (*manifest.training_data, *manifest.validation_data)
    paths = (*manifest.datasets.training, *manifest.datasets.validation)
    names = {digest: PurePath(path).name for digest, path in zip(digests, paths, strict=True)}
    return names | {file_digest(run.path / BEST)[:16]: run.path.resolve().name}  # as a manifest's `init` is made


def _add(variant: Variant, run: Run) -> None:
    seed = run.settings.seed
    if seed not in variant.runs:
        variant.runs[seed] = run.path
    elif variant.runs[seed].samefile(run.path):
        _log.warning("%s is given twice, and is counted once", run.path)
    else:
        raise RegionfeatError(
            f"{variant.runs[seed]} and {run.path} have the same settings and seed, so they are not independent; "
            "leave one out, or train it with another --seed"
        )


def _differs(name: str, variants: Sequence[Variant]) -> bool:
    values = [variant.settings[name] for variant in variants if name in variant.settings]
    return any(value != values[0] for value in values)


def _shown(setting: str, value: Any, names: dict[str, str]) -> Any:
    """A digest as its folder's name, where that is known and no other's."""

    def named(digest: str) -> str:
        if digest not in names:
            return digest[:_DIGEST_SHOWN]
        is_shared = list(names.values()).count(names[digest]) > 1
        return f"{names[digest]} ({digest[:_DIGEST_SHOWN]})" if is_shared else names[digest]

    if setting in _DATA:
        return " + ".join(map(named, value)) or "none"
    if setting in ("init", "answers"):
        return named(value) if value else "none"
    return value
