"""Each rearrangement in the tuned engine, against the operation that it replaces."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from torchvision.ops import nms, roi_pool

from benchmarks.plain_detector import confidence_after_nms
from regionfeat.extract import selection
from regionfeat.extract.detectors.base import resized_shape
from regionfeat.extract.selection import Selector
from regionfeat.extract.settings import SelectionRule
from regionfeat.extract.tuned import convolution, pooling, proposals
from regionfeat.extract.tuned.convolution import Convolution, Integers, QuantisedConvolution, cpu_has_int8
from regionfeat.extract.tuned.fourier import FourierConvolution
from regionfeat.extract.tuned.screening import CAREFUL, USUAL, screened_features
from regionfeat.extract.tuned.winograd import WinogradConvolution


def random_boxes(count, width, height):
    return (torch.rand(count, 2, 2) * torch.tensor([width, height])).sort(dim=1).values.reshape(count, 4)


def select_regions(boxes, probabilities, rule):
    return Selector(boxes, rule).select(probabilities)


def channels_last(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("pool_windows", [pooling._pool_distinct, pooling._pool_every_bin])
def test_pooling_equals_torchvision(seed, pool_windows):
    torch.manual_seed(seed)
    height, width = torch.randint(1, 70, (2,)).tolist()
    maps = torch.randn(1, 3, height, width)
    boxes = random_boxes(60, 16 * width + 12, 16 * height + 12)  # some reach past the map, as real ones do
    boxes[:20] = (boxes[:20] / 8).round() * 8  # on rounding's edge
    windows, window_of_bin = pool_windows(maps[0].permute(1, 2, 0), boxes, 16, 14)
    assert torch.equal(windows[window_of_bin].permute(0, 3, 1, 2), roi_pool(maps, [boxes], 14, 1 / 16))


@pytest.mark.parametrize("fused", [True, False])
def test_convolutions_equal_the_direct_form(fused, monkeypatch):
    monkeypatch.setattr(convolution, "HAS_ONEDNN", fused and convolution.HAS_ONEDNN)
    torch.manual_seed(0)
    weight, bias, grids = torch.randn(24, 16, 3, 3), torch.randn(24), channels_last(5, 16, 7, 7)
    direct = functional.conv2d(grids, weight, bias, padding=1)
    residual = channels_last(*direct.shape)
    close = {"atol": 1e-4, "rtol": 1e-5}
    torch.testing.assert_close(FourierConvolution(weight, bias, torch.float32)(grids), direct.relu(), **close)
    torch.testing.assert_close(Convolution(weight, bias, stride=2, relu=False)(grids), direct[..., ::2, ::2], **close)
    torch.testing.assert_close(Convolution(weight, bias)(grids, residual.clone()), (direct + residual).relu(), **close)


@pytest.mark.parametrize("shape", [(1, 1), (4, 8), (5, 3), (38, 51)])
def test_winograd_is_as_exact_as_the_direct_form(shape):
    torch.manual_seed(0)
    weight, bias, maps = torch.randn(24, 64, 3, 3), torch.randn(24), channels_last(1, 64, *shape)
    expected = functional.conv2d(maps.double(), weight.double(), bias.double(), padding=1).relu()
    assert (WinogradConvolution(weight, bias)(maps) - expected).norm() < 2e-6 * expected.norm()


def test_a_layer_gives_the_same_whatever_shapes_it_met_before():
    torch.manual_seed(0)
    weight, bias = torch.randn(1024, 256, 1, 1), torch.randn(1024)
    layer = Convolution(weight, bias)
    for maps in (channels_last(1, 256, *shape) for shape in [(38, 50), (59, 38), (1, 20), (38, 50)]):
        assert torch.equal(layer(maps), Convolution(weight, bias)(maps))


@pytest.mark.skipif(not convolution.HAS_ONEDNN, reason="needs oneDNN")
def test_integer_convolution_is_the_direct_form_rounded():
    torch.manual_seed(0)
    weight, bias = torch.randint(-127, 128, (32, 16, 3, 3)).float(), 9000 * torch.randn(32)
    weight[:, 0, 0, 0] = 127  # so that the weights are exact in 8 bits
    top = 256 if cpu_has_int8() else 128  # Below that no processor clips a pair of products.
    inputs, residual = (torch.randint(top, (5, 7, 7, n), dtype=torch.uint8).permute(0, 3, 1, 2) for n in (16, 32))
    direct, layer = functional.conv2d(0.5 * inputs, weight, bias, padding=1), QuantisedConvolution(weight, bias)
    for zero, addend in ((0, None), (128, None), (0, Integers(residual.clone(), 300.0, 128))):
        expected = (direct + (300.0 * (residual - 128.0) if addend else 0)) / 1000 + zero
        assert (layer(Integers(inputs, 0.5), 1000.0, zero, addend) - expected.clamp(0, 255)).abs().max() < 0.501


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("ours", [proposals._nms_on_the_host, proposals._nms_on_the_device])
def test_proposals_are_those_that_torchvisions_nms_keeps(seed, ours):
    torch.manual_seed(seed)
    boxes = random_boxes(seed * 300, 60, 60).round() + torch.tensor([0, 0, 1, 1])  # Whole numbers meet the threshold.
    assert torch.equal(ours(boxes), nms(boxes, torch.linspace(1, 0, len(boxes)), 0.7)[:300])


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("fewest", "most"), [(36, 100), (10, 20), (36, 36), (150, 150)])
def test_selection_equals_nms_over_every_class(seed, fewest, most, monkeypatch):
    if seed % 2:
        monkeypatch.setitem(selection._ROUNDS_BETWEEN_LOOKS, "cpu", selection._ROUNDS_BETWEEN_LOOKS["cuda"])
    torch.manual_seed(seed)
    boxes = random_boxes(150, 640, 480)
    probabilities = (torch.randn(150, 80) * (0.5 + seed / 3)).softmax(dim=1)
    probabilities[: 10 * seed] *= 0.01  # so that the most probable pairs are not always enough
    expected = confidence_after_nms(boxes, probabilities)
    count = np.clip(int((expected >= 0.2).sum()), fewest, most)
    rows, scores = select_regions(boxes, probabilities, SelectionRule(fewest, most, 0.3))
    assert torch.equal(scores, expected.topk(count).values)
    assert torch.equal(scores, expected[rows])


def screen(seed, noise, caution, recomputed):
    """The rows kept after screening, those kept without it, and which are finished. A feature is its own logits."""
    torch.manual_seed(seed)
    selector = Selector(random_boxes(300, 640, 480), SelectionRule(10, 36, 0.3))
    logits, errors = 2 * torch.randn(300, 41), noise * torch.randn(4, 300, 41)
    errors -= errors.mean(dim=0) * (not recomputed)  # Rounding's error would not average out.

    class Grids:
        def features(self, rows=slice(None), grids=None):
            return (logits + errors[list(grids)].mean(dim=0))[rows]

    def classify(features):
        return features.softmax(dim=1)[:, :-1]

    recompute = logits.__getitem__ if recomputed else None
    features, finished = screened_features(Grids(), recompute, classify, selector.contenders, caution)
    ours, expected = (selector.select(classify(x))[0] for x in (features, logits))
    torch.testing.assert_close(features[ours], logits[ours])
    return ours, expected, finished


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("noise", [0.03, 2.0])
@pytest.mark.parametrize("recomputed", [False, True])
def test_screening_keeps_the_same_regions_and_widens_when_its_estimates_are_poor(seed, noise, recomputed):
    ours, expected, finished = screen(seed, noise, CAREFUL, recomputed)
    assert torch.equal(ours, expected)
    assert finished.sum() < 150 if noise < 0.1 else finished.sum() > 290


@pytest.mark.parametrize("noise", [0.1, 0.5, 2.0])
@pytest.mark.parametrize("recomputed", [False, True])
def test_the_usual_margins_keep_nearly_all_regions_at_any_noise(noise, recomputed):
    results = [screen(seed, noise, USUAL, recomputed) for seed in range(8)]
    assert np.mean([torch.isin(expected, ours).float().mean() for ours, expected, _ in results]) >= 0.98


def test_of_overlapping_boxes_that_tie_the_earlier_proposal_wins():
    boxes = torch.tensor([[0.0, 0, 50, 50]]) + torch.linspace(0, 1, 200)[:, None]
    probabilities = torch.rand(1, 40).expand(200, 40)
    rows, scores = select_regions(boxes, probabilities, SelectionRule(2, 2, 0.3))
    assert (rows.tolist(), scores[1]) == ([0, 1], 0)


def test_fewer_candidates_than_the_minimum_are_all_kept():
    boxes = random_boxes(5, 100, 100)
    rows, _ = select_regions(boxes, torch.rand(5, 3), SelectionRule(36, 100, 0.3))
    assert sorted(rows.tolist()) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("shape", "expected"), [((480, 640), (600, 800)), ((640, 427), (899, 600)), ((300, 900), (333, 1000))]
)
def test_images_are_resized_to_600_by_at_most_1000(shape, expected):
    assert resized_shape(*shape, 600) == expected
