"""Seeded images in the layouts of Oscar, VinVL, UNITER, M2, ViLBERT and mmf, and in TSVs of every precision."""

import base64
import csv
import dataclasses
import json

import h5py
import numpy as np
import pytest
from PIL import Image

import regionfeat
from regionfeat.data.exchange.raw_arrays import decode_matrix
from tests.builders import LABELS, make_regions
from tests.data.exchange.test_import import Trap, write_mmf


def images(seed):
    """Of differing counts and sizes."""
    made = (make_regions(str(10 + n), [seed, n], width=32, dtype=np.float32) for n in range(3))
    return [dataclasses.replace(regions, width=640 + n, height=480 + 7 * n) for n, regions in enumerate(made)]


def text(array, dtype="f4"):
    return base64.b64encode(np.ascontiguousarray(array, dtype)).decode()


def six_shares(regions):
    x1, y1, x2, y2 = (regions.boxes / ([regions.width, regions.height] * 2)).T
    return np.stack([x1, y1, x2, y2, x2 - x1, y2 - y1], axis=1).astype("f4")


def probabilities(regions):
    """The background is first, and the most probable."""
    chances = np.eye(1601, dtype="f4")[regions.object_ids + 1] * 0.25
    chances[:, 0] = 0.75
    return chances


def write_rows(path, rows):
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))


def tags(regions):
    pairs = zip(regions.objects, regions.boxes.tolist(), strict=True)
    return [{"class": name, "conf": 0.25, "rect": box} for name, box in pairs]


def with_boxes(regions):
    return text(np.hstack([regions.features, six_shares(regions)]))


def oscar(folder, made):
    cells = ((r.id, json.dumps({"num_boxes": len(r), "features": with_boxes(r)})) for r in made)
    with (folder / "val.feature.tsv").open("w", newline="") as file:
        csv.writer(file, delimiter="\t").writerows(cells)  # which quotes the JSON
    write_rows(folder / "val.label.tsv", ((r.id, json.dumps(tags(r))) for r in made[::-1]))


def vinvl(folder, made):
    write_rows(folder / "features.tsv", ((r.id, len(r), with_boxes(r)) for r in made))
    facts = ((r.id, json.dumps({"objects": tags(r), "image_h": r.height, "image_w": r.width})) for r in made)
    write_rows(folder / "predictions.tsv", facts)


def vinvl_detector(folder, made):
    objects = ([tag | {"feature": text(row)} for tag, row in zip(tags(r), r.features, strict=True)] for r in made)
    cells = (json.dumps({"objects": found}) for found in objects)
    write_rows(folder / "predictions.tsv", zip((r.id for r in made), cells, strict=True))
    write_rows(folder / "hw.tsv", ((r.id, json.dumps([{"height": r.height, "width": r.width}])) for r in made))


def uniter(folder, made):
    for r in made:
        arrays = {"norm_bb": six_shares(r), "conf": r.scores[:, None], "soft_labels": probabilities(r)}
        np.savez_compressed(folder / r.id, features=r.features, **arrays)


def m2(folder, made):
    with h5py.File(folder / "detections.hdf5", "w") as file:
        for r in made:
            for key, array in {"features": r.features, "boxes": r.boxes, "cls_prob": probabilities(r)}.items():
                file[f"{r.id}_{key}"] = array


def vilbert(folder, made, form=lambda value: value):
    def record(r):
        arrays = {"features": form(r.features), "boxes": form(r.boxes), "cls_prob": form(probabilities(r))}
        return {"image_id": r.id, "image_w": str(r.width), "image_h": r.height, "num_boxes": len(r), **arrays}

    write_mmf(folder / "coco.lmdb", {r.id: record(r) for r in made})


def first_vilbert(folder, made):
    vilbert(folder, made, text)


def info(r):
    return {"bbox": r.boxes, "image_width": r.width, "image_height": r.height, "cls_prob": probabilities(r)}


def mmf_pairs(folder, made):
    for r in made:
        np.save(folder / r.id, r.features)
        np.save(folder / f"{r.id}_info", info(r))


def vilbert_dicts(folder, made):
    for r in made:
        np.save(folder / r.id, info(r) | {"features": r.features})


def first_six(r, dtype="f4"):
    return [r.id, r.width, r.height, len(r), text(r.boxes), text(r.features, dtype)]


def ten_columns_but_not_lxmerts(folder, made):
    write_rows(folder / "f.tsv", ([*first_six(r), "a note", text(probabilities(r)), 7, text(r.scores)] for r in made))


def named_further_columns(folder, made):
    rows = ([*first_six(r)[:5], text(probabilities(r)), "x", text(r.features)] for r in made)
    header = ["image_id", "image_w", "image_h", "num_boxes", "boxes", "cls_prob", "url", "features"]
    write_rows(folder / "f.tsv", [header, *rows])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "objects_vocab.txt").write_text("\n".join(LABELS.objects))
    (tmp_path / "files").mkdir()
    return tmp_path / "files"


def write_photos(folder, made):
    folder.mkdir()
    for r in made:
        Image.new("RGB", (r.width, r.height)).save(folder / f"COCO_val2014_{int(r.id):012}.jpg")
    return folder


def assert_whole(path, made):
    store = regionfeat.open_store(path)
    assert (list(store), "guessed_sizes" in regionfeat.describe(path)) == ([r.id for r in made], False)
    for r, found in zip(made, store.values(), strict=True):
        assert (found.width, found.height, found.size_is_guessed) == (r.width, r.height, False)
        np.testing.assert_array_equal(found.features, r.features, strict=True)
        np.testing.assert_allclose(found.boxes, r.boxes, atol=1e-3)
    return store


WITH_SIZES = (oscar, vinvl, vinvl_detector, vilbert, first_vilbert, mmf_pairs, vilbert_dicts)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("write", [*WITH_SIZES, ten_columns_but_not_lxmerts, named_further_columns, uniter, m2])
def test_each_layout_gives_its_features_boxes_sizes_and_labels(folder, tmp_path, out, write, seed):
    write(folder, made := images(seed))
    photos = write_photos(tmp_path / "photos", made) if write in (uniter, m2) else None
    given = sorted(folder.iterdir()) if seed else folder  # as a shell expands *
    report = regionfeat.import_features(given, out, labels=tmp_path, photos=photos)
    assert (report.imported, report.repeated, report.failed) == (3, 0, [])
    for r, found in zip(made, assert_whole(out, made).values(), strict=True):
        assert (found.objects, set(found.object_scores)) == (r.objects, {0.25})


@pytest.mark.parametrize("write", [uniter, m2])
def test_a_guessed_size_says_so_everywhere_until_the_photos_settle_it(cli, folder, tmp_path, out, write):
    write(folder, made := images(0))
    assert "add --photos" in cli("import", folder, "--out", out).stderr
    assert "are guesses" in cli("export", out, "--format", "tsv", "--out", tmp_path / "export").stderr
    cli("import", tmp_path / "export", "--out", tmp_path / "back")
    cli("merge", out, "--out", tmp_path / "merged")
    for path in (out, tmp_path / "back", tmp_path / "merged"):
        found = regionfeat.open_store(path)["10"]
        assert (found.size_is_guessed, regionfeat.describe(path)["guessed_sizes"]) == (True, True)
        assert (found.width == 1) == (write is uniter)
    assert cli("import", folder, "--out", out, "--photos", write_photos(tmp_path / "photos", made)).exit_code == 0
    assert "3 already stored" in cli("import", folder, "--out", out).stdout
    assert_whole(out, made)


def test_another_detectors_tags_give_no_size_and_a_short_file_is_noticed(cli, folder, out):
    oscar(folder, made := images(0))
    others = (dataclasses.replace(r, boxes=r.boxes[::-1]) for r in made)
    write_rows(folder / "val.label.tsv", ((r.id, json.dumps(tags(r))) for r in others))
    (folder / "val.feature.lineidx").write_text("0\n1\n2\n3\n")
    result = cli("import", folder, "--out", out)
    assert (result.exit_code, "val.feature.lineidx lists 4" in result.stderr) == (3, True)
    assert {(r.size_is_guessed, r.scores) for r in regionfeat.open_store(out).values()} == {(True, None)}


def test_shares_are_scaled_if_they_are_corners(folder, out):
    *made, other = images(0)
    for r, columns in ((made[0], [0, 1, 2, 3]), (made[1], [0, 1, 2, 3]), (other, [2, 3, 4, 5])):
        np.savez(folder / r.id, features=r.features, boxes=six_shares(r)[:, columns], image_w=r.width, image_h=r.height)
    [failure] = regionfeat.import_features(folder, out).failed
    assert "not its corners" in failure.reason
    assert_whole(out, made)


@pytest.mark.parametrize("dtype", ["f2", "f8"])
def test_a_tsv_keeps_its_precision(folder, out, dtype):
    made = [dataclasses.replace(r, features=r.features.astype(dtype)) for r in images(0)]
    made += [dataclasses.replace(r, id=f"2{r.id}") for r in made]
    made.append(dataclasses.replace(made[0], id="3", features=made[0].features * 0))  # Only the others can tell.
    write_rows(folder / "f.tsv", (first_six(r, dtype) for r in made))
    regionfeat.import_features(folder, out)
    assert_whole(out, made)


@pytest.mark.parametrize("types", ["2", "4", "8", "24", "28", "48"])  # the precision that it had, and that it has
def test_the_values_tell_their_type(types):
    random = np.random.default_rng(0)
    for _ in range(100):
        shape = random.integers(2, 37), random.choice([64, 255, 2048])
        values = random.normal(size=shape) * 10 ** random.uniform(-2, 1)
        for features in (values, np.abs(values), values.clip(0), (values - values.std()).clip(0), random.random(shape)):
            array = features.astype(f"f{types[0]}").astype(f"f{types[-1]}")
            found = decode_matrix(text(array, array.dtype), "features", len(array))
            assert (found.dtype, found.shape) == (array.dtype, array.shape)


def test_what_is_not_certain_is_refused_by_its_cause(cli, folder, out):
    r = images(0)[0]
    np.save(folder / "dev_ims.npy", r.features[None])
    assert "no boxes or image ids" in cli("import", folder, "--out", out).stderr
    write_rows(folder / "a.tsv", [[*first_six(r)[:5], text(probabilities(r)), text(r.features)]])
    assert "add a header line" in cli("import", folder / "a.tsv", "--out", out).stderr
    write_rows(folder / "b.tsv", [[r.id, len(r), text(r.features)]])
    assert "it has no boxes" in cli("import", folder / "b.tsv", "--out", out).stderr
    assert not out.exists()


def test_a_pair_that_lacks_a_half_or_would_run_code_is_named(folder, tmp_path, out):
    mmf_pairs(folder, made := images(0))
    (folder / "11_info.npy").unlink()
    np.save(folder / "12_info", {"bbox": Trap(tmp_path / "ran")})
    reasons = [failure.reason for failure in regionfeat.import_features(folder, out).failed]
    assert ("11_info.npy" in reasons[0], "mkdir" in reasons[1], (tmp_path / "ran").exists()) == (True, True, False)
    assert_whole(out, made[:1])
