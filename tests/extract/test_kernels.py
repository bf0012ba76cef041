"""Each rearrangement in the tuned engine, against the operation that it replaces."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from torchvision.ops import roi_pool

from benchmarks.plain_detector import confidence_after_nms
from regionfeat.extract import convolution
from regionfeat.extract.convolution import Convolution
from regionfeat.extract.detector import resized_shape
from regionfeat.extract.fourier import FourierConvolution
from regionfeat.extract.pooling import pool_windows
from regionfeat.extract.res5 import DIAGONAL
from regionfeat.extract.screening import screened_features
from regionfeat.extract.selection import find_contenders, select_regions
from regionfeat.extract.settings import SelectionRule


def random_boxes(count, width, height):
    return (torch.rand(count, 2, 2) * torch.tensor([width, height])).sort(dim=1).values.reshape(count, 4)


def channels_last(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("seed", range(20))
def test_pooling_equals_torchvision(seed):
    torch.manual_seed(seed)
    height, width = torch.randint(1, 70, (2,)).tolist()
    maps = torch.randn(1, 3, height, width)
    boxes = random_boxes(60, 16 * width + 12, 16 * height + 12)  # some reach past the map, as real ones do
    boxes[:20] = (boxes[:20] / 8).round() * 8  # on rounding's edge
    windows, window_of_bin = pool_windows(maps[0].permute(1, 2, 0), boxes, 16, 14)
    assert torch.equal(windows[window_of_bin].permute(0, 3, 1, 2), roi_pool(maps, [boxes], 14, 1 / 16))


@pytest.mark.parametrize("fused", [True, False])
def test_convolutions_equal_the_direct_form(fused, monkeypatch):
    monkeypatch.setattr(convolution, "_HAS_ONEDNN", fused and convolution._HAS_ONEDNN)
    torch.manual_seed(0)
    weight, bias, grids = torch.randn(24, 16, 3, 3), torch.randn(24), channels_last(5, 16, 7, 7)
    direct = functional.conv2d(grids, weight, bias, padding=1)
    residual = channels_last(*direct.shape)
    close = {"atol": 1e-4, "rtol": 1e-5}
    torch.testing.assert_close(FourierConvolution(weight, bias, torch.float32)(grids), direct.relu(), **close)
    torch.testing.assert_close(Convolution(weight, bias, stride=2, relu=False)(grids), direct[..., ::2, ::2], **close)
    torch.testing.assert_close(Convolution(weight, bias)(grids, residual.clone()), (direct + residual).relu(), **close)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("fewest", "most"), [(36, 100), (10, 20), (36, 36), (150, 150)])
def test_selection_equals_nms_over_every_class(seed, fewest, most):
    torch.manual_seed(seed)
    boxes = random_boxes(150, 640, 480)
    probabilities = (torch.randn(150, 80) * (0.5 + seed / 3)).softmax(dim=1)
    probabilities[: 10 * seed] *= 0.01  # so that the first thousand pairs are not always enough
    expected = confidence_after_nms(boxes, probabilities)
    count = np.clip(int((expected >= 0.2).sum()), fewest, most)
    rows, scores = select_regions(boxes, probabilities, SelectionRule(fewest, most, 0.3))
    assert torch.equal(scores, expected.topk(count).values)
    assert torch.equal(scores, expected[rows])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("noise", [0.03, 1.0])
def test_screening_keeps_the_same_regions_and_widens_when_its_estimates_are_poor(seed, noise):
    torch.manual_seed(seed)
    boxes, rule = random_boxes(300, 640, 480), SelectionRule(10, 36, 0.3)
    logits, errors = 2 * torch.randn(300, 41), noise * torch.randn(300, 41)

    class Halves:
        def features(self, rows=slice(None), grids=None):
            return (logits + errors if grids == DIAGONAL else logits - errors)[rows]

    def contenders(estimates, margin):
        return find_contenders(boxes, estimates.softmax(dim=1)[:, :-1], rule, margin)

    features, whole = screened_features(Halves(), torch.clone, contenders)
    ours, expected = (select_regions(boxes, x.softmax(dim=1)[:, :-1], rule)[0] for x in (features, logits))
    assert torch.equal(ours, expected)
    assert whole[ours].all()
    assert whole.sum() < 150 if noise < 0.1 else whole.sum() > 290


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
