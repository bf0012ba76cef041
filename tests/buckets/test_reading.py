"""Reading a store in a bucket, and the cache of its records."""

import multiprocessing
import pickle

import pytest

import regionfeat
from regionfeat.data.errors import DamagedError
from regionfeat.data.io.environment import cache_folder
from regionfeat.data.io.locations import location
from regionfeat.data.store.shard_reading import whole_shards
from tests.builders import assert_same_regions, make_regions, make_store


def cached_files():
    return list(cache_folder().glob("records/??/*"))


def read_all(store, records):
    for regions in records:
        assert_same_regions(store[regions.id], regions)


def test_a_second_reading_asks_nothing_and_a_damaged_cache_is_mended(store, records, requests):
    first, second = regionfeat.open_store(str(store)), regionfeat.open_store(str(store))
    first.fetch(first)
    requests.clear()
    read_all(second, records)
    assert requests == []
    for file in cached_files():
        file.write_bytes(file.read_bytes()[:-9])
    read_all(pickle.loads(pickle.dumps(first)), records)
    requests.clear()
    read_all(second, records)
    assert requests == []


def test_one_record_costs_little_and_a_scan_few_requests(bucket, requests):
    records = [make_regions(f"{number:03}", number, count=6, width=1024) for number in range(200)]
    store = regionfeat.open_store(make_store(location(bucket) / "store", records))
    requests.clear()
    store.features("100")
    [(start, end)] = [map(int, span.removeprefix("bytes=").split("-")) for _, span in requests if span]
    assert end - start < 70_000
    read_all(store, records)
    assert len(requests) < 25


def test_fetching_a_batch_downloads_little_else(bucket, requests):
    records = [make_regions(f"{number:03}", number, count=36, width=2048) for number in range(60)]
    store = regionfeat.open_store(make_store(location(bucket) / "store", records))
    requests.clear()
    store.fetch(list(store)[:40], graphs=False)
    spans = [list(map(int, span.removeprefix("bytes=").split("-"))) for _, span in requests if span]
    assert len(cached_files()) == 40
    assert sum(end - start for start, end in spans) < 40 * 1.4 * records[0].features.nbytes


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_readers_share_one_bound(store, records, monkeypatch):
    monkeypatch.setenv("REGIONFEAT_CACHE_GB", str(5 * 4096 / 1e9))
    opened, fork = regionfeat.open_store(store), multiprocessing.get_context("fork")
    readers = [fork.Process(target=read_all, args=(opened, records[::step]), daemon=True) for step in (1, -1)]
    for reader in readers:
        reader.start()
    for reader in readers:
        reader.join(30)
    assert [reader.exitcode for reader in readers] == [0, 0]
    assert 1 <= len(cached_files()) <= 5


def test_verify_reads_the_bucket_and_not_the_cache(store, records):
    read_all(opened := regionfeat.open_store(store), records)
    entries = [opened.entry(records[number].id) for number in (0, 5, 10)]
    flipped, cut, gone = (store / "shards" / entry.shard for entry in entries)
    content = bytearray(flipped.read_bytes())
    content[entries[0].offset + 40] ^= 1
    flipped.write_bytes(content)
    cut.write_bytes(cut.read_bytes()[:-1])
    gone.unlink()
    found = {damage.file: len(damage.images) for damage in regionfeat.verify(store).damage}
    assert found == {flipped: 1, cut: 5, gone: 2}
    assert whole_shards(store / "shards", [entry.shard for entry in entries]) == {flipped.name}


def test_a_lost_manifest_names_its_cure_which_works(store, records):
    (store / "manifest.json").unlink()
    with pytest.raises(DamagedError, match=f"{store}/manifest.json is missing; run `regionfeat verify --repair`"):
        regionfeat.open_store(store)
    regionfeat.verify(store, repair=True)
    read_all(regionfeat.open_store(store), records)
