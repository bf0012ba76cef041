import pytest
import torch
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

from regionfeat.train.heads.layers import Dropout
from regionfeat.train.heads.topdown_relu import _normalised


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_anew_each_time_as_the_seed_says(share):
    layer, ones = Dropout(share), torch.ones(333, 301)
    torch.manual_seed(1)
    first, second = layer(ones), layer(ones)
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - share)])
    assert (first == 0).float().mean() == pytest.approx(share, abs=0.005)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(share**2, abs=0.005)
    torch.manual_seed(1)
    assert layer(ones).equal(first)
    assert layer.eval()(ones).equal(ones)


def test_weight_norm_is_torchs():
    ours, theirs = _normalised(nn.Linear(7, 5).double()), weight_norm(nn.Linear(7, 5).double(), dim=-1)
    ours.load_state_dict(theirs.state_dict() | {"parametrizations.weight.original0": torch.tensor(3.0)})
    theirs.load_state_dict(ours.state_dict())
    inputs = torch.randn(4, 7).double()
    results = [torch.autograd.grad(layer(inputs).sin().sum(), list(layer.parameters())) for layer in (ours, theirs)]
    torch.testing.assert_close(*results)
