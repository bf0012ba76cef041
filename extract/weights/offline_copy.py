"""`download`: gathers all that a detector needs in one folder, for machines with no network."""

import filecmp
import os
import shutil
from pathlib import Path

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import local_output_path, replacing
from regionfeat.extract.settings import VISUAL_GENOME_WEIGHTS
from regionfeat.extract.weights.finding import find_weights


def download_weights(
    out: str | os.PathLike[str], weights: str | os.PathLike[str] = VISUAL_GENOME_WEIGHTS, *, overwrite: bool = False
) -> list[Path]:
    """Copy a detector's checkpoint and label names into `out`, which then serves as `weights`. Returns the files."""
    folder = local_output_path(out, "a download")
    sources = {folder / name: path for name, path in find_weights(str(weights)).files().items()}
    wanted = {
        target: source
        for target, source in sources.items()
        if not (target.exists() and filecmp.cmp(source, target, shallow=False))
    }
    if not overwrite and (taken := [target for target in wanted if target.exists()]):
        raise RegionfeatError(f"{taken[0]} exists and is another file; choose another --out, or pass --overwrite")
    folder.mkdir(parents=True, exist_ok=True)
    for target, source in wanted.items():
        with replacing(target) as temporary:
            shutil.copyfile(source, temporary)
    return list(sources)
