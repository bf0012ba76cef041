"""Running commands in processes of their own, with a detector that loads at once and can be made to misbehave."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

import regionfeat
from benchmarks import trivial
from regionfeat.data.errors import UnreadableImageError

ROOT = Path(__file__).parents[2]


class ScriptedExtractor(trivial.TrivialExtractor):
    """An image's file holds "crash", "bad", or how many seconds it takes."""

    def outcomes(self, paths):
        for path, regions in super().outcomes(paths):
            script = Path(path).read_text()
            if script == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            if script not in ("bad", ""):
                Path(path).with_suffix(".begun").touch()
                time.sleep(float(script))
            yield path, UnreadableImageError("bad") if script == "bad" else regions


class ScriptedJob(trivial.TrivialJob):
    def load_extractor(self, recipe, precision):
        with (recipe.weights.checkpoint.parent.parent / "loads").open("a") as loads:
            print(os.getpid(), self.threads() if self.threads else os.environ.get("OMP_NUM_THREADS"), file=loads)
        return ScriptedExtractor(width=32)


class ContentExtractor(trivial.TrivialExtractor):
    """An image's features depend on its bytes alone, wherever they came from. Those that begin so are slow or fatal."""

    def outcomes(self, images):
        for image in images:
            try:
                content = image if isinstance(image, bytes) else Path(image).read_bytes()
            except OSError as error:
                yield image, UnreadableImageError(error.strerror)
                continue
            if content.startswith(b"crash"):
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(0.02 if content.startswith(b"slow") else 0)
            yield from super().outcomes([content])


class ContentJob(trivial.TrivialJob):
    def load_extractor(self, recipe, precision):
        return ContentExtractor(width=32)


def start(*arguments, job="ScriptedJob", **options):
    program = f"from tests.pipelines import jobs; jobs.trivial.run_command(jobs.{job})"
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return psutil.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def finish(job):
    """Its exit status and all that it printed. The pipe closes only when its workers are gone too."""
    printed = job.communicate(timeout=300)[0]
    assert not re.search("Traceback|WARNING", printed), printed
    return job.returncode, printed


def wait_for(condition, job):
    while not condition():
        assert job.poll() is None, job.communicate()[0]
        time.sleep(0.01)


def write_images(folder, count, script=""):
    folder.mkdir(exist_ok=True)
    for number in range(count):
        (folder / f"{number:05}.jpg").write_text(script)
    return folder


def contents(store):
    opened = regionfeat.open_store(store)
    return {image_id: opened.records(image_id) for image_id in opened}, opened.failed
