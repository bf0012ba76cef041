"""Whole detectors against independent implementations."""

import base64
import os
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import box_iou

import regionfeat
from benchmarks import seeded
from benchmarks.agreement import agreement, cosines
from benchmarks.plain_detector import PlainDetector
from regionfeat.data.errors import WeightsUnavailableError
from regionfeat.extract import streams
from regionfeat.extract.detectors import faster_rcnn
from regionfeat.extract.image_extractor import ImageExtractor
from regionfeat.extract.recipe import Recipe
from regionfeat.extract.settings import VISUAL_GENOME_WEIGHTS, ExtractionSettings
from regionfeat.extract.tuned import convolution, res5
from regionfeat.extract.tuned import engine as tuned_engine
from regionfeat.extract.tuned.precision import usable_precisions
from regionfeat.extract.weights.finding import find_weights
from regionfeat.graphs.scene import geometric_scene_graph

CPU = torch.device("cpu")
# Nearly all the time goes to res5, a proposal at a time. The tests against the LXMERT port run all 300.
FEW_PROPOSALS = 70


def assert_exact(measured):
    assert (measured.regions, measured.labels) == (1, 1)
    assert measured.lowest_cosine >= 0.99999


@pytest.fixture(scope="module")
def plain_regions(seeded_weights, pictures):
    class Brief(PlainDetector):
        def propose(self, maps, shape):
            proposals = super().propose(maps, shape)
            assert len(proposals) == faster_rcnn.PROPOSALS_AFTER_NMS
            return proposals[:FEW_PROPOSALS]

    plain = Brief(seeded_weights / "pytorch_model.bin", seeded.LABELS, "cpu", size=320, regions=10)
    return [plain(pictures[0])]


@pytest.fixture
def few_proposals(monkeypatch):
    monkeypatch.setattr(faster_rcnn, "PROPOSALS_AFTER_NMS", FEW_PROPOSALS)


@pytest.mark.usefixtures("few_proposals")
@pytest.mark.parametrize("engine", ["tuned", "tuned without oneDNN", "detectron2"])
def test_engines_equal_the_plain_network(seeded_weights, pictures, plain_regions, engine, monkeypatch):
    if engine == "detectron2":
        pytest.importorskip("detectron2")
    if engine == "tuned without oneDNN":  # the operators that a GPU or an Arm processor runs
        monkeypatch.setattr(convolution, "HAS_ONEDNN", False)
    extractor = regionfeat.Extractor(seeded_weights, size=320, regions=10, engine=engine.split()[0], precision="fp32")
    results = list(extractor.map(pictures[:1]))
    assert_exact(agreement(plain_regions, results))
    np.testing.assert_allclose(results[0].scores, plain_regions[0].scores, rtol=1e-3)


@pytest.mark.usefixtures("few_proposals")
@pytest.mark.parametrize("fits", [20, 0])
def test_running_out_of_memory_retries_in_smaller_pieces(seeded_weights, pictures, plain_regions, monkeypatch, fits):
    refused = []

    def gather(table, windows, original=res5.gather_grids):
        if len(windows) > fits:
            refused.append(len(windows))
            raise torch.OutOfMemoryError
        return original(table, windows)

    monkeypatch.setattr(res5, "gather_grids", gather)
    monkeypatch.setattr(tuned_engine, "Res5", lambda state, dtype, fourier: res5.Res5(state, dtype, False))  # as a GPU
    [(_, outcome)] = regionfeat.Extractor(seeded_weights, size=320, regions=10, precision="fp32").outcomes(pictures[:1])
    assert refused
    if fits:
        assert_exact(agreement(plain_regions, [outcome]))
    else:
        assert "ran out of memory" in str(outcome)


def expected_regions(photo, labels):
    arrays = np.load(photo.parent.parent / f"{photo.stem}.npz")
    rows = arrays["top36"]
    return regionfeat.Regions(
        photo.name,
        *Image.open(photo).size,
        arrays["top36_features"],
        arrays["proposals"][rows],
        arrays["confidence"][rows],
        object_ids=arrays["object_id"][rows],
        attribute_ids=arrays["attribute_id"][rows],
        labels=labels,
    )


def standin_agreement(real_data, extractor, photos):
    paths = sorted((real_data / "standin-expected/images").iterdir())[photos]
    results = list(extractor.map(paths))
    return agreement([expected_regions(path, results[0].labels) for path in paths], results)


def test_float32_gives_the_lxmert_ports_regions(real_data, standin_weights):
    extractor = regionfeat.Extractor(standin_weights, regions=36, precision="fp32")
    assert_exact(standin_agreement(real_data, extractor, slice(4)))


def test_detectron2_gives_the_lxmert_ports_regions(real_data, standin_weights):
    pytest.importorskip("detectron2")
    extractor = regionfeat.Extractor(standin_weights, regions=36, engine="detectron2")
    assert_exact(standin_agreement(real_data, extractor, slice(2)))


@pytest.mark.parametrize("precision", usable_precisions(CPU, fast=True), ids=lambda precision: precision.name)
def test_each_arithmetic_keeps_parity_with_the_lxmert_port(real_data, standin_weights, precision):
    fast = precision not in usable_precisions(CPU)
    recipe = Recipe.from_settings(ExtractionSettings(standin_weights, regions=36, device="cpu", fast=fast))
    extractor = ImageExtractor(recipe, partial(geometric_scene_graph, confidence=0.2), precision.name)
    measured = standin_agreement(real_data, extractor, slice(4))
    assert measured.regions >= (0.85 if fast else 0.97)
    assert measured.lowest_cosine >= (0.995 if fast else 0.9999)
    assert (extractor.precision, extractor._model.detector.engine.recomputed) == (precision.name, 0)


def test_images_in_flight_together_give_what_they_give_alone(seeded_weights, pictures, monkeypatch):
    monkeypatch.setitem(streams.IMAGES_AT_ONCE, "cpu", streams.IMAGES_AT_ONCE["cuda"])
    before = torch.backends.cudnn.conv.fp32_precision
    extractor = regionfeat.Extractor(seeded_weights, size=64, regions=5, device="cpu")
    paths = [*pictures[:2], "absent.jpg", *pictures[2:]]
    outcomes = dict(extractor.outcomes(paths))
    assert list(outcomes) == paths
    assert isinstance(outcomes["absent.jpg"], regionfeat.UnreadableImageError)
    assert torch.backends.cudnn.conv.fp32_precision == before != "ieee"
    for path in pictures:
        np.testing.assert_array_equal(outcomes[path].features, extractor(path).features)


def test_the_callers_precision_settings_change_nothing(detr_weights, pictures):
    extractor = regionfeat.Extractor(detr_weights, size=64)
    with torch.autocast(extractor.device.type):
        within = extractor(pictures[0])
    np.testing.assert_array_equal(within.features, extractor(pictures[0]).features)


def test_detr_equals_the_transformers_library(detr_weights, pictures):
    transformers = pytest.importorskip("transformers")
    model = transformers.DetrForObjectDetection.from_pretrained(detr_weights).eval()
    size = {"shortest_edge": 192, "longest_edge": 320}
    processor = transformers.AutoImageProcessor.from_pretrained(detr_weights, size=size)
    extractor = regionfeat.Extractor(detr_weights, size=192, regions=36, dtype="float32", device="cpu")
    for path in pictures[:2]:
        regions = extractor(path)
        with torch.no_grad():
            outputs = model(**processor(Image.open(path), return_tensors="pt"))
        scores, rows = outputs.logits[0].softmax(dim=1)[:, :-1].amax(dim=1).topk(36)
        boxes = transformers.image_transforms.center_to_corners_format(outputs.pred_boxes[0, rows]).clamp(0, 1)
        np.testing.assert_allclose(regions.scores, scores, atol=1e-3)
        np.testing.assert_allclose(regions.boxes, boxes.numpy() * ([regions.width, regions.height] * 2), atol=0.1)
        assert cosines(regions.features, outputs.last_hidden_state[0, rows].numpy()).min() >= 0.9999
        assert regions.objects == [model.config.id2label[n] for n in outputs.logits[0, rows, :-1].argmax(1).tolist()]
        assert regions.attributes == [""] * 36


def test_the_published_weights_give_the_published_features(real_data, monkeypatch):
    """Caffe decodes boxes a pixel differently, so only regions that pool the same cells can have equal features."""
    monkeypatch.setattr("regionfeat.extract.weights.transfer._RETRIES", 0)
    try:
        weights = find_weights(os.environ.get("REGIONFEAT_PUBLISHED_WEIGHTS", VISUAL_GENOME_WEIGHTS))
    except WeightsUnavailableError:
        pytest.skip("needs the published weights: run `regionfeat download`, or set REGIONFEAT_PUBLISHED_WEIGHTS")
    extractor = regionfeat.Extractor(weights.source, regions=36, precision="fp32")
    folder = real_data / "real-features/lxmert-obj36"
    similarities, same_label, total = [], [], 0
    for line in (folder / "train2014_obj36.tsv").read_text().splitlines():
        fields = line.split("\t")
        objects, boxes, features = (
            np.frombuffer(base64.b64decode(fields[column]), dtype).reshape(36, -1)
            for column, dtype in ((3, "<i8"), (8, "<f4"), (9, "<f4"))
        )
        regions = extractor(folder / "images" / f"{fields[0]}.jpg")
        overlaps, twins = box_iou(torch.tensor(boxes), torch.tensor(regions.boxes)).max(dim=1)
        rows, twins = (overlaps >= 0.85).numpy(), twins[overlaps >= 0.85].numpy()
        similarities += cosines(features[rows], regions.features[twins]).tolist()
        same_label += (objects[rows, 0] == regions.object_ids[twins]).tolist()
        total += 36
    assert total == 360
    assert len(similarities) >= 0.7 * total
    assert np.median(similarities) >= 0.999
    assert np.mean(same_label) >= 0.9
