"""Shards that stand alone: their headers, and `verify --repair`."""

import json
import os
import random
import re
import shutil
import tarfile
import time
from pathlib import Path

import lmdb
import numpy as np
import pytest
from msgspec.structs import replace

import regionfeat
from regionfeat.data.errors import DamagedError, RegionfeatError
from regionfeat.data.io.files import digest
from regionfeat.data.manifests.fingerprint import Fingerprint
from regionfeat.data.manifests.folders import JOURNAL_FILES, STORE
from regionfeat.data.store import header, index
from regionfeat.data.store.index import Entry, begin_index, fold_journal, journal_name, journaled, write_journal
from regionfeat.data.store.writer import StoreWriter
from tests.builders import add_to_store, assert_same_regions, files_in, make_regions, make_store, write_tsv

ROOT = Path(__file__).parents[3]
INDEX, MANIFEST = "index.parquet", "manifest.json"


def state(path):
    """All that a reader can learn of a store's images."""
    store = regionfeat.open_store(path)
    facts = replace(store.manifest, complete=False, gaps={})
    return facts, store.index.to_pylist(), {image_id: store.records(image_id) for image_id in store}


def lose(store, *names):
    for name in names:
        (store / name).unlink()


def flip(file, place, bit=0):
    content = bytearray(file.read_bytes())
    content[place] ^= 1 << bit
    file.write_bytes(content)


def shard_of(store, image_id):
    return store / "shards" / regionfeat.open_store(store).entry(image_id).shard


def header_start(shard):
    return shard.read_bytes().index(b"\x89regionfeat-head")


@pytest.fixture
def released(tmp_path):
    with tarfile.open(ROOT / "tests/released/d3b34c9.tar.xz") as archive:
        archive.extractall(tmp_path / "released", filter="data")
    return tmp_path / "released/learned.store"


def test_the_shards_alone_restore_every_image(cli, store):
    before = state(store)
    lose(store, INDEX, MANIFEST)
    assert "verify --repair" in cli("verify", store).stderr
    result = cli("verify", store, "--repair")
    assert (result.exit_code, result.stdout.count("Rebuilt:"), result.stdout.count("Not restored:")) == (0, 2, 2)
    assert state(store) == before
    assert not regionfeat.describe(store)["finished"]


def test_the_same_job_finishes_a_repaired_store_and_redoes_nothing(tmp_path, out):
    write_tsv(features := tmp_path / "features.tsv", map(str, range(5)))
    regionfeat.import_features(features, out, shard_size=2)
    manifest = (out / MANIFEST).read_bytes()
    lose(out, INDEX, MANIFEST)
    regionfeat.verify(out, repair=True)
    assert regionfeat.import_features(features, out)[:2] == (0, 5)
    assert (out / MANIFEST).read_bytes() == manifest


@pytest.mark.parametrize(("lost", "kept"), [(INDEX, MANIFEST), (MANIFEST, INDEX)])
def test_an_intact_file_stays_and_a_damaged_one_is_set_aside(store, lost, kept):
    with StoreWriter(store) as writer:
        writer.add_failure(Entry("bad.jpg", "", 0, 0), "empty")
    fold_journal(store)
    before, intact = state(store), (store / kept).read_bytes()
    flip(store / lost, 40)
    damaged = (store / lost).read_bytes()
    assert regionfeat.verify(store, repair=True).rebuilt == [store / lost]
    assert (state(store), (store / kept).read_bytes()) == (before, intact)
    assert [file.read_bytes() for file in store.glob("*.damaged")] == [damaged]


def test_a_whole_store_is_left_alone(store):
    before = files_in(store)
    report = regionfeat.verify(store, repair=True)
    assert (report.images, report.damage, report.rebuilt, report.not_restored) == (7, [], [], [])
    assert files_in(store) == before


@pytest.mark.parametrize("damage", [os.unlink, lambda file: flip(file, 40)])
def test_the_error_for_an_index_names_the_cure(store, damage):
    damage(store / INDEX)
    with pytest.raises(DamagedError, match=r"index\.parquet.*verify --repair"):
        regionfeat.open_store(store)


def test_a_damaged_journal_is_rebuilt_if_a_shard_has_its_entries(store, records):
    add_to_store(store, [make_regions(records[0].id, seed=9), make_regions("new.jpg")])
    write_journal(store, journal_name(), [Entry("bad.jpg", "", 0, 0, "empty")])
    before, (sealed, failures) = state(store), sorted(store.glob(JOURNAL_FILES))
    for file in (sealed, failures):
        flip(file, 40)
    with pytest.raises(DamagedError, match="verify --repair"):
        regionfeat.open_store(store)
    report = regionfeat.verify(store, repair=True)
    assert (report.rebuilt, state(store)) == ([sealed], before)
    assert failures.name in report.not_restored[0]


@pytest.mark.parametrize("seed", range(30))
def test_any_history_repairs_to_the_state_before_the_damage(tmp_path, seed):
    chance, ids = random.Random(seed), ["猫.jpg", 'a"b', "long/" * 200, *map(str, range(9))]
    store = make_store(tmp_path / "store", [make_regions("0")])

    def some_regions(image_id):
        return make_regions(image_id, chance.randrange(10**6), width=chance.choice([16, 600]))

    for _ in range(chance.randrange(1, 9)):
        held, unit = regionfeat.open_store(store), chance.choice(["", f"{time.time_ns():020}-unit-"])
        with StoreWriter(store, chance.choice([1, 2, 50]), unit=unit) as writer:
            if chance.random() < 0.4:
                for image_id in chance.sample(list(held), chance.randint(1, len(held))):
                    graph = some_regions(image_id).scene_graph._replace(source="learned")
                    writer.replace_graph(held.entry(image_id), graph, f"run {chance.random()}")
            else:
                for image_id in chance.choices(ids, k=chance.randrange(1, 9)):
                    writer.add(Entry(image_id, "/photos", 1, chance.randrange(99)), some_regions(image_id))
        if chance.random() < 0.6:
            fold_journal(store)
    before, files = state(store), [store / INDEX, store / MANIFEST, *sorted(store.glob(JOURNAL_FILES))]
    index_is_lost = False
    for file in [file for file in files if chance.random() < 0.7]:
        harm, place = chance.choice(["flip", "cut", "delete"]), chance.randrange(file.stat().st_size - 2)
        if harm == "delete" and (file in files[:2] or index_is_lost):
            file.unlink()
        elif harm == "cut":
            os.truncate(file, place)
        else:
            flip(file, place, chance.randrange(8))
        index_is_lost |= file.name == INDEX
    if index_is_lost and chance.random() < 0.5:
        shutil.rmtree(store / "journal")
    assert regionfeat.verify(store, repair=True).damage == []
    assert state(store) == before


def test_no_flip_of_a_manifest_is_beyond_repair(store):
    before, content = state(store), (store / MANIFEST).read_bytes()
    for place in range(content.index(b'"finished"')):  # its format and version, where damage looks like another kind
        for bit in (0, 2, 7):
            (store / MANIFEST).write_bytes(content)
            flip(store / MANIFEST, place, bit)
            regionfeat.verify(store, repair=True)
            assert state(store) == before


def test_an_image_that_failed_beside_others_does_not_come_back(store, records):
    with StoreWriter(store) as writer:
        writer.add_failure(Entry(records[0].id, "", 0, 1), "empty")
        writer.add(Entry("new.jpg", "", 0, 0), make_regions("new.jpg"))
    fold_journal(store)
    before = state(store)
    lose(store, INDEX)
    regionfeat.verify(store, repair=True)
    assert (state(store), regionfeat.open_store(store).failed) == (before, [])


def test_no_damage_to_a_shard_kills_a_repair_or_passes_unnoticed(store, records):
    shard, chance, noticed = shard_of(store, records[0].id), random.Random(0), 0
    intact, manifest, before = shard.read_bytes(), (store / MANIFEST).read_bytes(), state(store)
    in_use = np.flatnonzero(np.frombuffer(intact, np.uint8)).tolist()
    frame = range(header_start(shard), header_start(shard) + 32)
    for place in [*frame, *chance.choices(in_use, k=150)]:
        shard.write_bytes(intact)
        (store / MANIFEST).write_bytes(manifest)
        flip(shard, place, chance.randrange(8)) if chance.random() < 0.8 else os.truncate(shard, place)
        lose(store, INDEX)
        if damage := regionfeat.verify(store, repair=True).damage:
            noticed += 1
            assert [found.file.name for found in damage] == [shard.name]
            repaired = regionfeat.open_store(store)
            assert len(repaired) == 7 or not repaired.manifest.complete
            for regions in records[3:]:
                assert_same_regions(repaired[regions.id], regions)
        else:
            assert state(store) == before
    assert noticed > 80


def test_verify_notices_a_damaged_header_and_merge_mends_it(cli, store, records, out):
    shard = shard_of(store, records[0].id)
    flip(shard, header_start(shard) + 50)
    result = cli("verify", store)
    assert (result.exit_code, result.stdout) == (1, f"Damaged: {shard} has no intact header\n")
    assert "`merge`" in result.stderr
    regionfeat.merge_stores(store, out)
    assert regionfeat.verify(out)[:2] == (7, [])


@pytest.mark.parametrize("block", [7, 33, 100, 4096])
def test_a_header_is_found_across_the_blocks_of_the_search(store, records, monkeypatch, block):
    monkeypatch.setattr(header, "_SEARCHED_AT_ONCE", block)
    found = header.read_header(shard_of(store, records[0].id))
    assert found.entries.to_pylist() == regionfeat.open_store(store).index.to_pylist()[:3]


def test_a_shard_of_other_features_is_never_taken_in(store, tmp_path):
    before, other = state(store), make_store(tmp_path / "other", [make_regions("x")], fingerprint="other")
    stray = Path(shutil.copy(shard_of(other, "x"), store / "shards"))
    for name, damaged in ((INDEX, [stray]), (MANIFEST, [])):
        lose(store, name)
        assert [found.file for found in regionfeat.verify(store, repair=True).damage] == damaged
        assert state(store) == before
    lose(store, INDEX, MANIFEST)
    with pytest.raises(RegionfeatError, match="different kinds of features"):
        regionfeat.verify(store, repair=True)


def test_what_is_not_ours_to_repair_is_refused_and_left_alone(store, tmp_path):
    fields = json.loads((store / MANIFEST).read_text()) | {"version": 3}
    del fields["checksum"]
    (store / MANIFEST).write_text(json.dumps(fields | {"checksum": digest(fields)}))
    (tmp_path / "empty").mkdir()
    before = files_in(tmp_path)
    for folder, cause in ((store, "upgrade"), (tmp_path / "empty", "not a store"), (tmp_path / "no", "not exist")):
        with pytest.raises(RegionfeatError, match=cause):
            regionfeat.verify(folder, repair=True)
    assert files_in(tmp_path) == before


def test_a_store_that_a_job_holds_is_not_repaired(store):
    with STORE.claim(store):
        lose(store, MANIFEST)
        with pytest.raises(RegionfeatError, match="another job"):
            regionfeat.verify(store, repair=True)


def test_a_version_1_store_cannot_be_repaired_until_it_is_merged(released, out):
    regionfeat.merge_stores(released, out)
    records = state(released)[2]
    lose(out, INDEX, MANIFEST)
    assert (regionfeat.verify(out, repair=True).damage, state(out)[2]) == ([], records)
    flip(released / INDEX, 40)
    before = (released / INDEX).read_bytes()
    with pytest.raises(RegionfeatError, match=r"cannot be repaired.*version 1"):
        regionfeat.verify(released, repair=True)
    assert (released / INDEX).read_bytes() == before


def test_version_1_shards_are_named_and_the_store_is_then_not_finished(cli, released):
    old = sorted((released / "shards").iterdir())
    add_to_store(released, [make_regions("new.jpg")])
    fold_journal(released)
    assert regionfeat.verify(released)[:2] == (25, [])
    lose(released, INDEX)
    result = cli("verify", released, "--repair")
    assert (result.exit_code, result.stdout.count("is of format version 1")) == (1, len(old))
    assert list(regionfeat.open_store(released)) == ["new.jpg"]
    assert not regionfeat.describe(released)["finished"]


@pytest.mark.parametrize("change", [{"fingerprint": Fingerprint("other")}, {"dtype": "float32"}, {"precision": "bf16"}])
def test_a_worker_seals_nothing_into_a_store_that_has_been_replaced(store, change):
    (writer := StoreWriter(store)).add(Entry("late.jpg", "", 0, 0), make_regions("late.jpg"))
    STORE.write_manifest(store, replace(STORE.read_manifest(store), **change))
    with pytest.raises(RegionfeatError, match="has been replaced"):
        writer.close()
    assert (len(list((store / "shards").iterdir())), journaled(store)) == (3, {})


def test_journal_names_sort_by_age_with_or_without_a_unit(store):
    for age, has_unit in enumerate([False, True, False, True, True, False]):
        name = journal_name(f"{time.time_ns():020}-{9 - age}-" * has_unit)
        write_journal(store, name, [Entry("x", "", 0, 0, str(age))])
        assert journaled(store) == {"x": str(age)}


def test_beginning_an_index_neither_overwrites_one_nor_hides_its_loss(store, out, monkeypatch):
    write_table, others = index.write_table, (store / INDEX).read_bytes()

    def another_worker_is_quicker(path, table):
        (out / INDEX).write_bytes(others)
        write_table(path, table)

    monkeypatch.setattr(index, "write_table", another_worker_is_quicker)
    out.mkdir()
    begin_index(out)
    assert (out / INDEX).read_bytes() == others
    lose(store, INDEX)
    begin_index(store)
    assert not (store / INDEX).exists()


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_documented_lines_fetch_a_record_with_lmdb_alone(tmp_path, dtype):
    [lines] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/formats.md").read_text(), re.DOTALL)
    assert "regionfeat" not in lines
    exec(lines, names := {})
    records = [make_regions(name, seed, dtype=dtype) for seed, name in enumerate(["猫.jpg", "long/" * 300, "b"])]
    store = make_store(tmp_path / "store", records)
    shard = shutil.move(shard_of(store, "b"), tmp_path / "alone.lmdb")
    for regions in records:
        width, height, boxes, features = names["fetch"](str(shard), regions.id)
        assert (width, height) == (regions.width, regions.height)
        np.testing.assert_array_equal(boxes, regions.boxes, strict=True)
        np.testing.assert_array_equal(features, regions.features, strict=True)

    with StoreWriter(store) as writer:
        writer.replace_graph(regionfeat.open_store(store).entry("b"), records[0].scene_graph, "run")
    [graphs] = (store / "shards").iterdir()
    with pytest.raises(KeyError):
        names["fetch"](str(graphs), "b")
    with lmdb.open(str(graphs), subdir=False, readonly=True, lock=False) as environment, environment.begin() as reader:
        assert json.loads(reader.get(b"header")[32:])["manifest"]["dtype"] == np.dtype(dtype).name


def test_a_store_in_a_bucket_is_repaired(cli, store, bucket):
    regionfeat.merge_stores(store, url := f"{bucket}/store", shard_size=3)
    before, folder = state(url), regionfeat.open_store(url).path
    lose(folder, MANIFEST)
    (folder / INDEX).write_bytes(b"damaged")
    assert cli("verify", url, "--repair").exit_code == 0
    assert state(url) == before
