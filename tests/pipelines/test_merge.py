import os

import pytest

import regionfeat
from regionfeat.data.store.index import Entry
from regionfeat.data.store.writer import StoreWriter
from tests.builders import add_to_store, make_regions, make_store
from tests.pipelines import jobs


@pytest.mark.parametrize("first", [0, 1])
def test_merged_parts_equal_one_whole_run(cli, scripted, unbroken, images, tmp_path, first):
    (images / "00005.jpg").write_text("bad")
    parts = [tmp_path / f"part{number}" for number in range(3)]
    for number, part in enumerate(parts, start=first):
        cli(*scripted, "--out", part, "--part", f"{number}/3", "--workers", 0, "--shard-size", 2)
    assert all(5 < len(regionfeat.open_store(part)) < 25 for part in parts)
    assert "1 of the 3 parts are missing" in cli("merge", *parts[:2], "--out", tmp_path / "all").stderr
    result = cli("merge", *parts, "--out", tmp_path / "all")
    assert (result.exit_code, "Warning" in result.stderr, "already stored" in result.stdout) == (3, False, True)
    assert jobs.contents(tmp_path / "all") == unbroken()
    assert regionfeat.describe(tmp_path / "all")["shards"] == 2
    assert "0 extracted, 39 already stored" in cli(*scripted, "--out", tmp_path / "all", "--workers", 0).stdout


def test_a_part_keeps_its_images_as_others_come_and_may_be_empty(cli, scripted, images, tmp_path):
    cli(*scripted, "--out", tmp_path / "before", "--part", "1/2", "--workers", 0)
    (images / "0.jpg").touch()
    cli(*scripted, "--out", tmp_path / "after", "--part", "1/2", "--workers", 0)
    assert set(regionfeat.open_store(tmp_path / "after")) - {"images/0.jpg"} == set(
        regionfeat.open_store(tmp_path / "before")
    )
    assert cli(*scripted, "--out", tmp_path / "empty", "--part", "1/100000", "--workers", 0).exit_code == 0
    assert regionfeat.merge_stores([tmp_path / "empty"], tmp_path / "merged").copied == 0
    assert cli(*scripted, "--out", tmp_path / "wrong", "--part", "3/2").exit_code == 2


def test_superseded_records_are_dropped(tmp_path):
    store = make_store(tmp_path / "store", [make_regions(f"{n}.jpg", n, width=2048) for n in range(6)], shard_size=1)
    add_to_store(store, [make_regions(f"{n}.jpg", 10 + n, width=2048) for n in range(6)])
    regionfeat.merge_stores(store, tmp_path / "packed")
    assert jobs.contents(tmp_path / "packed") == jobs.contents(store)
    assert regionfeat.describe(tmp_path / "packed")["bytes"] < 0.6 * regionfeat.describe(store)["bytes"]


def test_the_newer_record_of_a_file_wins_and_a_namesake_is_refused(cli, tmp_path):
    def store_of(name, seed, source, time):
        path = make_store(tmp_path / name, [make_regions(name)])
        with StoreWriter(path) as writer:
            writer.add(Entry("x.jpg", source, 10, time), make_regions("x.jpg", seed))
        return path

    old, new, other = (
        store_of("old", 1, "/a/x.jpg", 1),
        store_of("new", 2, "/a/x.jpg", 2),
        store_of("b", 3, "/b/x.jpg", 3),
    )
    for order in ((old, new), (new, old)):
        regionfeat.merge_stores(order, tmp_path / "all", overwrite=True)
        assert jobs.contents(tmp_path / "all")[0]["x.jpg"] == jobs.contents(new)[0]["x.jpg"]
    assert "two different images have the id x.jpg" in cli("merge", other, "--out", tmp_path / "all").stderr


def test_stores_made_otherwise_and_merging_in_place_are_refused(cli, tmp_path):
    first, second = (make_store(tmp_path / name, [make_regions(name)], fingerprint=name) for name in "ab")
    assert "detector is b, not a" in cli("merge", first, second, "--out", tmp_path / "all").stderr
    assert "detector is a, not b" in cli("merge", first, "--out", second).stderr
    assert cli("merge", first, "--out", first, "--overwrite").exit_code == 2
    assert (list(regionfeat.open_store(first)), os.path.exists(tmp_path / "all")) == (["a"], False)
