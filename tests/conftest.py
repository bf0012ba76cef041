"""Fixtures for every folder. Imports nothing at the top that a bare GPU machine would lack."""

import os
import shutil
import signal
import socket
from pathlib import Path

import pytest

# `datasets` would report each load to a server. It reads this on import, which may come before any fixture.
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"

_MOST_WORKERS = 4  # Each takes a few GB, and the slowest file alone is a quarter of the time.
_SLOWEST_FILES = (
    "extract/test_parity.py",
    "pipelines/runners/test_kills.py",
    "train/detector/test_training.py",
    "demo/test_demo.py",
    "extract/weights/test_published.py",
    "extract/tuned/test_rounding.py",
    "pipelines/runners/test_workers.py",
    "pipelines/extract/test_extract.py",
    "train/test_training.py",
)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    from regionfeat.extract.hardware import share_of_cores

    return min(share_of_cores(workers=1), _MOST_WORKERS)


def pytest_collection_modifyitems(config, items):
    """Under xdist the slowest files go first, so that the workers end together."""
    if hasattr(config, "workerinput"):
        places = {Path(__file__).parent / name: place for place, name in enumerate(_SLOWEST_FILES)}
        items.sort(key=lambda item: places.get(item.path, len(places)))


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_interrupts():
    """A shell's `&` has it ignored, here and in every child."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _no_address_but_the_hub():
    """Points the published files and S3 at a port of our own that refuses. Child processes inherit that."""
    with socket.socket() as closed, pytest.MonkeyPatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        patch.setenv("REGIONFEAT_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        patch.setenv("AWS_ENDPOINT_URL", os.environ["REGIONFEAT_MIRROR"])
        patch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        patch.setenv("no_proxy", f"127.0.0.1,{unproxied}" if unproxied else "127.0.0.1")
        yield


@pytest.fixture(scope="session")
def _minio(tmp_path_factory):
    from benchmarks.minio import Minio, find_minio

    pytest.importorskip("s3fs")
    if not find_minio():
        pytest.skip("put minio on the PATH; it is conda-forge's minio-server")
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def bucket_server(_minio, monkeypatch, tmp_path_factory):
    """MinIO on loopback, which this process and its children now take for S3. See `paused` and `killed`."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    for name, value in _minio.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    return _minio


@pytest.fixture
def bucket(bucket_server):
    """The URL of a new, empty bucket."""
    return bucket_server.new_bucket()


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


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("install Chromium, such as with `apt-get install chromium`")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def visit(browser):
    """Opens a file on a phone's screen. The test fails if a page complains, makes a request or is too wide."""
    context, complaints = browser.new_context(viewport={"width": 390, "height": 800}, offline=True), []
    context.set_default_timeout(10_000)

    def open_page(path):
        page = context.new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: request.url == path.as_uri() or complaints.append(request.url))
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert page.locator("script").count() == 1
        return page

    yield open_page
    context.close()
    assert complaints == []


@pytest.fixture(scope="session")
def vrd(tmp_path_factory):
    """Annotations with planted relations, and word vectors."""
    from tests.relation_builders import VECTORS, write_vrd

    folder = tmp_path_factory.mktemp("relations")
    write_vrd(folder, "train", 100, 0)
    write_vrd(folder, "test", 40, 1)
    (folder / "vectors.txt").write_text(VECTORS)
    return folder


@pytest.fixture(scope="session")
def relation_run(vrd):
    import regionfeat

    options = {"val": vrd / "annotations_test.json", "vectors": vrd / "vectors.txt", "epochs": 25}
    regionfeat.train_relations(vrd / "annotations_train.json", vrd / "run", **options)
    return vrd / "run"


@pytest.fixture(scope="session")
def other_relation_run(vrd):
    import regionfeat

    regionfeat.train_relations(vrd / "annotations_train.json", vrd / "other", vectors="none", epochs=2)
    return vrd / "other"
