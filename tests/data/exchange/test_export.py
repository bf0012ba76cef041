"""Exports, read by the formats' own libraries or by a plain reading of their layouts, and imported again."""

import base64
import csv
import io
import json
import pickle
import re
import sys
from unittest.mock import Mock

import h5py
import lmdb
import numpy as np
import pyarrow.parquet as pq
import pytest

import regionfeat
from regionfeat.data.annotations.image_ids import ImageFinder
from regionfeat.data.annotations.scene_graphs import read_scene_graphs
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.exchange.formats import WRITERS
from regionfeat.data.regions import OPTIONAL_COLUMNS
from regionfeat.data.store.reader import Store
from tests.builders import (
    add_to_store,
    assert_same_regions,
    coco_name,
    make_regions,
    make_store,
    visible_files,
    write_cocoqa,
)

IMPORTABLE = [
    *((name, None) for name in ("parquet", "tsv", "lxmert-tsv", "oscar-tsv", "hdf5", "mmf-lmdb")),
    ("hdf5", "adaptive"),
    *(("npz", layout) for layout in WRITERS["npz"].layouts),
]


def round_trip(store, format, layout, folder):
    regionfeat.export(store, format, folder / "out", layout=layout, shard_size=3)
    assert regionfeat.import_features(folder / "out", folder / "back").failed == []
    before, after = regionfeat.open_store(store), regionfeat.open_store(folder / "back")
    assert (len(before), before.fingerprint) == (len(after), after.fingerprint)
    return [(regions, after[ImageFinder(after).find(image_id, "any")]) for image_id, regions in before.items()]


def assert_same_arrays(before, after, format):
    assert (before.width, before.height) == (after.width, after.height)
    assert before.features.astype(after.features.dtype).tobytes() == after.features.tobytes()
    assert before.boxes.tobytes() == after.boxes.tobytes()
    if format != "tsv":
        for name in OPTIONAL_COLUMNS.keys() - {"scores" if format == "lxmert-tsv" else None}:
            np.testing.assert_array_equal(getattr(before, name), getattr(after, name), strict=True)
        assert (before.objects, before.attributes) == (after.objects, after.attributes)


@pytest.mark.parametrize(("format", "layout"), IMPORTABLE)
def test_every_array_comes_back(store, tmp_path, format, layout):
    for before, after in round_trip(store, format, layout, tmp_path):
        assert_same_arrays(before, after, format)
        if format == "parquet":
            assert_same_regions(before, after)


@pytest.mark.parametrize(("format", "layout"), IMPORTABLE)
def test_real_features_come_back_bit_for_bit(real_data, tmp_path, format, layout):
    original = real_data / "real-features/lxmert-obj36/train2014_obj36.tsv"
    regionfeat.import_features(original, tmp_path / "store", labels=real_data / "vg-vocab")
    for before, after in round_trip(tmp_path / "store", format, layout, tmp_path):
        assert_same_arrays(before, after, format)
        assert format == "tsv" or before.scene_graph == after.scene_graph
    if format == "lxmert-tsv":
        written = b"".join(path.read_bytes() for path in (tmp_path / "out").glob("*.tsv"))
        assert sorted(written.split(b"\n")) == sorted(original.read_bytes().split(b"\n"))


def test_the_original_tsv_has_the_width_first(store, records, out):
    regionfeat.export(store, "tsv", out)
    rows = csv.reader(io.StringIO((out / "part-00000.tsv").read_text()), delimiter="\t")
    for number, (row, regions) in enumerate(zip(rows, records, strict=True)):
        assert row[:4] == [str(10 * number), str(regions.width), "481", str(len(regions))]
        np.testing.assert_array_equal(np.frombuffer(base64.b64decode(row[5]), "<f4"), regions.features.ravel())


def test_parquet_opens_in_pyarrow_and_datasets(store, records, out, tmp_path):
    regionfeat.export(store, "parquet", out, shard_size=3)
    datasets = pytest.importorskip("datasets")
    loaded = datasets.Dataset.from_parquet(str(out / "*.parquet"), cache_dir=str(tmp_path / "cache"))
    for rows in (pq.read_table(out).to_pylist(), loaded):
        for row, regions in zip(rows, records[:-1], strict=False):
            assert (row["id"], row["objects"], row["width"]) == (regions.id, regions.objects, regions.width)
            np.testing.assert_array_equal(row["features"], regions.features)
            assert row["scene_graph"]["relations"] == [relation._asdict() for relation in regions.relations]
        assert len(rows) == len(records)


def samples(folder):
    shards = sorted(map(str, folder.glob("*.tar")))
    return list(pytest.importorskip("webdataset").WebDataset(shards, shardshuffle=False).decode())


def test_webdataset_keeps_awkward_ids(tmp_path, out):
    records = [make_regions(name, seed) for seed, name in enumerate(["../a.b.c.jpg", "a/x.jpg", "b/x.jpg", "猫 1.png"])]
    regionfeat.export(make_store(tmp_path / "store", records), "webdataset", out, shard_size=3)
    for sample, regions in zip(samples(out), records, strict=True):
        assert (sample["json"]["id"], sample["json"]["attributes"]) == (regions.id, regions.attributes)
        np.testing.assert_array_equal(sample["features.npy"], regions.features, strict=True)


def test_a_dataset_exports_a_row_for_each_question(store, records, tmp_path, spacy_model):
    questions = write_cocoqa(tmp_path / "qa", [(n, "what is the red cat on", "mat", 0) for n in (20, 0, 20)])
    regionfeat.prepare_dataset(store, questions, dataset := tmp_path / "dataset", parser=spacy_model)
    regionfeat.export(dataset, "parquet", tmp_path / "table", shard_size=2, features=False)
    regionfeat.export(dataset, "webdataset", tmp_path / "tars", shard_size=2)
    opened, tarred = regionfeat.open_dataset(dataset), samples(tmp_path / "tars")
    examples = opened.examples().drop_columns("number").to_pylist()
    scenes = {image["image"]: image["hyperedges"] for image in opened.images().to_pylist()}
    for rows in (pq.read_table(tmp_path / "table").to_pylist(), [sample["json"] for sample in tarred]):
        for row, example in zip(rows, examples, strict=True):
            assert example.items() <= row.items()
            assert (row["scene_hyperedges"], "features" in row) == (scenes[example["image"]], False)
    np.testing.assert_array_equal(tarred[2]["features.npy"], records[2].features)
    with pytest.raises(RegionfeatError, match="only to parquet or webdataset"):
        regionfeat.export(dataset, "tsv", tmp_path / "tsv")


@pytest.mark.parametrize("count", [5, None])
def test_hdf5_opens_in_h5py(tmp_path, out, count):
    records = [make_regions(coco_name(3 * n), n, count) for n in range(5)]
    regionfeat.export(make_store(tmp_path / "store", records), "hdf5", out, shard_size=2)
    index = pickle.loads((out / "features_imgid2idx.pkl").read_text("ascii").encode())
    with h5py.File(out / "features.hdf5") as file:
        for number, regions in enumerate(records):
            rows = index[3 * number] if count else slice(*file["pos_boxes"][index[3 * number]])
            np.testing.assert_array_equal(file["image_features"][rows], regions.features)
            x1, y1, x2, y2 = regions.boxes.T
            shares = [x1 / 640, y1 / 480, x2 / 640, y2 / 480, (x2 - x1) / 640, (y2 - y1) / 480]
            np.testing.assert_array_equal(file["spatial_features"][rows], np.stack(shares, axis=1))


def test_npz_layouts(store, records, tmp_path):
    for layout in ("openvqa", "captioning"):
        regionfeat.export(store, "npz", tmp_path / layout, layout=layout)
    theirs, features = np.load(tmp_path / "openvqa/COCO_train2014_000000000010.jpg.npz"), records[1].features
    assert (theirs["image_w"], theirs["image_h"]) == (641, 481)
    np.testing.assert_array_equal(theirs["x"], features.T)
    np.testing.assert_array_equal(np.load(tmp_path / "captioning/features_att/10.npz")["feat"], features)
    np.testing.assert_array_equal(np.load(tmp_path / "captioning/features_fc/10.npy"), features.astype("f4").mean(0))


def test_mmf_records_are_pickles_that_an_old_numpy_can_read(store, records, out):
    regionfeat.export(store, "mmf-lmdb", out, shard_size=3)
    with lmdb.open(str(out / "features.lmdb"), readonly=True, lock=False) as opened, opened.begin() as transaction:
        values = [transaction.get(key) for key in pickle.loads(transaction.get(b"keys"))]
    for value, regions in zip(values, records, strict=True):
        assert b"_core" not in value
        assert pickle.loads(value)["feature_path"] in regions.id
        np.testing.assert_array_equal(pickle.loads(value)["features"], regions.features)


def test_scene_graphs_read_as_gqas(store, records, out):
    regionfeat.export(store, "scene-graphs", out, shard_size=3)
    assert [path.name for path in out.glob("[!.]*")] == ["scene_graphs.json"]
    graphs = read_scene_graphs([out / "scene_graphs.json"])
    for graph, regions in zip(graphs.values(), records[:-1], strict=False):
        rows = [thing.row for thing in regions.scene_graph.objects]
        assert [thing[1:] for thing in graph.objects] == [thing[1:] for thing in regions.scene_graph.objects]
        assert {(rows[s], name, rows[o]) for s, name, o, _ in graph.relations} == {r[:3] for r in regions.relations}
    assert len(graphs) == len(records)


@pytest.mark.parametrize(
    ("format", "ids", "problem"),
    [
        ("tsv", ["cat.jpg", "1.jpg"], "cat.jpg does not end in a number"),
        ("hdf5", ["a/007.jpg", "b7.png"], "would both be 7"),
        ("npz", ["a/X.jpg", "b/x.png"], "would both be x"),
        ("lxmert-tsv", ["a\tb.jpg", "c.jpg"], "will not do"),
        ("mmf-lmdb", ["a_05.jpg", "5.jpg"], "another record"),
        ("mmf-lmdb", ["keys.jpg", "5.jpg"], "another record"),
    ],
)
def test_ids_that_do_not_fit_are_refused_until_renumbered(cli, tmp_path, out, format, ids, problem):
    store = make_store(tmp_path / "store", [make_regions(name, seed) for seed, name in enumerate(ids)])
    result = cli("export", store, "--format", format, "--out", out)
    assert (result.exit_code, problem in result.stderr, out.exists()) == (1, True, False)
    assert cli("export", store, "--format", format, "--out", out, "--renumber").exit_code == 0
    assert [json.loads(line)["id"] for line in (out / "image_ids.jsonl").read_text().splitlines()] == sorted(ids)
    regionfeat.import_features(out, tmp_path / "back")
    assert regionfeat.compare_stores(store, tmp_path / "back")["verdict"].startswith("Identical")
    assert list(regionfeat.open_store(tmp_path / "back")) == sorted(ids)


def test_what_cannot_be_held_is_said_first(cli, store, out):
    assert re.search(
        "from . to . regions", cli("export", store, "--format=hdf5", "--layout=fixed", "--out", out).stderr
    )
    assert not out.exists()
    assert "no place for scores, labels" in cli("export", store, "--format", "tsv", "--out", out).stderr


@pytest.mark.parametrize("format", WRITERS)
def test_a_stopped_export_resumes(store, records, out, tmp_path, monkeypatch, format):
    def read(self, image_id, original=Store.__getitem__):
        if image_id == records[4].id:
            raise KeyboardInterrupt
        return original(self, image_id)

    with monkeypatch.context() as patch:
        patch.setattr(Store, "__getitem__", read)
        with pytest.raises(KeyboardInterrupt):
            regionfeat.export(store, format, out, shard_size=3)
    assert regionfeat.export(store, format, out, shard_size=3).already_written == 3
    assert regionfeat.export(store, format, out, shard_size=3).already_written == 7
    regionfeat.export(store, format, tmp_path / "unbroken", shard_size=3)
    assert visible_files(out) == visible_files(tmp_path / "unbroken")

    (out / min(visible_files(out))).write_bytes(b"cut short")
    regionfeat.export(store, format, out, shard_size=3)
    assert visible_files(out) == visible_files(tmp_path / "unbroken")


@pytest.mark.parametrize("format", ["oscar-tsv", "hdf5"])
def test_an_export_stopped_just_after_its_file_got_its_name_is_made_whole(store, out, tmp_path, monkeypatch, format):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("regionfeat.pipelines.export.plan.write_receipt", stop)
        with pytest.raises(KeyboardInterrupt):
            regionfeat.export(store, format, out, shard_size=3)
    regionfeat.export(store, format, out, shard_size=3)
    regionfeat.export(store, format, tmp_path / "unbroken", shard_size=3)
    assert visible_files(out) == visible_files(tmp_path / "unbroken")


def test_a_draft_that_was_cut_short_is_begun_again(store, out, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("regionfeat.data.exchange.oscar.OscarWriter.finish", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            regionfeat.export(store, "oscar-tsv", out, shard_size=3)
    (draft,) = out.glob(".*/features")
    draft.write_bytes(draft.read_bytes()[:-9])
    assert regionfeat.export(store, "oscar-tsv", out, shard_size=3).already_written == 0
    regionfeat.export(store, "oscar-tsv", tmp_path / "unbroken", shard_size=3)
    assert visible_files(out) == visible_files(tmp_path / "unbroken")


def test_another_export_is_refused_until_overwritten(cli, store, out):
    regionfeat.export(store, "npz", out, shard_size=2)
    (out / "notes.npz").write_text("mine")
    add_to_store(store, [make_regions(coco_name(0), seed=99)])
    assert "records' digest" in cli("export", store, "--format", "npz", "--out", out, "--shard-size", 2).stderr
    assert cli("export", store, "--format", "parquet", "--out", out, "--overwrite").exit_code == 0
    assert sorted(visible_files(out)) == ["notes.npz", "part-00000.parquet"]
    assert "is a store, not an export" in cli("export", store, "--format", "tsv", "--out", store, "--overwrite").stderr


def test_overwriting_deletes_nothing_outside_the_folder(store, out, tmp_path):
    regionfeat.export(store, "npz", out)
    (mine := tmp_path / "mine.txt").touch()
    (out / ".parts/0").write_text(json.dumps({"../mine.txt": 0, str(mine): 0}))
    regionfeat.export(store, "npz", out, overwrite=True)
    assert mine.exists()


def test_hdf5_without_its_extra_says_how_to_install_it(cli, store, out, tmp_path, monkeypatch):
    regionfeat.export(store, "hdf5", tmp_path / "made")
    monkeypatch.setitem(sys.modules, "h5py", None)
    for command in (("export", store, "--format", "hdf5"), ("import", tmp_path / "made")):
        result = cli(*command, "--out", out)
        assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
        assert "HDF5 needs h5py; in the project's folder, run `pip install '.[hdf5]'`" in result.stderr
        assert not out.exists()
