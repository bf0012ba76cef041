import pickle
from collections import OrderedDict

import pytest
import torch

from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.extract.settings import ExtractionSettings
from regionfeat.extract.weights import finding as weights
from regionfeat.extract.weights.checkpoints import load_checkpoint

SHAPES = {"a.weight": (2, 3), "a.bias": (2,)}
CPU = torch.device("cpu")


def saved(tmp_path, **changes):
    state = {name: torch.ones(shape) for name, shape in SHAPES.items()} | changes
    torch.save({name: value for name, value in state.items() if value is not None}, tmp_path / "pytorch_model.bin")
    return tmp_path / "pytorch_model.bin"


@pytest.mark.parametrize("counter", [torch.zeros(()), torch.zeros(1)])
def test_batch_counters_of_either_shape_are_ignored(tmp_path, counter):
    assert load_checkpoint(saved(tmp_path, **{"a.num_batches_tracked": counter}), SHAPES, CPU).keys() == SHAPES.keys()


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("a.bias", None, "a.bias is missing"),
        ("a.weight", torch.ones(3, 2), r"a.weight has shape \(3, 2\), not \(2, 3\)"),
        ("b.weight", torch.ones(1), "b.weight is not part"),
        ("a.bias", torch.tensor([1, torch.nan]), "NaN"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path, name, tensor, message):
    with pytest.raises(RegionfeatError, match=message):
        load_checkpoint(saved(tmp_path, **{name: tensor}), SHAPES, CPU)


@pytest.mark.parametrize("name", ["pytorch_model.bin", "model.pkl"])
def test_a_checkpoint_cannot_run_code(tmp_path, name):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    saved(tmp_path, extra=MakesAFile())
    (tmp_path / "model.pkl").write_bytes(pickle.dumps({"model": {"extra": MakesAFile()}}))
    with pytest.raises(RegionfeatError, match="plain tensors"):
        load_checkpoint(tmp_path / name, SHAPES, CPU)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_uncs_pickles_are_read(tmp_path, protocol):
    arrays = OrderedDict((name, torch.randn(shape).numpy()) for name, shape in SHAPES.items())
    arrays._metadata = {"": {"version": 1}}
    (tmp_path / "frcnn.pkl").write_bytes(pickle.dumps({"model": arrays, "__author__": "UNC"}, protocol))
    (tmp_path / "objects_vocab.txt").write_text("man")
    (tmp_path / "attributes_vocab.txt").write_text("tall")
    state = load_checkpoint(weights.find_weights(str(tmp_path)).checkpoint, SHAPES, CPU)
    assert {name: value.tolist() for name, value in state.items()} == {n: a.tolist() for n, a in arrays.items()}


RPN = "proposal_generator.rpn_head"


@pytest.mark.parametrize(
    ("shapes", "family"),
    [
        ({f"{RPN}.objectness_logits.weight": (24, 1), f"{RPN}.anchor_deltas.weight": (48, 1)}, "MILVLG's conversion"),
        ({"roi_heads.attribute_predictor.fc.weight": (1, 1)}, "bua-d2"),
        ({"res4b22_branch2a.weight": (1, 1)}, "Caffe's layers"),
        ({f"{RPN}.objectness_logits.weight": (12, 1), f"{RPN}.anchor_deltas.weight": (48, 1)}, "no attribute head"),
    ],
)
def test_other_families_are_refused_by_name(tmp_path, shapes, family):
    torch.save({"model": {name: torch.ones(shape) for name, shape in shapes.items()}}, tmp_path / "other.pth")
    with pytest.raises(RegionfeatError, match=family):
        load_checkpoint(tmp_path / "other.pth", SHAPES, CPU)


def test_a_caffe_model_is_refused_by_name(tmp_path):
    (tmp_path / "resnet101_faster_rcnn_final.caffemodel").touch()
    with pytest.raises(RegionfeatError, match="Caffe's own model"):
        weights.find_weights(str(tmp_path))


@pytest.mark.parametrize(
    "settings",
    [{"regions": "100-10"}, {"regions": 0}, {"size": 5}, {"engine": "caffe"}, {"grid": 0}, {"grid": 7, "regions": 36}],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(SettingError, match=next(iter(settings))):
        ExtractionSettings(**settings)
