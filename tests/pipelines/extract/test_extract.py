"""`extract`, through the command line and Beam, with DETR at a tiny size."""

import dataclasses
import json
import os
import shutil
import socket
import subprocess
import sys
import time

import pytest
from PIL import Image

import regionfeat
from benchmarks.seeded import write_pictures
from regionfeat.data.manifests.folders import STORE
from regionfeat.extract import hardware
from tests.builders import assert_same_regions


@pytest.fixture
def photos(tmp_path, pictures):
    return shutil.copytree(pictures[0].parent, tmp_path / "photos")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def extract(cli, photos, out, detr_weights):
    return lambda *flags, images=photos: cli(
        "extract", images, "--out", out, "--weights", detr_weights, "--size", 64, "--workers", 0, *flags
    )


def test_the_store_holds_what_the_extractor_gives_with_no_network(extract, photos, out, detr_weights, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("the job opened a connection"))
    assert extract("--shard-size", 3).exit_code == 0
    store, extractor = regionfeat.open_store(out), regionfeat.Extractor(detr_weights, size=64)
    assert list(store) == [f"photos/{number:05}.jpg" for number in range(4)]
    assert len(list((out / "shards").iterdir())) == 2
    for image_id, regions in reversed(list(store.items())):
        assert_same_regions(regions, dataclasses.replace(extractor(photos.parent / image_id), id=image_id))
        assert regions.scene_graph.source == "learned"


def test_bad_images_are_recorded_and_only_new_work_is_redone(cli, extract, photos, out):
    (photos / "bad.jpg").write_text("<html>")
    Image.new("RGB", (5000, 10)).save(photos / "thin.png")
    assert extract().exit_code == 3
    facts = json.loads(cli("inspect", out, "--json").stdout)
    assert facts["images"] == 4
    assert [(failure["id"], failure["reason"][:8]) for failure in facts["failed"]] == [
        ("photos/bad.jpg", "not an i"),
        ("photos/thin.png", "too thin"),
    ]

    for name in ("bad.jpg", "thin.png", "00000.jpg", "new.jpg"):
        shutil.copy(photos / "00001.jpg", photos / name)
    assert "4 extracted, 3 already stored" in extract().stdout
    store = regionfeat.open_store(out)
    assert store.failed == []
    assert (store["photos/00000.jpg"].features == store["photos/00001.jpg"].features).all()
    assert "0 extracted, 7 already stored" in extract().stdout


def test_a_lost_shard_is_redone(extract, out):
    extract("--shard-size", 2)
    next((out / "shards").iterdir()).unlink()
    assert "2 extracted, 2 already stored" in extract().stdout
    assert len(list(regionfeat.open_store(out).values())) == 4


def test_other_settings_are_refused_until_overwritten(extract, out, tmp_path):
    extract()
    (out / "notes.txt").write_text("mine")
    refused = extract("--regions", 10)
    assert (refused.exit_code, "regions is 10, not 36-100" in refused.stderr) == (1, True)

    (tmp_path / "weights").mkdir()
    for name in ("pytorch_model.bin", "objects_vocab.txt", "attributes_vocab.txt"):
        (tmp_path / "weights" / name).write_text("x")
    assert extract("--weights", tmp_path / "weights", "--overwrite").exit_code == 1
    assert len(list(regionfeat.open_store(out).values())) == 4

    assert extract("--regions", 10, "--overwrite").exit_code == 0
    assert {len(regions) for regions in regionfeat.open_store(out).values()} == {10}
    assert (out / "notes.txt").read_text() == "mine"


def test_a_copied_folder_is_recognised_and_a_namesake_refused(extract, photos, tmp_path):
    extract()
    copy = shutil.copytree(photos, tmp_path / "elsewhere/photos", copy_function=shutil.copy)
    assert "4 already stored" in extract(images=copy).stdout
    shutil.copy(copy / "00001.jpg", copy / "00000.jpg")
    assert "two images would have the id photos/00000.jpg" in extract(images=copy).stderr


def test_a_moved_folder_resumes_but_another_of_its_name_is_refused(extract, photos, tmp_path):
    extract()
    moved = shutil.move(photos, tmp_path / "elsewhere/photos")
    shutil.copy(moved / "00001.jpg", moved / "00000.jpg")
    assert "1 extracted, 3 already stored" in extract(images=moved).stdout
    photos.mkdir()
    shutil.copy(moved / "00002.jpg", photos / "00000.jpg")
    shutil.rmtree(moved)
    assert "two images would have the id" in extract().stderr


def test_a_users_folder_is_never_overwritten(extract, out):
    out.mkdir()
    (out / "thesis.tex").touch()
    assert "is not a store" in extract("--overwrite").stderr
    assert os.listdir(out) == ["thesis.tex"]


def test_a_second_job_is_refused(extract, out):
    with STORE.claim(out):
        assert "another job" in extract().stderr


def test_storing_nothing_is_an_error(extract, photos):
    for path in photos.iterdir():
        path.write_bytes(b"")
    result = extract()
    assert (result.exit_code, "the file is empty" in result.stderr) == (1, True)


def test_an_unusable_gpu_stops_the_job(extract, monkeypatch):
    monkeypatch.setattr(hardware, "nvidia_gpus", lambda: 1)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert "--device cpu" in extract().stderr
    assert extract("--device", "cpu").exit_code == 0


def test_downloaded_weights_and_two_workers_give_the_same_store(cli, extract, photos, out, detr_weights, tmp_path):
    assert cli("download", "--weights", detr_weights, "--out", tmp_path / "weights").exit_code == 0
    extract()
    assert extract("--weights", tmp_path / "weights", "--out", tmp_path / "other", "--workers", 2).exit_code == 0
    assert regionfeat.open_store(out).fingerprint == regionfeat.open_store(tmp_path / "other").fingerprint
    assert regionfeat.compare_stores(out, tmp_path / "other")["same_percent"] == 100
    (tmp_path / "weights/config.json").write_text("mine")
    assert "--overwrite" in cli("download", "--weights", detr_weights, "--out", tmp_path / "weights").stderr


def test_a_killed_job_resumes(extract, photos, out, detr_weights):
    write_pictures(photos, 40, ((160, 120),))
    flags = ["--out", out, "--weights", detr_weights, "--size", "64", "--shard-size", "3"]
    job = subprocess.Popen([sys.executable, "-m", "regionfeat", "extract", photos, *flags], stderr=subprocess.PIPE)
    while not any(out.glob("shards/*.lmdb")) and job.poll() is None:
        time.sleep(0.01)
    job.kill()
    assert b"Traceback" not in job.communicate()[1]
    done = len(regionfeat.open_store(out))
    assert 3 <= done < 40
    assert f"{40 - done} extracted, {done} already stored" in extract().stdout
    assert len(list(regionfeat.open_store(out).values())) == 40
    assert not list(out.rglob("*partial"))
