"""Fixtures for every folder. Imports nothing at the top that a bare GPU machine would lack."""

import os
from pathlib import Path

import pytest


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
    from regionfeat.extract.weights import find_weights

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
