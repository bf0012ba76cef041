"""Getting the default weights. A loopback server stands in for their hosts."""

import io
import json
import os
import subprocess
import sys
from contextlib import closing

import pytest
import torch

import regionfeat
from benchmarks import seeded
from regionfeat.data.errors import WeightsUnavailableError
from regionfeat.data.io import progress
from regionfeat.data.io.files import file_digest
from regionfeat.extract.settings import VISUAL_GENOME_WEIGHTS
from regionfeat.extract.weights import finding as weights
from regionfeat.extract.weights import published, transfer
from regionfeat.extract.weights.finding import find_weights
from tests.extract.weights.mirror import Mirror

NAME = "pytorch_model.bin"
CONTENT = bytes(range(256)) * 20_000


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "regionfeat"


@pytest.fixture
def mirror(cache, monkeypatch):
    with closing(Mirror()) as server:
        contents = ("\n".join(names).encode() for names in seeded.LABELS)
        monkeypatch.setattr(published, "LABEL_LISTS", tuple(map(server.publish, published.LABEL_LISTS, contents)))
        monkeypatch.setattr(published, "CHECKPOINT", server.publish(published.CHECKPOINT, CONTENT))
        monkeypatch.setenv(published.MIRROR, server.url + "/")
        yield server


@pytest.fixture
def no_retries(monkeypatch):
    """Which would wait three seconds."""
    monkeypatch.setattr(transfer, "_RETRIES", 0)


@pytest.fixture
def start_fetching(mirror):
    """Starts a process that prints the hash of the file that it is given."""
    code = f"""
import logging
from regionfeat.extract.weights.published import PublishedFile, fetch, file_digest
logging.basicConfig(level=logging.INFO)
print(file_digest(fetch({published.CHECKPOINT!r})))"""
    processes = []

    def start():
        pipe = subprocess.PIPE
        processes.append(subprocess.Popen([sys.executable, "-c", code], stdout=pipe, stderr=pipe, text=True))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def kept_in(cache):
    return sorted(path.name for path in cache.iterdir() if path.suffix != ".lock")


def as_published(state):
    """In torch's format from before zip files, with the counters that the port's converter adds."""
    norms = [name.removesuffix("running_var") for name in state if name.endswith("running_var")]
    counters = {f"{norm}num_batches_tracked": torch.zeros(1) for norm in norms}
    torch.save(state | counters, buffer := io.BytesIO(), _use_new_zipfile_serialization=False)
    return buffer.getvalue()


def test_the_default_weights_take_a_new_user_from_photos_to_a_score(
    cli, mirror, cache, pictures, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        published, "CHECKPOINT", mirror.publish(published.CHECKPOINT, as_published(seeded.seeded_state()))
    )
    store, dataset, run = tmp_path / "store", tmp_path / "dataset", tmp_path / "run"
    extract = "extract", *pictures, "--out", store, "--size", 64, "--regions", 4, "--precision", "fp32"

    mirror.faults[NAME] = ["wrong"] * 3
    refused = cli(*extract)
    assert refused.exit_code == 1
    (error,) = [line for line in refused.stderr.splitlines() if line.startswith("Error")]
    assert f"{mirror.url}/{NAME} (what arrived does not have the SHA-256" in error
    assert error.endswith(f"put it in {cache}")
    assert (kept_in(cache), store.exists()) == ([], False)

    mirror.faults[NAME] = ["cut"]
    assert (fetched := cli(*extract)).exit_code == 0, fetched.stderr
    manifest = regionfeat.open_store(store).manifest
    assert manifest.weights == VISUAL_GENOME_WEIGHTS
    assert manifest.fingerprint.weights_sha256 == file_digest(cache / NAME)

    rows = [f"{path.name},What is it?,thing {number % 2}" for number, path in enumerate(pictures)]
    (questions := tmp_path / "questions.csv").write_text("\n".join(["image,question,answer", *rows]))
    assert cli("prepare", store, questions, "--out", dataset, "--parser", "none").exit_code == 0
    small = "--epochs", 1, "--set", "width=16", "--set", "holdout=0"
    assert cli("train", dataset, "--head", "topdown", "--out", run, *small).exit_code == 0
    assert 0 <= json.loads(cli("evaluate", run, dataset, "--json").stdout)["accuracy"] <= 100
    assert mirror.requests == {NAME: 5, "objects_vocab.txt": 1, "attributes_vocab.txt": 1}

    (cache / NAME).unlink()  # as on another machine
    assert "thing" in cli("ask", run, pictures[0], "What is it?").stdout
    assert len(regionfeat.Extractor(size=64, regions=4, precision="fp32")(pictures[0])) == 4
    assert mirror.requests[NAME] == 6


def test_download_writes_a_folder_that_a_mirror_can_serve(cli, mirror, tmp_path):
    assert cli("download", "--out", tmp_path / "out").exit_code == 0
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == mirror.files


def test_fine_tuning_a_detector_starts_from_the_download(mirror, cache):
    pytest.importorskip("detectron2")
    from regionfeat.train.detector.presets import choose_settings
    from regionfeat.train.detector.start import find_start

    assert find_start(choose_settings("small", {}), VISUAL_GENOME_WEIGHTS, None).file == cache / NAME


@pytest.mark.parametrize("fault", ["stall", "busy"])
def test_a_passing_fault_is_retried(mirror, monkeypatch, fault):
    monkeypatch.setattr(transfer, "_STALL_SECONDS", 1)
    mirror.faults[NAME] = [fault]
    assert published.fetch(published.CHECKPOINT).read_bytes() == CONTENT
    assert mirror.requests[NAME] == 2


def test_a_host_that_never_answers_is_given_up_at_once(mirror, monkeypatch):
    monkeypatch.setattr(transfer, "_ANSWER_SECONDS", 0.2)
    mirror.silent = True
    with pytest.raises(WeightsUnavailableError, match="no answer"):
        find_weights(VISUAL_GENOME_WEIGHTS)
    assert not mirror.requests


@pytest.mark.usefixtures("no_retries")
def test_with_no_network_the_error_says_what_to_put_where(mirror, cache):
    mirror.close()
    for name, content in sorted(mirror.files.items(), reverse=True):
        with pytest.raises(WeightsUnavailableError, match=r"\(\[Errno \d+\] Connection refused\)") as raised:
            find_weights(VISUAL_GENOME_WEIGHTS)
        assert f"{mirror.url}/{name}" in str(raised.value)
        assert str(raised.value).endswith(f"put it in {cache}")
        (cache / name).write_bytes(content)
    assert find_weights(VISUAL_GENOME_WEIGHTS).labels == seeded.LABELS


@pytest.mark.usefixtures("no_retries")
@pytest.mark.parametrize("name", [NAME, "objects_vocab.txt"])
@pytest.mark.parametrize("damage", [lambda content: content[:-1], lambda content: b"?" + content[1:]])
def test_a_damaged_file_is_replaced_or_refused(mirror, cache, caplog, name, damage):
    find_weights(VISUAL_GENOME_WEIGHTS)
    path, before = cache / name, (cache / name).stat()
    path.write_bytes(damaged := damage(mirror.files[name]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    mirror.faults[name] = ["busy"]
    with pytest.raises(WeightsUnavailableError, match=rf"{name} is damaged.*503"):
        find_weights(VISUAL_GENOME_WEIGHTS)
    assert path.read_bytes() == damaged  # It may be the user's only copy of something else.
    caplog.clear()
    find_weights(VISUAL_GENOME_WEIGHTS)
    assert path.read_bytes() == mirror.files[name]
    assert "is damaged" in caplog.text


def test_a_full_cache_is_only_read_and_the_checkpoint_hashed_once(mirror, cache, monkeypatch):
    cache.mkdir(parents=True)
    for name, content in mirror.files.items():
        (cache / name).write_bytes(content)
    cache.chmod(0o555)
    hashed = []
    for module in (published, weights):
        monkeypatch.setattr(module, "file_digest", lambda path: hashed.append(path.name) or file_digest(path))
    assert find_weights(VISUAL_GENOME_WEIGHTS).sha256() == file_digest(cache / NAME)
    assert hashed.count(NAME) == 1
    assert sorted(os.listdir(cache)) == sorted(mirror.files)  # Permissions would not stop root.
    assert not mirror.requests


def test_a_cache_that_cannot_be_made_is_one_error(mirror, cache):
    cache.parent.touch()
    with pytest.raises(WeightsUnavailableError, match="Not a directory"):
        find_weights(VISUAL_GENOME_WEIGHTS)


def test_other_users_can_read_what_was_downloaded(mirror, tmp_path):
    (usual := tmp_path / "usual").touch()
    assert published.fetch(published.CHECKPOINT).stat().st_mode == usual.stat().st_mode


def test_processes_that_start_together_download_once(mirror, cache, start_fetching):
    mirror.faults[NAME] = ["stall"]
    first = start_fetching()
    assert mirror.stalled.wait(60)
    others = [start_fetching(), start_fetching()]
    for process in others:
        assert any("Waiting for another process" in line for line in process.stderr)
    assert not (cache / NAME).exists()
    mirror.released.set()
    assert {process.communicate(timeout=60)[0].strip() for process in (first, *others)} == {published.CHECKPOINT.sha256}
    assert mirror.requests[NAME] == 1


def test_kills_leave_no_more_than_one_partial_file(mirror, cache, start_fetching):
    mirror.faults[NAME] = ["stall"] * 2
    for _ in range(2):
        mirror.stalled.clear()
        process = start_fetching()
        assert mirror.stalled.wait(60)
        process.kill()
        process.wait()
    assert not (cache / NAME).exists()
    assert len(list(cache.glob("*/*"))) <= 1
    assert published.fetch(published.CHECKPOINT).read_bytes() == CONTENT
    assert kept_in(cache) == [NAME]


def test_progress_is_an_occasional_line_in_a_log(cli, mirror, cache, tmp_path, monkeypatch):
    assert " MB" not in cli("download", "--out", tmp_path / "out").output
    (cache / NAME).unlink()
    monkeypatch.setattr(progress, "_LINE_SECONDS", 0)
    assert "40% 2/5 [" in cli("download", "--out", tmp_path / "out").stderr


@pytest.mark.usefixtures("no_retries")
def test_a_checkpoint_of_the_users_gets_only_the_label_lists_that_it_lacks(mirror, cache, tmp_path):
    (tmp_path / NAME).touch()
    (tmp_path / "objects_vocab.txt").write_text("man\nstop sign, stopsign")
    mirror.faults["attributes_vocab.txt"] = ["busy"]
    with pytest.raises(WeightsUnavailableError) as raised:
        find_weights(str(tmp_path))
    assert str(raised.value).endswith(f"put it in {cache}, or in {tmp_path}")
    assert find_weights(str(tmp_path)).labels == (("man", "stop sign"), seeded.LABELS.attributes)
    assert kept_in(cache) == ["attributes_vocab.txt"]


def test_no_test_is_given_the_real_addresses():
    for file in (published.CHECKPOINT, *published.LABEL_LISTS):
        assert file.url.startswith("http://127.0.0.1:")


def test_the_label_hashes_are_those_of_the_published_files(real_data):
    for file in published.LABEL_LISTS:
        assert file.is_at(real_data / "vg-vocab" / file.name)
