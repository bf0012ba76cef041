import itertools
import math

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import regionfeat
from regionfeat.data.manifests.folders import RUN
from regionfeat.extract.tuned.convolution import HAS_ONEDNN, cpu_has_bfloat16
from regionfeat.train.engine import arithmetic, products
from regionfeat.train.engine.arithmetic import Arithmetic, choose_arithmetic
from regionfeat.train.engine.loop import Trainer
from regionfeat.train.heads import HEADS

pytestmark = pytest.mark.skipif(not HAS_ONEDNN, reason="needs oneDNN")
CPU = torch.device("cpu")


def timed_as(monkeypatch, *seconds):
    monkeypatch.setattr(arithmetic, "_product_seconds", lambda: seconds)


@pytest.mark.parametrize("rows", [3, 300])
@pytest.mark.parametrize("flips", list(itertools.product([False, True], repeat=2)))
def test_a_product_is_right_in_every_layout(rows, flips):
    torch.manual_seed(0)
    left, right = torch.randn(rows, 80)[:, 5:75], torch.randn(70, 90)[:, :40]
    left, right = (side.T.contiguous().T if flip else side for side, flip in zip((left, right), flips, strict=True))
    torch.testing.assert_close(products.product(left, right), left @ right, atol=1e-4, rtol=0)


def test_outputs_and_gradients_are_torchs(monkeypatch):
    torch.manual_seed(0)
    model, inputs, calls = nn.Sequential(nn.Linear(256, 512), nn.Tanh(), nn.Linear(512, 256)), torch.randn(64, 256), []
    product = products.product
    monkeypatch.setattr(products, "product", lambda *sides: calls.append(1) or product(*sides))

    def results():
        return (outputs := model(inputs)), torch.autograd.grad(outputs.square().sum(), list(model.parameters()))

    with Arithmetic(onednn=True).products():
        ours = results()
    torch.testing.assert_close(ours, results(), atol=1e-4, rtol=1e-4)
    assert len(calls) == 5


@pytest.mark.parametrize(
    ("seconds", "precision", "expected"),
    [
        ((4, 2, 1), "auto", ("bf16", True)),
        ((4, 2, 1), "fp32", ("fp32", True)),
        ((2, 2, 3), "auto", ("fp32", False)),
        ((2, 2, 3), "bf16", ("bf16", False)),
        ((2, 1.9, 1.8), "auto", ("fp32", False)),
        ((4, 2, math.inf), "auto", ("fp32", True)),
    ],
)
def test_the_clearly_faster_is_chosen(monkeypatch, seconds, precision, expected):
    timed_as(monkeypatch, *seconds)
    assert choose_arithmetic(precision, CPU, nn.Linear(1024, 1024)) == expected
    assert choose_arithmetic("auto", CPU, nn.Embedding(4096, 1024)) == ("fp32", False)


@pytest.mark.parametrize(("capability", "expected"), [((7, 5), "fp32"), ((8, 0), "bf16")])
def test_a_gpu_rounds_only_if_it_has_bfloat16(monkeypatch, capability, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert choose_arithmetic("auto", torch.device("cuda"), nn.Linear(2, 2)) == (expected, False)
    assert Arithmetic("bf16").runs_on(torch.device("cuda")) == (expected == "bf16")


@pytest.mark.skipif(not cpu_has_bfloat16(), reason="needs bfloat16")
@pytest.mark.parametrize(("first", "later"), [((4, 2, 1), (4, 2, 9)), ((4, 2, 9), (4, 2, 1))])
def test_a_run_resumes_in_its_own_arithmetic_whatever_is_faster_now(colours, tmp_path, monkeypatch, first, later):
    def train(out):
        settings = {"width": 320, "epochs": 2, "batch_size": 128}
        regionfeat.train_head(colours / "test", "topdown-relu", tmp_path / out, settings=settings, device="cpu")
        return load_file(tmp_path / out / "last.safetensors")

    def stopping(self, epoch, train_epoch=Trainer._train_epoch):
        if epoch:
            raise KeyboardInterrupt
        train_epoch(self, epoch)

    timed_as(monkeypatch, *first)
    unbroken = train("unbroken")
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_train_epoch", stopping)
        with pytest.raises(KeyboardInterrupt):
            train("resumed")
    timed_as(monkeypatch, *later)
    torch.testing.assert_close(train("resumed"), unbroken, atol=0, rtol=0)
    assert RUN.read_manifest(tmp_path / "resumed").precision == ("bf16" if first[2] == 1 else "fp32")


def test_a_users_own_head_is_not_rounded_unasked(colours, tmp_path, monkeypatch):
    class Own(HEADS["topdown-relu"]):
        pass

    timed_as(monkeypatch, 4, 2, 1)
    regionfeat.train_head(colours / "test", Own, tmp_path / "run", settings={"width": 320, "epochs": 1}, device="cpu")
    assert RUN.read_manifest(tmp_path / "run").precision == "fp32"


def test_a_sparse_product_is_left_to_torch():
    dense = torch.arange(256.0 * 256).view(256, 256)
    with Arithmetic(onednn=True).products():
        assert (torch.eye(256).to_sparse() @ dense).equal(dense)
