"""The layouts that hold class probabilities, read as their own loaders read them."""

import base64
import dataclasses
import json
import pickle
import shutil

import h5py
import lmdb
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import regionfeat
from regionfeat.data.annotations.image_ids import ImageFinder
from regionfeat.data.regions import OPTIONAL_COLUMNS
from regionfeat.extract.model import RegionModel
from regionfeat.extract.recipe import Recipe
from regionfeat.extract.settings import ExtractionSettings
from tests.builders import LABELS, coco_name, make_regions, make_store, visible_files, write_tsv

LAYOUTS = [("npz", "uniter"), ("hdf5", "m2"), ("mmf-lmdb", "vilbert")]
WEIGHT, BIAS = torch.randn(5, 16, generator=torch.Generator().manual_seed(0)), torch.arange(5.0) / 5


@pytest.fixture
def weights(tmp_path):
    """Nothing but a classifier, for the builders' four objects and then the background."""
    (folder := tmp_path / "weights").mkdir()
    layer = "roi_heads.box_predictor.cls_score"
    save_file({f"{layer}.weight": WEIGHT, f"{layer}.bias": BIAS}, folder / "model.safetensors")
    (folder / "objects_vocab.txt").write_text("\n".join(LABELS.objects))
    (folder / "attributes_vocab.txt").write_text("\n".join(LABELS.attributes))
    return folder


def expected(regions):
    return (torch.tensor(regions.features).float() @ WEIGHT.T + BIAS).softmax(dim=1)[:, [4, 0, 1, 2, 3]].numpy()


def shares(regions):
    x1, y1, x2, y2 = (regions.boxes / ([regions.width, regions.height] * 2)).T
    return np.stack([x1, y1, x2, y2, x2 - x1, y2 - y1], axis=1)


def lmdb_record(folder, key):
    with lmdb.open(str(folder / "features.lmdb"), readonly=True, lock=False) as opened, opened.begin() as transaction:
        assert key.encode() in pickle.loads(transaction.get(b"keys"))
        return pickle.loads(transaction.get(key.encode()))


def oscar_row(folder, kind, row):
    with (folder / f"all.{kind}.tsv").open() as file:
        file.seek(int((folder / f"all.{kind}.lineidx").read_text().split()[row]))
        key, cell = file.readline().split("\t")
    return key, json.loads(cell)


def test_uniters_rows_are_sorted_by_confidence(records, weights, tmp_path, out):
    rising = dataclasses.replace(records[1], scores=records[1].scores[::-1])
    regionfeat.export(make_store(tmp_path / "store", [rising]), "npz", out, layout="uniter", weights=weights)
    theirs = np.load(out / "COCO_train2014_000000000010.npz")
    assert {array.ndim for array in theirs.values()} == {1, 2}
    np.testing.assert_array_equal(theirs["features"], rising.features[::-1], strict=True)
    for key, array in {"conf": rising.scores, "norm_bb": shares(rising), "soft_labels": expected(rising)}.items():
        np.testing.assert_allclose(theirs[key], array[::-1], atol=1e-3)


def test_m2_vilbert_and_mmf(store, records, weights, tmp_path):
    for format, layout in (*LAYOUTS[1:], ("mmf-lmdb", None)):
        regionfeat.export(store, format, tmp_path / str(layout), layout=layout, weights=weights, shard_size=3)
    for number, regions in enumerate(records):
        vilberts = lmdb_record(tmp_path / "vilbert", key := str(10 * number))
        assert (vilberts["image_id"], vilberts["image_w"], vilberts["image_h"]) == (key, regions.width, 481)
        with h5py.File(tmp_path / "m2/features.hdf5") as file:
            m2s = {name: file[f"{key}_{name}"][()] for name in ("features", "boxes", "cls_prob")}
        for theirs in (vilberts, m2s):
            np.testing.assert_array_equal(theirs["features"], regions.features.astype("f4"), strict=True)
            np.testing.assert_array_equal(theirs["boxes"], regions.boxes)
            np.testing.assert_allclose(theirs["cls_prob"], expected(regions), atol=1e-6)
        mmfs = lmdb_record(tmp_path / "None", regions.id[10:-4])
        np.testing.assert_allclose(mmfs["cls_prob"], expected(regions)[:, 1:], atol=1e-6)


def test_oscars_files_are_read_through_their_line_indexes(store, records, weights, out):
    regionfeat.export(store, "oscar-tsv", out, weights=weights, shard_size=3)
    for row, regions in enumerate(records):
        key, cell = oscar_row(out, "feature", row)
        features = np.frombuffer(base64.b64decode(cell["features"]), "f4").reshape(cell["num_boxes"], -1)
        np.testing.assert_allclose(features, np.hstack([regions.features, shares(regions)]), atol=1e-6)
        assert oscar_row(out, "hw", row) == (key, [{"height": 481, "width": regions.width}])
        ids = expected(regions)[:, 1:].argmax(axis=1) if regions.object_ids is None else regions.object_ids
        assert [tag["class"] for tag in oscar_row(out, "label", row)[1]] == [LABELS.objects[n] for n in ids]
        assert key == str(10 * row)


@pytest.mark.parametrize(("format", "layout"), [*LAYOUTS, ("oscar-tsv", None), ("mmf-lmdb", None)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_they_come_back_whole_and_resume(records, weights, tmp_path, out, format, layout, dtype):
    random, made = np.random.default_rng(0), [records[-1]]
    for number in range(5):
        regions = make_regions(coco_name(number), number, dtype=dtype)
        made.append(dataclasses.replace(regions, scores=random.permutation(regions.scores), height=481 + number))
    made[0] = dataclasses.replace(made[0], features=made[0].features.astype(dtype))
    store, options = make_store(tmp_path / "store", made), {"layout": layout, "weights": weights, "shard_size": 2}
    regionfeat.export(store, format, out, **options)
    whole = visible_files(out)
    (out / min(whole)).write_bytes(b"cut short")
    regionfeat.export(store, format, out, **options)
    assert visible_files(out) == whole

    assert regionfeat.import_features(out, tmp_path / "back").failed == []
    back = regionfeat.open_store(tmp_path / "back")
    assert (len(back), back.fingerprint) == (len(made), regionfeat.open_store(store).fingerprint)
    for regions in made:
        for name in ("width", "height", "size_is_guessed", "features", "boxes", *OPTIONAL_COLUMNS):
            np.testing.assert_array_equal(
                getattr(back[ImageFinder(back).find(regions.id, "any")], name), getattr(regions, name)
            )


def test_an_imported_store_needs_weights_that_fit(cli, weights, tmp_path, out):
    for width in (8, 16):
        regionfeat.import_features(write_tsv(tmp_path / f"{width}.tsv", ["1"], width=width), tmp_path / str(width))
    for format, layout in LAYOUTS[:2]:
        result = cli("export", tmp_path / "16", "--format", format, "--layout", layout, "--out", out)
        assert (result.exit_code, "pass --weights" in result.stderr, out.exists()) == (1, True, False)
    vilbert = ("--format", "mmf-lmdb", "--layout", "vilbert", "--out", out)
    assert "features 16 wide" in cli("export", tmp_path / "8", *vilbert, "--weights", weights).stderr
    assert "left out" in cli("export", tmp_path / "16", *vilbert).stderr
    assert lmdb_record(out, "1")["cls_prob"] is None
    assert "weights' digest" in cli("export", tmp_path / "16", *vilbert, "--weights", weights).stderr


@pytest.mark.parametrize("fixture", ["seeded_weights", "detr_weights"])
def test_probabilities_from_float16_are_the_detectors_own(cli, request, fixture, weights, pictures, tmp_path, out):
    settings = {"weights": str(request.getfixturevalue(fixture)), "size": 96, "precision": "fp32"}
    shutil.copy(pictures[0], photo := tmp_path / "7.jpg")
    regionfeat.extract_images([photo], store := tmp_path / "store", regions=10, **settings)
    command = ("export", store, "--format", "hdf5", "--layout", "m2", "--out", out)
    assert "are not the weights that" in cli(*command, "--weights", weights).stderr
    assert cli(*command).exit_code == 0

    model = RegionModel(Recipe.from_settings(ExtractionSettings().overridden(settings)), torch.device("cpu"))
    with torch.inference_mode():
        own = model.detector(torch.tensor(np.asarray(Image.open(photo))))
    with h5py.File(out / "features.hdf5") as file:
        rows = torch.cdist(torch.tensor(file["7_features"][()]), own.features).argmin(dim=1)
        np.testing.assert_allclose(file["7_cls_prob"][:, 1:], own.object_probabilities[rows], atol=0.01)
    assert regionfeat.open_store(store)["7.jpg"].features.dtype == np.float16
    assert own.object_probabilities[rows].max() > 0.02
