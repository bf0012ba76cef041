import pytest

from benchmarks import trivial
from regionfeat.pipelines.extract import plan
from tests.pipelines import jobs


@pytest.fixture
def images(tmp_path):
    return jobs.write_images(tmp_path / "images", 40)


@pytest.fixture
def scripted(tmp_path, images, monkeypatch):
    """The start of an `extract` command whose detector is `jobs.ScriptedExtractor`."""
    monkeypatch.setattr(plan, "ExtractJob", jobs.ScriptedJob)
    return "extract", images, "--weights", trivial.write_weights(tmp_path / "weights")


@pytest.fixture
def unbroken(cli, scripted, tmp_path):
    """Gives the contents of a store that one process wrote in one go."""

    def run():
        cli(*scripted, "--out", tmp_path / "unbroken", "--workers", 0, "--overwrite")
        (tmp_path / "loads").unlink()
        return jobs.contents(tmp_path / "unbroken")

    return run
