"""What the environment says of this machine's folders and limits."""

import math
import os
from contextlib import suppress
from pathlib import Path

from regionfeat.data.errors import SettingError


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "regionfeat"


def number_from(variable: str, default: float) -> float:
    text = os.environ.get(variable) or default
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise SettingError(f"{variable} must be a number from 0 up, not {text!r}")
