"""Parity on a GPU. `python -m pytest tests/gpu` needs only torch, torchvision and pytest, and no network."""

from functools import partial

import numpy as np
import pytest
import torch

import regionfeat
from benchmarks import seeded
from benchmarks.agreement import agreement
from benchmarks.plain_detector import PlainDetector
from regionfeat.extract.image_extractor import ImageExtractor
from regionfeat.extract.recipe import Recipe
from regionfeat.extract.settings import ExtractionSettings
from regionfeat.graphs.scene import geometric_scene_graph

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return seeded.write_pictures(tmp_path_factory.mktemp("photos"), 12, ((640, 480), (427, 640), (500, 333)))


@pytest.fixture(scope="module")
def reference(seeded_weights, photos):
    return list(map(PlainDetector(seeded_weights / "pytorch_model.bin", seeded.LABELS, "cuda"), photos))


@pytest.mark.parametrize(("precision", "share"), [("fp32", 1.0), ("fp16", 0.97)])
def test_cuda_is_the_default_and_keeps_parity(seeded_weights, photos, reference, precision, share):
    recipe = Recipe.from_settings(ExtractionSettings(seeded_weights, 36))
    extractor = ImageExtractor(recipe, partial(geometric_scene_graph, confidence=0.2), precision)
    assert (extractor.device.type, extractor.precision) == ("cuda", precision)
    measured = agreement(reference, extractor.map(photos))
    assert measured.regions >= share
    assert measured.lowest_cosine >= 0.9999
    assert extractor._model.detector.engine.recomputed == 0


def test_the_gpu_agrees_with_the_cpu(seeded_weights, photos):
    results = [
        list(regionfeat.Extractor(seeded_weights, regions=36, precision="fp32", device=device).map(photos[:2]))
        for device in ("cpu", "cuda")
    ]
    measured = agreement(*results)
    assert (measured.regions, measured.labels) == (1, 1)
    assert measured.lowest_cosine >= 0.9999


def test_a_result_does_not_depend_on_its_neighbours(seeded_weights, photos):
    extractor = regionfeat.Extractor(seeded_weights)
    together = list(extractor.map(photos))
    np.testing.assert_array_equal(extractor(photos[5]).features, together[5].features)
