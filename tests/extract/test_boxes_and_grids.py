"""Regions that the detector does not choose: given boxes, and the cells of a grid."""

import json

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.nn import functional

import regionfeat
from benchmarks.agreement import cosines
from regionfeat.extract.detectors.grid import _shares
from regionfeat.extract.detectors.scaling import Scaling

SMALL = {"size": 128, "device": "cpu"}


def test_a_stores_own_boxes_give_its_features_again(seeded_weights, pictures, tmp_path):
    options = {"weights": seeded_weights, "workers": 0, **SMALL}
    regionfeat.extract_images(pictures[:2], tmp_path / "found", regions=12, **options)
    report = regionfeat.extract_images(pictures[:3], tmp_path / "given", boxes=tmp_path / "found", **options)
    assert (report.extracted, report.without_boxes) == (2, 1)
    found, given = (regionfeat.open_store(tmp_path / name) for name in ("found", "given"))
    assert found.fingerprint != given.fingerprint
    for image_id, regions in found.items():
        np.testing.assert_array_equal(given[image_id].boxes, regions.boxes)
        assert cosines(given[image_id].features, regions.features).min() >= 0.9999


def test_boxes_pool_the_same_cells_after_going_there_and_back():
    random = np.random.default_rng(0)
    for _ in range(50):
        scaling = Scaling(tuple(random.integers(50, 4000, 2).tolist()), (600, 808), 16)
        edges = torch.tensor(random.integers(0, 37, (500, 4)) * 16 + 8.0).float()  # where rounding decides the cell
        proposals = torch.cat([edges, edges.nextafter(torch.tensor(0.0)), torch.tensor([[0, 0, 808, 600]])])
        boxes = scaling.to_original(proposals)
        cells = [(corners.double() / 16 + 0.5).floor() for corners in (proposals, scaling.to_resized(boxes))]
        assert torch.equal(*cells)
        assert boxes[-1].tolist() == [0, 0, *scaling.original[::-1]]


def test_given_rows_keep_their_order_and_a_rerun_notices_other_boxes(seeded_weights, pictures, tmp_path, cli):
    boxes = [[90, 5, 150, 60], [0, 0, 900, 900], [20, 30, 20, 30], [90, 5, 150, 60]]
    images = [{"id": n, "file_name": pictures[n].name, "width": 160, "height": 120} for n in (0, 1)]
    records = [{"image_id": n, "bbox": [x1, y1, x2 - x1, y2 - y1]} for n in (0, 1) for x1, y1, x2, y2 in boxes]
    (file := tmp_path / "boxes.json").write_text(json.dumps({"images": images, "annotations": records}))
    options = ["--out", tmp_path / "s", "--boxes", file, "--weights", seeded_weights, "--size", 128, "--workers", 0]
    result = cli("extract", *pictures[:2], *options)
    assert result.exit_code == 3
    assert "it is 97x131 when upright, but its boxes were drawn on 160x120" in result.stderr
    regions = regionfeat.open_store(tmp_path / "s")[pictures[0].name]
    assert regions.boxes.tolist() == [boxes[0], [0, 0, 160, 120], *boxes[2:]]
    assert all([*regions.objects, *regions.attributes])

    assert "1 already stored" in cli("extract", pictures[0], *options).stdout
    file.write_text(json.dumps({"images": images, "annotations": records[1:]}))
    assert "with other boxes" in cli("extract", pictures[0], *options).stderr

    cli("extract", pictures[0], "--out", tmp_path / "other", *options[2:])
    assert "different boxes" in cli("merge", tmp_path / "s", tmp_path / "other", "--out", tmp_path / "both").stderr


def test_detectron2_takes_given_boxes_alike(seeded_weights, pictures):
    pytest.importorskip("detectron2")
    extractor = regionfeat.Extractor(seeded_weights, engine="detectron2", **SMALL)
    with pytest.raises(regionfeat.UnreadableImageError, match="drawn on another size"):
        extractor(pictures[0], [[200, 10, 300, 50]])
    boxes = [[40, 30, 90, 80], [0, 0, 160, 120], [40, 30, 41, 31]]
    reference, regions = (
        each(pictures[0], boxes)
        for each in (extractor, regionfeat.Extractor(seeded_weights, precision="fp32", **SMALL))
    )
    assert cosines(regions.features, reference.features).min() >= 0.9999


def test_shares_are_scaled_and_a_broken_label_file_fails_alone(seeded_weights, pictures, tmp_path, cli):
    for picture, text in zip(pictures, ["0 0.35 0.4 0.3 0.4\n1 0.9 0.5 0.4 1", "0 0.5 0.5 0.2", ""], strict=False):
        (tmp_path / f"{picture.stem}.txt").write_text(text)
    options = ["--out", tmp_path / "s", "--boxes", tmp_path, "--weights", seeded_weights, "--size", 64, "--workers", 0]
    result = cli("extract", *pictures[:3], *options)
    assert result.exit_code == 3
    assert f"{pictures[1].stem}.txt, line 1: expected a class" in result.stderr
    [regions] = regionfeat.open_store(tmp_path / "s").values()
    assert regions.boxes.tolist() == [[32, 24, 80, 72], [112, 0, 160, 120]]
    assert "1 already stored" in cli("extract", pictures[0], *options).stdout


def test_detectron2_gives_the_same_grid(seeded_weights, pictures):
    pytest.importorskip("detectron2")
    tuned, reference = (
        regionfeat.Extractor(seeded_weights, grid=3, engine=engine, **SMALL)(pictures[1])
        for engine in ("tuned", "detectron2")
    )
    assert cosines(tuned.features, reference.features).min() >= 0.9999
    assert tuned.objects == reference.objects


@pytest.mark.parametrize(("cells", "positions"), [(7, 19), (14, 5), (3, 3), (1, 4)])
def test_a_cell_is_the_mean_over_exactly_its_box(cells, positions):
    values = torch.rand(positions, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(
        _shares(cells, positions) @ values, values.repeat_interleave(cells).view(cells, -1).mean(dim=1)
    )


def test_an_imagenet_grid_is_timms_feature_map(pictures, tmp_path, cli):
    torch.manual_seed(0)
    model = timm.create_model("resnet18", zero_init_last=False).eval()
    (weights := tmp_path / "resnet").mkdir()
    save_file(model.state_dict(), weights / "model.safetensors")
    config = {"architecture": "resnet18", "num_classes": 1000, "pretrained_cfg": model.pretrained_cfg}
    (weights / "config.json").write_text(json.dumps(config))
    Image.open(pictures[0]).resize((128, 64)).save(photo := tmp_path / "wide.png")

    regions = regionfeat.Extractor(weights, grid=2, size=77, dtype="float32", device="cpu")(photo)  # 128 is the cap
    pixels = torch.tensor(np.array(Image.open(photo))).permute(2, 0, 1) / 255
    mean, deviation = (torch.tensor(model.pretrained_cfg[name]).view(3, 1, 1) for name in ("mean", "std"))
    with torch.no_grad():
        expected = functional.avg_pool2d(model.forward_features((pixels[None] - mean) / deviation), (1, 2))
    np.testing.assert_allclose(regions.features, expected[0].flatten(1).T, rtol=1e-3, atol=1e-4)
    assert regions.boxes.tolist() == [[0, 0, 64, 32], [64, 0, 128, 32], [0, 32, 64, 64], [64, 32, 128, 64]]
    names = map(timm.data.ImageNetInfo().index_to_description, range(1000))
    assert regions.labels.objects == tuple(name.split(",")[0].lower() for name in names)

    assert "add --grid" in cli("extract", photo, "--out", tmp_path / "s", "--weights", weights).stderr
    (weights / "config.json").write_text(json.dumps(config | {"architecture": "vit_base_patch16_224"}))
    with pytest.raises(regionfeat.RegionfeatError, match="not one of timm's ResNets"):
        regionfeat.Extractor(weights, grid=2)
