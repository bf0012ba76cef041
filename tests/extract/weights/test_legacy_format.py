"""Against what torch itself writes in its format from before 1.6."""

import os
import pickle

import pytest
import torch

from regionfeat.extract.weights.legacy_format import load_legacy


def saved(path, state):
    torch.save(state, path, _use_new_zipfile_serialization=False)
    return path


def test_every_kind_of_tensor_comes_back(tmp_path):
    state = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 2), torch.nn.BatchNorm2d(4)).state_dict()
    whole = torch.randn(5, 6)
    state |= {"whole": whole, "part": whole[1:, 2:].T, "parameter": torch.nn.Parameter(whole * 2)}
    state |= {str(dtype): whole.to(dtype) for dtype in (torch.float16, torch.bfloat16, torch.float64, torch.bool)}
    loaded = load_legacy(saved(tmp_path / "a.bin", {"model": state}))
    torch.testing.assert_close(dict(loaded["model"]), dict(state), atol=0, rtol=0)


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    content = saved(path := tmp_path / "a.bin", {"a": torch.ones(3), "b": torch.ones(200)}).read_bytes()
    for length in range(0, len(content), 7):
        path.write_bytes(content[:length])
        with pytest.raises((EOFError, pickle.UnpicklingError)):
            load_legacy(path)


def test_code_in_the_file_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(pickle.UnpicklingError, match="mkdir"):
        load_legacy(saved(tmp_path / "a.bin", {"a": Trap()}))
    assert not (tmp_path / "ran").exists()
