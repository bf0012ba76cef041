import pytest

from benchmarks import trivial
from regionfeat.pipelines.extract import plan
from tests.pipelines import jobs
from tests.pipelines.cluster import Cluster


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


@pytest.fixture
def extract(cli, tmp_path, monkeypatch):
    """`extract` in this process, with `jobs.ContentExtractor`."""
    monkeypatch.setattr(plan, "ExtractJob", jobs.ContentJob)
    weights = trivial.write_weights(tmp_path / "content-weights")
    return lambda *arguments: cli("extract", *arguments, "--weights", weights, "--workers", 0)


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path / "cluster") as started:
        yield started
