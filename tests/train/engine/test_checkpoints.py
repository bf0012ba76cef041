import torch
from safetensors.torch import load_file

from regionfeat.train.engine.checkpoints import load_weights, save_weights


def test_the_safetensors_library_reads_what_is_written(tmp_path):
    values = torch.arange(24).view(2, 3, 4)
    types = (torch.bool, torch.uint8, torch.int16, torch.bfloat16, torch.float16, torch.float32, torch.float64)
    weights = {str(dtype): values[:, :, 1:].to(dtype).mT for dtype in types}
    weights |= {"one": values[0, 1:2, 2], "scalar": torch.tensor(0.5), "none": torch.zeros(0, 3), "é": values}
    weights["shared"] = weights["é"][1]
    save_weights(path := tmp_path / "weights.safetensors", weights, {})
    torch.testing.assert_close(load_file(path), weights, atol=0, rtol=0)
    load_weights(path, again := {name: torch.zeros_like(tensor) for name, tensor in weights.items()}, True)
    torch.testing.assert_close(again, weights, atol=0, rtol=0)
