"""`kill -9` at seeded moments, of the driver or a worker. REGIONFEAT_KILLS sets how many each test makes."""

import os
import random
import shutil
import time
from contextlib import suppress

import psutil
import pytest

import regionfeat
from benchmarks import synthetic
from tests.builders import visible_files
from tests.pipelines import jobs

KILLS = int(os.environ.get("REGIONFEAT_KILLS", "2"))


def survives_kills(arguments, out, read, expected, seconds):
    """Each kill comes within `seconds` of the job's taking its folder. A finished job is checked and begun anew."""
    chance, kills = random.Random(0), 0
    while kills < KILLS:
        shutil.rmtree(out, ignore_errors=True)
        status = None
        while status != 0:
            (out / ".lock").unlink(missing_ok=True)
            job = jobs.start(*arguments, "--out", out)
            jobs.wait_for((out / ".lock").exists, job)
            began, is_unbroken = time.monotonic(), status is None
            while kills < KILLS:
                moment = time.monotonic() + chance.uniform(0, seconds)
                while job.poll() is None and time.monotonic() < moment:
                    time.sleep(0.005)
                if job.poll() is not None:
                    if is_unbroken:  # so that a fast machine's jobs are not run over and over, and missed
                        seconds = min(seconds, time.monotonic() - began)
                    break
                with suppress(psutil.NoSuchProcess):
                    (victim := chance.choice([job, *job.children()])).kill()
                    kills, is_unbroken = kills + 1, False
                    if victim is job:
                        break
            status, printed = jobs.finish(job)
            assert status in (0, -9), printed
        assert read(out) == expected
        assert not list(out.rglob("*partial"))


@pytest.mark.parametrize("workers", [1, 2])
def test_extract(scripted, unbroken, images, tmp_path, workers):
    jobs.write_images(images, 100, "0.005")
    command = (*scripted, "--shard-size", 7, "--workers", workers)
    survives_kills(command, tmp_path / "out", jobs.contents, unbroken(), seconds=2.5 * workers)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return synthetic.write_store(tmp_path_factory.mktemp("kills") / "store", 400, width=64)


def test_merge(store, tmp_path):
    survives_kills(("merge", store, "--shard-size", 5), tmp_path / "out", jobs.contents, jobs.contents(store), 0.4)


def test_import(store, tmp_path):
    regionfeat.export(store, "lxmert-tsv", tmp_path / "tsv")
    regionfeat.import_features(tmp_path / "tsv", tmp_path / "unbroken")
    expected = jobs.contents(tmp_path / "unbroken")
    survives_kills(("import", tmp_path / "tsv", "--shard-size", 5), tmp_path / "out", jobs.contents, expected, 1.0)


@pytest.mark.parametrize("format", ["hdf5", "mmf-lmdb", "npz"])
def test_export(store, tmp_path, format):
    def read(folder):
        if format != "mmf-lmdb":  # whose bytes depend on the pages that were freed
            return visible_files(folder)
        regionfeat.import_features(folder, tmp_path / "back", overwrite=True)
        return jobs.contents(tmp_path / "back")

    regionfeat.export(store, format, tmp_path / "unbroken", shard_size=10)
    command = ("export", store, "--format", format, "--shard-size", 10)
    survives_kills(command, tmp_path / "out", read, read(tmp_path / "unbroken"), seconds=1.5)


def test_prepare(store, tmp_path):
    def read(folder):
        dataset = regionfeat.open_dataset(folder)
        return dataset.digest(), dataset.examples(), dataset.images()

    questions = synthetic.write_questions(tmp_path / "questions.jsonl", 400, 10_500)
    regionfeat.prepare_dataset(store, questions, tmp_path / "unbroken", parser="none")
    command = ("prepare", store, questions, "--parser", "none")
    survives_kills(command, tmp_path / "out", read, read(tmp_path / "unbroken"), seconds=1.3)
