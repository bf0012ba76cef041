"""METEOR and SPICE, from the Java programs that pycocoevalcap ships.

The programs are run directly: pycocoevalcap's wrappers download files, write into their own folder, and can wait
forever on a Java that has died.
"""

import importlib.util
import json
import logging
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

_METEOR = "meteor/meteor-1.5.jar"
_SPICE = "spice/spice-1.0.jar"
_CORENLP = ("spice/lib/stanford-corenlp-3.6.0.jar", "spice/lib/stanford-corenlp-3.6.0-models.jar")
_SECONDS_TO_START = 300.0
_SECONDS_PER_IMAGE = {"meteor": 0.1, "spice": 2.0}

_log = logging.getLogger(__name__)


def java_scores(candidates: Sequence[Sequence[str]], references: Sequence[Sequence[Sequence[str]]]) -> dict[str, float]:
    """`meteor` and `spice`, x100, each only where its files are installed. One that fails is logged and left out."""
    package = _package_folder()
    if package is None or shutil.which("java") is None:
        return {}
    ours = [" ".join(candidate) for candidate in candidates]
    theirs = [[" ".join(reference) for reference in image] for image in references]
    scores = {}
    for name, files, scorer in (("meteor", (_METEOR,), _meteor), ("spice", (_SPICE, *_CORENLP), _spice)):
        if all((package / file).exists() for file in files):
            try:
                with tempfile.TemporaryDirectory() as scratch:
                    scores[name] = 100 * scorer(package / files[0], ours, theirs, Path(scratch))
            except (OSError, subprocess.SubprocessError, ValueError, LookupError, TypeError) as error:
                _log.warning("Leaving out %s: %s", name.upper(), _cause(error))
    return scores


def _package_folder() -> Path | None:
    spec = importlib.util.find_spec("pycocoevalcap")
    return next(map(Path, spec.submodule_search_locations or ()), None) if spec else None


def _meteor(jar: Path, candidates: list[str], references: list[list[str]], scratch: Path) -> float:
    # The program wants as many references for every image. It takes the best one, so repeats change nothing.
    most = max(map(len, references))
    padded = [image[index % len(image)] for image in references for index in range(most)]
    files = {scratch / "candidates": candidates, scratch / "references": padded}
    for path, lines in files.items():
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    arguments = ["-Xmx2G", "-jar", jar, *files, "-r", most, "-l", "en", "-norm", "-q"]
    return float(_java(arguments, len(candidates) * _SECONDS_PER_IMAGE["meteor"]).split()[-1])


def _spice(jar: Path, candidates: list[str], references: list[list[str]], scratch: Path) -> float:
    captions, results = scratch / "captions.json", scratch / "results.json"
    pairs = enumerate(zip(candidates, references, strict=True))
    captions.write_text(json.dumps([{"image_id": row, "test": ours, "refs": theirs} for row, (ours, theirs) in pairs]))
    _java(["-Xmx8G", "-jar", jar, captions, "-out", results, "-silent"], len(candidates) * _SECONDS_PER_IMAGE["spice"])
    return fmean(float(image["scores"]["All"]["f"]) for image in json.loads(results.read_bytes()))


def _java(arguments: Sequence[object], seconds: float) -> str:
    return subprocess.run(
        ["java", *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=_SECONDS_TO_START + seconds,
        check=True,
    ).stdout


def _cause(error: Exception) -> str:
    if isinstance(error, subprocess.TimeoutExpired):
        return f"Java had not finished after {error.timeout:.0f} s"
    if isinstance(error, subprocess.CalledProcessError):
        lines = f"{error.stderr}\n{error.stdout}".strip().splitlines() or ["no message"]
        telling = next((line for line in lines if "Exception" in line or "Error" in line), lines[0])
        return f"Java stopped with status {error.returncode} ({telling[:200]})"
    return f"Java could not be run: {error}" if isinstance(error, OSError) else "Java gave no score"
