"""One job at a time in a bucket, and replacing what is there."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import regionfeat
from regionfeat.data.errors import BusyError, RegionfeatError
from regionfeat.data.io.files import write_json
from regionfeat.data.io.locations import location
from regionfeat.data.io.remote import RemotePath
from regionfeat.data.manifests import lease
from regionfeat.data.manifests.folders import STORE, locked
from tests.builders import make_regions, make_store


@pytest.fixture
def folder(bucket, monkeypatch):
    for name, seconds in {"_BEAT_SECONDS": 0.1, "_WATCH_SECONDS": 0.02, "_EXPIRY_SECONDS": 0.8}.items():
        monkeypatch.setattr(lease, name, seconds)
    return location(bucket) / "store"


def enter(folder):
    with locked(folder):
        return True


def test_a_second_job_is_refused_while_the_first_lives(folder):
    with STORE.claim(folder):
        for second in (enter, STORE.require_unclaimed):
            with pytest.raises(BusyError, match=f"another job is writing to {folder}"):
                second(folder)
    assert not folder.exists()


def test_of_jobs_that_find_a_dead_lease_together_one_takes_over(folder):
    (folder / ".lease-000007").write_bytes(json.dumps({"machine": "elsewhere", "process": 1}).encode())

    def hold():
        with locked(folder):
            time.sleep(0.8)

    began = time.monotonic()
    with ThreadPoolExecutor() as pool:
        errors = [job.exception() for job in [pool.submit(hold) for _ in range(3)]]
    assert sorted(type(error).__name__ for error in errors) == ["BusyError", "BusyError", "NoneType"]
    assert time.monotonic() - began > 1.6
    assert not folder.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says which processes share a machine")
def test_a_job_killed_on_this_machine_is_not_waited_for(bucket):
    code = f"""
from regionfeat.data.io.locations import location
from regionfeat.data.manifests.lease import leased
with leased(location({bucket!r})): input("held\\n")"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"held\n"
        job.kill()
        began = time.monotonic()
        assert enter(location(bucket))
    assert time.monotonic() - began < 10


def test_an_outage_longer_than_the_lease_does_not_end_it(folder, bucket_server):
    with ThreadPoolExecutor() as pool, locked(folder):
        with bucket_server.paused():
            second = pool.submit(enter, folder)
            time.sleep(1)
        assert isinstance(second.exception(), BusyError)
        write_json(folder / "still-ours.json", 1)


def test_a_job_that_has_lost_its_lease_stops_and_writes_no_more(folder):
    def job():
        with locked(folder):
            (folder / ".lease-000002").write_bytes(b"another's")
            try:
                time.sleep(30)
            finally:
                write_json(folder / "index.json", 1)

    began = time.monotonic()
    with pytest.raises(RegionfeatError, match="another job took over"):
        job()
    assert time.monotonic() - began < 10
    assert sorted(folder.sizes()) == [".lease-000001", ".lease-000002"]


def test_an_overwrite_that_is_stopped_half_way_is_finished_by_the_next_job(store, tmp_path, monkeypatch):
    new = make_store(tmp_path / "new", [make_regions("new")])
    write_json(store / "notes.json", "the user's")
    copy = RemotePath.copy_from

    def stop_at_the_index(target, source):
        if target.name == "index.parquet":
            raise KeyboardInterrupt
        copy(target, source)

    with monkeypatch.context() as patch:
        patch.setattr(RemotePath, "copy_from", stop_at_the_index)
        with pytest.raises(KeyboardInterrupt):
            regionfeat.merge_stores(new, store, overwrite=True)
    with pytest.raises(RegionfeatError, match="is being replaced"):
        regionfeat.open_store(store)
    assert regionfeat.merge_stores(new, store).already_stored == 1
    assert list(regionfeat.open_store(store)) == ["new"]
    names = sorted(name.partition("/")[0] for name in store.sizes())
    assert names == ["index.parquet", "labels", "manifest.json", "notes.json", "shards"]
