"""Every head and captioner, by what `--head` takes: one of our names, an entry point's, or FILE.py:CLASS."""

import importlib.util
import inspect
import logging
import sys
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.io.files import digest
from regionfeat.data.manifests.schemas import RunManifest
from regionfeat.train.captioning.base import Captioner
from regionfeat.train.captioning.semantic import SemanticAttention
from regionfeat.train.captioning.show_attend_tell import ShowAttendTell
from regionfeat.train.captioning.topdown import TopDownCaptioner
from regionfeat.train.heads import HEADS
from regionfeat.train.heads.base import Head
from regionfeat.train.settings import HeadChoice, HeadChoices

CAPTIONERS: dict[str, type[Captioner[Any]]] = {
    "topdown-caption": TopDownCaptioner,
    "show-attend-tell": ShowAttendTell,
    "semantic-attention": SemanticAttention,
}
ENTRY_POINTS = "regionfeat.heads"
_NO_FILE = "FILE.py"  # for a class that was made in a notebook

_log = logging.getLogger(__name__)


class ModelClass(NamedTuple):
    """A subclass of `Head` or of `Captioner`. A user's own goes by its class's name."""

    build: Any
    name: str
    file: str | None = None  # the name of a user's file, without its folder


def model_class(choice: HeadChoice) -> ModelClass:
    ours = {**HEADS, **CAPTIONERS}
    found = ours.get(choice) or _users_class(choice) if isinstance(choice, str) else choice
    for name, build in ours.items():
        if found is build:
            return ModelClass(build, name)
    if not (inspect.isclass(found) and issubclass(found, Head | Captioner)):
        raise SettingError(f"{choice} is no subclass of regionfeat.train.heads.base.Head, as docs/heads.md shows one")
    if inspect.isabstract(found):
        raise SettingError(f"{choice} must define {', '.join(sorted(found.__abstractmethods__))}")
    file = getattr(sys.modules.get(found.__module__), "__file__", None)
    return ModelClass(found, found.__name__, Path(file).name if file else _NO_FILE)


def model_class_of(run: Path, manifest: RunManifest, choices: HeadChoices) -> ModelClass:
    """A run names no code to import: its class is ours, among the `choices`, or one that the user has installed."""
    if manifest.head_file is None:
        if manifest.head not in {**HEADS, **CAPTIONERS}:
            raise RegionfeatError(f"{run} is of the head {manifest.head!r}, which this version of regionfeat lacks")
        return model_class(manifest.head)
    given = [model_class(choice) for choice in (choices if isinstance(choices, list | tuple) else [choices]) if choice]
    namesakes = [found for found in given if found.name == manifest.head and found.file]
    fitting = {found for found in namesakes if found.file == manifest.head_file} or set(namesakes)
    if len(fitting) > 1:
        raise SettingError(
            f"several --head classes could be the {manifest.head} of {run}; rename one, or give one alone"
        )
    for found in fitting:
        if manifest.head_file not in (found.file, _NO_FILE):
            _log.warning("Warning: %s was trained with %s, and is run with %s", run, manifest.head_file, found.file)
        return found
    installed = [point for point in entry_points(group=ENTRY_POINTS) if point.attr == manifest.head]
    if len(installed) == 1 and not given:
        return model_class(installed[0].load())
    raise RegionfeatError(
        f"{run} is of the head {manifest.head}, whose code a run does not hold. "
        f"If you trust that code, name it with --head {manifest.head_file}:{manifest.head}"
    )


def _users_class(choice: str) -> object:
    file, _, name = choice.rpartition(":")
    if not file:
        installed = entry_points(group=ENTRY_POINTS)
        if choice not in installed.names:
            names = ", ".join([*HEADS, *CAPTIONERS, *sorted(installed.names)])
            raise SettingError(f"there is no head {choice!r}; choose from {names}, or give yours as FILE.py:CLASS")
        return installed[choice].load()
    if not (file.endswith(".py") and Path(file).is_file()):
        raise SettingError(f"{file} is not a Python file; --head takes FILE.py:CLASS")
    module = _module(Path(file).resolve(), Path(file).read_bytes())
    if not hasattr(module, name):
        raise SettingError(f"{file} has no class {name}")
    return getattr(module, name)


@cache
def _module(path: Path, source: bytes) -> ModuleType:
    """Run again when it has changed. As for a script, the files beside it can be imported."""
    spec: Any = importlib.util.spec_from_file_location(f"regionfeat_head_{digest(str(path))}", path)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    exec(spec.loader.source_to_code(source, path), vars(module))
    return module
