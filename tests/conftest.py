"""Fixtures for every folder. Imports nothing at the top that a bare GPU machine would lack."""

import os
import socket
from pathlib import Path

import pytest

# `datasets` would report each load to a server. It reads this on import, which may come before any fixture.
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"


@pytest.fixture(scope="session", autouse=True)
def _no_address_but_the_hub():
    """Points the published files at a port of our own that refuses. Child processes inherit that."""
    with socket.socket() as closed, pytest.MonkeyPatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        patch.setenv("REGIONFEAT_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        patch.setenv("no_proxy", f"127.0.0.1,{unproxied}" if unproxied else "127.0.0.1")
        yield


def _folder_from(variable, what):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to {what}")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def real_data():
    return _folder_from("REGIONFEAT_TEST_DATA", "the folder of real test data")


@pytest.fixture(scope="session")
def standin_weights():
    return _folder_from("REGIONFEAT_STANDIN_WEIGHTS", "the folder of the stand-in checkpoint")


@pytest.fixture(scope="session")
def seeded_weights(tmp_path_factory):
    from benchmarks.seeded import write_weights

    return write_weights(tmp_path_factory.mktemp("weights"))


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    from benchmarks.seeded import write_pictures

    return write_pictures(tmp_path_factory.mktemp("pictures"), 4, ((160, 120), (97, 131)))


@pytest.fixture(scope="session")
def detr_weights():
    from regionfeat.data.errors import WeightsUnavailableError
    from regionfeat.extract.settings import DETR_WEIGHTS
    from regionfeat.extract.weights.finding import find_weights

    try:
        return find_weights(DETR_WEIGHTS).source
    except WeightsUnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def spacy_model():
    pytest.importorskip("en_core_web_lg")
    return "en_core_web_lg"


@pytest.fixture
def cli():
    """Runs a command in this process."""
    from click.testing import CliRunner

    from regionfeat.cli import main

    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
