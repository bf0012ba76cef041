"""Weights that round badly: every arithmetic has to notice, and still give float32's regions."""

import pytest
import torch
from torch.nn import functional

from benchmarks import seeded
from regionfeat.extract.detectors import faster_rcnn as vg
from regionfeat.extract.selection import Selector
from regionfeat.extract.settings import SelectionRule
from regionfeat.extract.tuned import engine as tuned_engine
from regionfeat.extract.tuned.convolution import cpu_has_int8
from regionfeat.extract.tuned.precision import EXACT, INT8, usable_precisions
from regionfeat.extract.tuned.quantised import QuantisedRes5, RoundingError
from regionfeat.extract.tuned.res5 import Res5

ROUNDED = [choice for choice in usable_precisions(torch.device("cpu"), fast=True) if choice.estimates != torch.float32]
BLOCK = "roi_heads.res5.0"


def outlier_channels(state, maps):
    """The same function, with a few channels a thousand times the rest, before res5 and within it."""
    maps[:, :4] *= 1000
    for field in ("weight", "bias"):
        state[f"{BLOCK}.conv1.norm.{field}"][:4] *= 1000
    for layer in ("conv1", "shortcut", "conv2"):
        state[f"{BLOCK}.{layer}.weight"][:, :4] /= 1000


def large_offset(state, maps):
    """The norms take it away again, but it leaves few bits for the signal."""
    maps += 200
    for layer in (f"{BLOCK}.conv1", f"{BLOCK}.shortcut"):
        state[f"{layer}.norm.running_mean"] += 200 * state[f"{layer}.weight"].sum(dim=(1, 2, 3))


def rare_outlier(state, maps):
    """A channel that is silent, but for one place where it is huge."""
    maps[0, 0] = 0
    maps[0, 0, 0, -1] = 1
    state[f"{BLOCK}.conv1.weight"][0] = 0
    state[f"{BLOCK}.conv1.weight"][0, 0] = 3000


def hot_cell(state, maps):
    """In 8 bits, it leaves nothing of the rest of the map."""
    maps[0, :, 0, -1] *= 2000


@pytest.fixture(scope="module", params=[None, outlier_channels, large_offset, rare_outlier, hot_cell])
def case(request):
    state = seeded.seeded_state()
    torch.manual_seed(0)
    maps = torch.rand(1, 1024, 12, 12) * (torch.rand(1, 1024, 12, 12) < 0.05) * 4
    if request.param:
        request.param(state, maps)
    corners = torch.rand(30, 2) * 110
    boxes = torch.cat([corners, corners + 40], dim=1)
    boxes[7] = torch.tensor([150, 0, 180, 30])  # the only one that covers the rare outlier
    with pytest.MonkeyPatch.context() as patch:  # to load quickly
        patch.setattr(tuned_engine, "Trunk", lambda *_, **__: None)
        patch.setattr(tuned_engine, "Res5", lambda state, dtype, fourier: Res5(state, dtype, False))
        yield request.param, state, maps, boxes, tuned_engine.TunedEngine(state, EXACT).pool(maps, boxes, None)


@pytest.mark.parametrize("precision", ROUNDED, ids=lambda precision: precision.name)
def test_rounding_is_kept_only_where_it_agrees(case, precision):
    flaw, state, maps, boxes, exact = case
    fast, selector = precision.dtype == INT8, Selector(boxes, SelectionRule(6, 6, 0.3))
    engine = tuned_engine.TunedEngine(state, precision, fast=fast)
    features = engine.pool(maps, boxes, selector.contenders)
    ours, expected = (selector.select(vg.probabilities(engine.classify(x)[0]))[0] for x in (features, exact))
    assert torch.isin(expected, ours).sum() >= 6 - fast
    assert functional.cosine_similarity(features[ours], exact[ours]).min() >= (0.995 if fast else 0.9999)
    if flaw is None or precision.dtype == INT8 or (precision.estimates == INT8 and flaw != rare_outlier):
        assert engine.recomputed == (flaw is not None)


@pytest.mark.skipif(not cpu_has_int8(), reason="this processor has no exact 8-bit products")
def test_a_value_far_beyond_the_sampled_range_is_noticed():
    state, maps = seeded.seeded_state(), torch.ones(1, 1024, 4, 40)
    rare_outlier(state, maps)
    boxes = torch.tensor([[16.0 * n, 0, 16 * n + 20, 40] for n in range(30)])
    boxes[1] = torch.tensor([600, 0, 630, 40])  # The sample starts at the first box, and passes over the second.
    res5 = QuantisedRes5(state)
    res5.crop(maps, boxes[2:]).features(grids=(0,))
    with pytest.raises(RoundingError):
        res5.crop(maps, boxes).features(grids=(0,))


@pytest.mark.skipif(not ROUNDED, reason="this processor rounds in no way")
def test_an_image_that_fails_its_check_is_screened_in_float32(monkeypatch):
    torch.manual_seed(0)
    state, maps, corners = seeded.seeded_state(), torch.rand(1, 1024, 12, 12), torch.rand(8, 2) * 110
    boxes = torch.cat([corners, corners + 60], dim=1)
    monkeypatch.setattr(tuned_engine, "Trunk", lambda *_, **__: None)
    monkeypatch.setattr(tuned_engine, "_LARGEST_CHECKED_ERROR", -1)
    monkeypatch.setattr(tuned_engine, "_LARGEST_ESTIMATED_ERROR", -1)
    engine, selector = tuned_engine.TunedEngine(state, ROUNDED[0]), Selector(boxes, SelectionRule(2, 2, 0.3))
    features, exact = engine.pool(maps, boxes, selector.contenders), Res5(state, torch.float32, False).crop(maps, boxes)
    kept = selector.select(vg.probabilities(engine.classify(features)[0]))[0]
    assert engine.recomputed == 1
    torch.testing.assert_close(features[kept], exact.features(kept), atol=1e-4, rtol=1e-3)
