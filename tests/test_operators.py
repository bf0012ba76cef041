"""What may run on a GPU avoids the operators that need CUDA's runtime compiler, which fails on cards newer than it."""

import re

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import regionfeat
from benchmarks import synthetic
from regionfeat.extract.tuned import convolution, res5
from regionfeat.extract.tuned import engine as tuned_engine
from regionfeat.graphs.relations.geometry import pair_geometry
from regionfeat.train.heads import HEADS
from regionfeat.train.models import CAPTIONERS

# torch's "jiterator" kernels for real numbers: see ReduceSumProdKernel.cu and Math.cuh, in aten/src/ATen/native/cuda.
# Many more are compiled for complex ones.
COMPILED_AT_RUN_TIME = re.compile(
    r"(_foreach_)?(prod|gcd|lcm|exp2|erfc|erfinv|sinc|i0|(l|mvl|di|poly)gamma|kaiser_window)_?"
    r"|special_(entr|erfcx|i1e?|ndtri|log_ndtr|zeta|airy_ai|\w*bessel\w*|\w*polynomial\w*)"
)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen, self.compiled = set(), set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name, result = operator.overloadpacket.__name__, operator(*args, **(kwargs or {}))
        self.seen.add(name)
        if COMPILED_AT_RUN_TIME.fullmatch(name) or (isinstance(result, torch.Tensor) and result.is_complex()):
            self.compiled.add(name)
        return result


def test_the_recorder_notices_them():
    with Recorder() as recorder, torch.inference_mode():
        torch.ones(2, 2).prod(dim=1).exp().erfc()
    assert recorder.compiled == {"prod", "erfc"}


@pytest.mark.parametrize("way", ["regions", "fp32", "boxes", "grid"])
def test_extraction(seeded_weights, pictures, monkeypatch, way):
    monkeypatch.setattr(convolution, "HAS_ONEDNN", False)  # These two give the operators that a GPU runs.
    monkeypatch.setattr(tuned_engine, "Res5", lambda state, dtype, fourier: res5.Res5(state, dtype, False))
    settings = {"regions": {"regions": 4}, "fp32": {"precision": "fp32"}, "grid": {"grid": 2}}.get(way, {})
    with Recorder() as recorder:
        extractor = regionfeat.Extractor(seeded_weights, size=64, device="cpu", **settings)
        extractor(pictures[0], [[5, 5, 60, 60]] if way == "boxes" else None)
    assert recorder.seen & {"conv2d", "convolution"}
    assert not recorder.compiled


def test_detr(detr_weights, pictures):
    with Recorder() as recorder:
        regionfeat.Extractor(detr_weights, size=64, device="cpu")(pictures[0])
    assert not recorder.compiled


def test_the_geometry_of_pairs():
    with Recorder() as recorder:
        pair_geometry(torch.rand(5, 3, 4))
    assert not recorder.compiled


@pytest.mark.parametrize("head", [*HEADS, *CAPTIONERS])
def test_training_and_evaluation(tmp_path, request, head):
    store, dataset = synthetic.write_store(tmp_path / "store", 4, width=8), tmp_path / "dataset"
    settings = {"width": 16, "epochs": 1, "holdout": 0}
    if head in CAPTIONERS:
        annotations = synthetic.write_captions(tmp_path / "captions.csv", 4)
        settings["fewest_uses"] = 1
    else:
        annotations = synthetic.write_questions(tmp_path / "questions.jsonl", 4, 8)
    parser = request.getfixturevalue("spacy_model") if head == "han" else "none"
    regionfeat.prepare_dataset(store, annotations, dataset, parser=parser)
    with Recorder() as recorder:
        regionfeat.train_head(dataset, head, tmp_path / "run", settings=settings, device="cpu")
        regionfeat.evaluate_run(tmp_path / "run", dataset, java=False, device="cpu")
    assert any("backward" in name for name in recorder.seen)
    assert not recorder.compiled
