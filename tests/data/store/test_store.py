import dataclasses
import functools
import json
import os
import pickle
import random
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import lmdb
import numpy as np
import pytest
from torch.utils.data import DataLoader

import regionfeat
from regionfeat.data.errors import DamagedError, RegionfeatError
from regionfeat.data.regions import Regions
from regionfeat.data.store import shard_reading, shards
from regionfeat.data.store.index import Entry, fold_journal
from regionfeat.data.store.records import encode_regions
from regionfeat.data.store.writer import StoreWriter
from tests.builders import LABELS, add_to_store, assert_same_regions, make_regions, make_store


@pytest.fixture
def records():
    return [make_regions(f"photos/{number}.jpg", number) for number in range(7)]


@pytest.fixture
def path(tmp_path, records):
    return make_store(tmp_path / "store", records, shard_size=3)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_records_come_back_bit_for_bit(tmp_path, dtype):
    names = ["a b.c.JPG", "猫/é.png", "long/" * 300 + "x.jpg"]
    records = [make_regions(name, seed, width=7 + 2, dtype=dtype) for seed, name in enumerate(names)]
    records.append(Regions("bare", 3, 2, records[0].features, records[0].boxes, labels=LABELS))
    store = regionfeat.open_store(make_store(tmp_path / "store", records))
    assert list(store) == sorted(regions.id for regions in records)
    for regions in records:
        assert_same_regions(store[regions.id], regions)
    assert store["bare"].objects == [""] * len(records[0])
    assert store["bare"].relations == ()


def test_a_store_is_a_mapping(path):
    store = regionfeat.open_store(path)
    assert len(store) == 7
    assert "photos/0.jpg" in store
    assert store.get("absent") is None
    with pytest.raises(KeyError):
        store["absent"]


def test_changing_a_record_in_memory_leaves_the_store_alone(path, records):
    store = regionfeat.open_store(path)
    store["photos/0.jpg"].features[:] = 0
    assert_same_regions(store["photos/0.jpg"], records[0])


def test_lmdb_finds_the_same_records_as_the_index(tmp_path):
    records = [make_regions(f"{n:04}", n, count=1 + n % 9, width=8 + 300 * (n % 3)) for n in range(400)]
    store = regionfeat.open_store(make_store(tmp_path / "store", records))
    [shard] = (store.path / "shards").iterdir()
    with lmdb.open(str(shard), subdir=False, readonly=True, lock=False) as environment, environment.begin() as reader:
        assert environment.stat()["depth"] > 1
        for entry, regions in zip(store.index.to_pylist(), records, strict=True):
            assert reader.get(entry["slot"].to_bytes(4, "big")) == encode_regions(regions)
            assert_same_regions(store[regions.id], regions)


def test_the_best_regions_of_unsorted_rows(tmp_path):
    regions = dataclasses.replace(make_regions("x", count=4), scores=np.array([0.1, 0.5, 0.2, 0.9], np.float32))
    store = regionfeat.open_store(make_store(tmp_path / "store", [regions]))
    np.testing.assert_array_equal(store.features("x", 2), regions.features[[1, 3]])
    assert_same_regions(pickle.loads(pickle.dumps(store["x"])), regions)


def test_misaligned_fields_are_refused(records):
    with pytest.raises(ValueError, match="scores has shape"):
        dataclasses.replace(records[0], scores=records[0].scores[1:])


def test_sealed_work_counts_before_the_index_is_updated_and_supersedes(path):
    newer = make_regions("photos/1.jpg", seed=99)
    add_to_store(path, [newer, make_regions("new.jpg")])
    for _ in range(2):
        store = regionfeat.open_store(path)
        assert len(store) == 8
        assert_same_regions(store["photos/1.jpg"], newer)
        fold_journal(path)


def test_a_kill_between_the_journal_and_the_seal_shows_nothing(path, monkeypatch):
    monkeypatch.setattr(shards.ShardWriter, "seal", lambda *_: None)
    add_to_store(path, [make_regions("new.jpg")])
    assert "new.jpg" not in regionfeat.open_store(path)


def test_shards_are_sealed_by_time(path):
    with StoreWriter(path, seal_seconds=0) as writer:
        writer.add(Entry("new.jpg", "", 0, 0), make_regions("new.jpg"))
        assert "new.jpg" in regionfeat.open_store(path)


def test_a_flipped_feature_bit_names_the_shard(path, records):
    needle = records[4].features.tobytes()
    [shard] = [shard for shard in (path / "shards").iterdir() if needle in shard.read_bytes()]
    shard.write_bytes(shard.read_bytes().replace(needle, bytes([needle[0] ^ 1]) + needle[1:]))
    with pytest.raises(DamagedError, match=shard.name):
        regionfeat.open_store(path)[records[4].id]


@pytest.mark.parametrize("damage", [os.unlink, lambda shard: os.truncate(shard, 9000)])
def test_a_missing_or_truncated_shard_is_named(path, damage):
    store = regionfeat.open_store(path)
    list(store.values())
    shard = next((path / "shards").iterdir())
    damage(shard)
    with pytest.raises(DamagedError, match=shard.name):
        list(store.values())


def test_a_lost_index_is_not_taken_for_an_empty_store(path):
    (path / "index.parquet").unlink()
    with pytest.raises(DamagedError, match=r"index\.parquet"):
        regionfeat.open_store(path)


def test_a_later_format_is_refused(path):
    manifest = json.loads((path / "manifest.json").read_text())
    (path / "manifest.json").write_text(json.dumps({**manifest, "version": 99}))
    with pytest.raises(RegionfeatError, match="upgrade"):
        regionfeat.open_store(path)


def test_hard_linked_copies_and_threads_share_few_handles(path, records, tmp_path, monkeypatch):
    monkeypatch.setattr(shard_reading, "_open", functools.lru_cache(2)(shard_reading._OpenShard))
    shutil.copytree(path, tmp_path / "copy", copy_function=os.link)
    stores = [regionfeat.open_store(folder) for folder in (path, tmp_path / "copy")]
    with ThreadPoolExecutor(4) as pool:
        read = pool.map(lambda n: stores[n % 2][records[n % 7].id], range(200))
    for number, regions in enumerate(read):
        assert_same_regions(regions, records[number % 7])


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_loader_workers_read_a_store_that_the_parent_has_used(path, records, method):
    store = pickle.loads(pickle.dumps(regionfeat.open_store(path)))
    store[records[0].id]
    loader = DataLoader(
        store, 4, sampler=list(store), collate_fn=regionfeat.collate, num_workers=1, multiprocessing_context=method
    )
    rows = [row for batch in loader for row in zip(batch.features, batch.boxes, batch.mask, strict=True)]
    for (features, boxes, mask), regions in zip(rows, records, strict=True):
        np.testing.assert_array_equal(features[mask], regions.features)
        np.testing.assert_array_equal(boxes[mask], regions.boxes)
        assert not features[~mask].any()


def test_no_flip_or_truncation_of_any_file_gives_wrong_data(path, records):
    add_to_store(path, [newer := make_regions(records[0].id, seed=9)])  # so that there is a journal too
    chance, noticed = random.Random(0), 0
    files = sorted(file for file in path.rglob("*") if file.is_file() and file.parent.name != "labels")
    for _ in range(1000):
        intact = (file := chance.choice(files)).read_bytes()
        # Most of a small shard is empty pages, so half of the flips aim at bytes that are in use.
        place = chance.choice(np.flatnonzero(np.frombuffer(intact, np.uint8))) if chance.random() < 0.5 else None
        place = chance.randrange(len(intact)) if place is None else place
        flipped = intact[:place] + bytes([intact[place] ^ 1 << chance.randrange(8)]) + intact[place + 1 :]
        file.write_bytes(flipped if chance.random() < 0.8 else intact[:place])
        try:
            read = list(regionfeat.open_store(path).values())
        except RegionfeatError as error:
            noticed += 1
            assert file.name in str(error) or file.name == "manifest.json"  # noqa: PT017
        else:
            for ours, original in zip(read, [newer, *records[1:]], strict=True):
                assert_same_regions(ours, original)
        file.write_bytes(intact)
    assert noticed > 500


def test_a_moved_read_only_store_with_more_shards_than_descriptors(tmp_path):
    make_store(tmp_path / "store", [make_regions(f"{n}.jpg", n) for n in range(60)], shard_size=1)
    moved = shutil.move(tmp_path / "store", tmp_path / "moved")
    before = {path: path.stat().st_mtime_ns for path in [moved, *moved.rglob("*")]}
    command = f"ulimit -n 32; {shlex.join([sys.executable, '-m', 'regionfeat', 'verify', str(moved)])}"
    assert "all 60 images" in subprocess.run(["sh", "-c", command], capture_output=True, text=True).stdout
    assert before == {path: path.stat().st_mtime_ns for path in [moved, *moved.rglob("*")]}
