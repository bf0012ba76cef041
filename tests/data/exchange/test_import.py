"""Imports of files written as their own tools write them."""

import base64
import collections
import json
import os
import pickle

import h5py
import lmdb
import numpy as np
import pytest

import regionfeat
from regionfeat.data.exchange.pickles import load_plain
from tests.builders import LABELS, make_regions, write_cocoqa

IMAGES = [make_regions(str(10 + number), number, count=3, dtype=np.float32) for number in range(4)]


def line(regions, image_id=None, wrap=bytes.decode):
    arrays = (wrap(base64.b64encode(array)) for array in (regions.boxes, regions.features))
    return "\t".join([image_id or regions.id, "640", "480", str(len(regions)), *arrays]) + "\r\n"


def assert_imported(path, images=IMAGES):
    store = regionfeat.open_store(path)
    assert list(store) == [regions.id for regions in images]
    for regions in images:
        assert (store[regions.id].width, store[regions.id].height) == (640, 480)
        np.testing.assert_array_equal(store[regions.id].features, regions.features, strict=True)
        np.testing.assert_array_equal(store[regions.id].boxes, regions.boxes, strict=True)
    return store


@pytest.fixture
def tsv(tmp_path):
    (path := tmp_path / "train.tsv").write_text("".join(map(line, IMAGES)), newline="")
    return path


def test_a_tsv_as_people_have_it(cli, tmp_path, out):
    header = "\N{BYTE ORDER MARK}image_id\timage_w\timage_h\tnum_boxes\tboxes\tfeatures\n\n"
    (tmp_path / "train.TSV.0").write_text(header + line(IMAGES[3], wrap=repr) + line(IMAGES[0]).replace("\r", "\t"))
    (tmp_path / "train.TSV.1").write_text(line(IMAGES[2]) + line(IMAGES[0]) + line(IMAGES[1]).rstrip())
    assert "4 imported, 1 repeated" in cli("import", tmp_path, "--out", out).stdout
    assert assert_imported(out).manifest.fingerprint.source == "train.TSV"
    assert "0 imported, 4 already stored" in cli("import", tmp_path, "--out", out).stdout


def test_a_header_decides_the_columns_and_swapped_sizes_are_noticed(cli, tsv, out):
    tsv.write_text("image_id\timage_h\timage_w\tnum_boxes\tboxes\tfeatures\n" + tsv.read_text())
    assert "are width and height swapped?" in cli("import", tsv, "--out", out).stderr
    assert regionfeat.open_store(out)["10"].height == 640


def test_an_export_and_a_foreign_file_are_not_mixed_unasked(cli, store, tsv, out, tmp_path):
    regionfeat.export(store, "tsv", tmp_path / "export")
    assert "--source" in cli("import", tmp_path / "export", tsv, "--out", out).stderr


def test_damaged_rows_are_named_and_an_intact_duplicate_wins(cli, tsv, out):
    narrower = line(IMAGES[0], "97")[: -2 - 64] + "\n"  # cut where it still decodes, to 12 features a region
    not_finite = make_regions("98", dtype=np.float32)
    not_finite.features[0, 0] = np.nan
    damaged = [narrower, line(IMAGES[1])[:-9] + "\n", "\x00\x00\n", line(not_finite), line(IMAGES[0], "99")[:60] + "\n"]
    intact = tsv.read_text()
    tsv.write_text("".join(damaged) + intact + line(IMAGES[2])[:-40] + "\n" + line(IMAGES[0], "13"))
    for _ in range(2):
        result = cli("import", tsv, "--out", out)
        assert result.exit_code == 3
        assert [text.split()[3] for text in result.stderr.splitlines()] == [f"{n}:" for n in (1, 2, 3, 4, 5, 10, 11)]
        assert [failure.id for failure in assert_imported(out).failed] == ["97", "98", "99", "train.tsv, line 3"]
    tsv.write_text(intact)
    assert (cli("import", tsv, "--out", out).exit_code, assert_imported(out).failed) == (0, [])


def test_a_changed_file_replaces_its_own_rows_only(cli, tsv, out, tmp_path):
    cli("import", tsv, "--out", out)
    newer = make_regions("10", seed=50, dtype=np.float32)
    (tmp_path / "val.tsv").write_text(line(newer))
    assert "pass --source 'train.tsv'" in cli("import", tmp_path / "val.tsv", "--out", out).stderr
    assert cli("import", tmp_path / "val.tsv", "--out", out, "--source", "train.tsv").exit_code == 3
    assert_imported(out)
    tsv.write_text(line(newer))
    cli("import", tsv, "--out", out)
    assert_imported(out, [newer, *IMAGES[1:]])


@pytest.mark.parametrize("name", ["a.tsv", "a.h5", "a.npz", "a.parquet", "a.lmdb", "a.zip", "a"])
@pytest.mark.parametrize("content", [b"", b"<html>\n" * 2000])
def test_a_file_of_nothing_useful_is_one_line_and_overwrites_nothing(cli, tsv, out, tmp_path, name, content):
    cli("import", tsv, "--out", out)
    (tmp_path / name).write_bytes(content)
    result = cli("import", tmp_path / name, "--out", out, "--overwrite")
    assert (result.exit_code, name in result.stderr, len(result.stderr.splitlines())) == (1, True, 1)
    assert_imported(out)


def test_imported_features_train(tsv, out, tmp_path):
    regionfeat.import_features(tsv, out)
    questions = write_cocoqa(tmp_path / "qa", [(10 + n, "what is it", "cat", 0) for n in range(4)])
    regionfeat.prepare_dataset(out, questions, tmp_path / "dataset", parser="none")
    regionfeat.train_head(tmp_path / "dataset", "topdown", tmp_path / "run", settings={"width": 8, "epochs": 1})
    assert regionfeat.evaluate_run(tmp_path / "run", tmp_path / "dataset")["examples"] == 4


@pytest.mark.parametrize("adaptive", [False, True])
def test_published_hdf5_gives_sizes_through_its_spatial_features(cli, tmp_path, out, adaptive):
    join = np.concatenate if adaptive else np.stack
    with h5py.File(tmp_path / "train36.hdf5", "w") as file:
        file["image_features"] = join([regions.features for regions in IMAGES])
        file["image_bb"] = boxes = join([regions.boxes for regions in IMAGES])
        file["spatial_features"] = (boxes[..., [0, 1, 2, 3, 2, 3]] / ([640, 480] * 3)).astype("f4")
        if adaptive:
            file["pos_boxes"] = [(3 * n, 3 * n + 3) for n in range(4)]
    assert "train36_imgid2idx.pkl" in cli("import", tmp_path / "train36.hdf5", "--out", out).stderr
    (tmp_path / "train36_imgid2idx.pkl").write_bytes(pickle.dumps({10 + n: n for n in range(4)}, protocol=0))
    assert cli("import", tmp_path / "train36.hdf5", "--out", out).exit_code == 0
    assert_imported(out)


def test_gqas_padded_files(tmp_path, out):
    for number in range(2):
        with h5py.File(tmp_path / f"gqa_objects_{number}.h5", "w") as file:
            for name, field in (("features", "features"), ("bboxes", "boxes")):
                file[name] = [np.pad(getattr(regions, field), ((0, 7), (0, 0))) for regions in IMAGES[number::2]]
    facts = {"width": 640, "height": 480, "objectsNum": 3}
    index = {regions.id: {**facts, "file": n % 2, "idx": n // 2} for n, regions in enumerate(IMAGES)}
    (tmp_path / "gqa_objects_info.json").write_text(json.dumps(index))
    regionfeat.import_features(tmp_path, out)
    assert_imported(out)


def test_npz_with_a_pickled_dict_of_labels(cli, tmp_path, out):
    (folder := tmp_path / "features").mkdir()
    for regions in IMAGES:
        info = {"objects_id": regions.object_ids, "objects_conf": regions.scores, "num_boxes": np.int64(3)}
        arrays = {"x": regions.features, "bbox": regions.boxes, "image_w": 640, "image_h": 480}
        np.savez_compressed(folder / regions.id, **arrays, info=info)
    assert "kept as numbers" in cli("import", folder, "--out", out).stderr
    assert assert_imported(out)["10"].objects == list(map(str, IMAGES[0].object_ids))

    (tmp_path / "objects_vocab.txt").write_text("\n".join(["__background__", *LABELS.objects]))
    assert "other label names" in cli("import", folder, "--out", out, "--labels", tmp_path).stderr
    cli("import", folder, "--out", out, "--labels", tmp_path, "--overwrite")
    graph = assert_imported(out)["10"].scene_graph
    assert [thing[:2] for thing in graph.objects] == [thing[:2] for thing in IMAGES[0].scene_graph.objects] != []


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def write_mmf(path, records):
    with lmdb.open(str(path), subdir=False, lock=False) as opened, opened.begin(write=True) as transaction:
        transaction.put(b"keys", pickle.dumps([key.encode() for key in records]))
        for key, record in records.items():
            transaction.put(key.encode(), pickle.dumps(record))
    return path


def mmf_record(regions, classes=1600):
    objects = regions.object_ids + classes - 1600
    fields = {"objects": objects, "cls_prob": np.eye(classes, dtype="f4")[objects] / 2}
    return {"features": regions.features, "bbox": regions.boxes, "image_width": 640, "image_height": 480, **fields}


@pytest.mark.parametrize("classes", [1600, 1601])
def test_mmf_and_a_pickle_that_would_run_code(tmp_path, out, classes):
    records = {regions.id: mmf_record(regions, classes) for regions in IMAGES} | {"bad": Trap(tmp_path / "ran")}
    [failure] = regionfeat.import_features(write_mmf(tmp_path / "a.lmdb", records), out).failed
    assert (failure.id, "mkdir" in failure.reason, (tmp_path / "ran").exists()) == ("bad", True, False)
    regions = assert_imported(out)["10"]
    assert (regions.object_ids.tolist(), regions.scores.tolist()) == (IMAGES[0].object_ids.tolist(), [0.5] * 3)


@pytest.mark.parametrize("missing", [4096, 50_000])
def test_a_truncated_lmdb_is_refused_without_a_crash(cli, tmp_path, out, missing):
    path = write_mmf(tmp_path / "a.lmdb", {regions.id: mmf_record(regions) for regions in IMAGES})
    os.truncate(path, path.stat().st_size - missing)
    assert "cut short" in cli("import", path, "--out", out).stderr


@pytest.mark.parametrize("protocol", range(6))
def test_plain_pickles_read_as_pickle_reads_them(protocol):
    matrix = np.arange(6, dtype=">f4").reshape(2, 3)
    record = collections.OrderedDict(c=matrix, f=matrix.T, s=np.float32(2), b=b"\xff", t=np.array(["ab"]), n=[1, None])
    np.testing.assert_equal(load_plain(pickle.dumps(record, protocol)), dict(record))


def test_a_lost_shard_is_imported_again(cli, tsv, out):
    cli("import", tsv, "--out", out, "--shard-size", 3)
    max((out / "shards").iterdir(), key=os.path.getsize).unlink()
    assert "already stored" in cli("import", tsv, "--out", out).stdout
    assert_imported(out)
