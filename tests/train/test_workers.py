"""Two workers do what one does."""

import pytest
import torch
from safetensors.torch import load_file

import regionfeat
from regionfeat.data.manifests.run_files import read_metrics
from tests.builders import coco_name, write_captions

NO_CHANCE = {"width": 16, "dropout": 0, "epochs": 1, "clip": 0}


def moments(run):
    """Adam's running mean of the gradients."""
    return {name: tensor for name, tensor in load_file(run / "last.safetensors").items() if name.endswith("/exp_avg")}


@pytest.mark.parametrize("head", ["topdown", "topdown-caption"])
def test_two_workers_give_ones_gradients_and_scores(colours, tmp_path, head):
    dataset, settings = colours / "train", dict(NO_CHANCE)
    if head == "topdown-caption":
        rows = [(coco_name(n), f"a {['red', 'blue', 'green'][n % 3]} thing" + " here" * (n % 2)) for n in range(400)]
        captions, dataset = write_captions(tmp_path / "c.csv", rows), tmp_path / "captions"
        regionfeat.prepare_dataset(colours / "store", captions, dataset, parser="none")
        settings |= {"feature_dropout": 0, "attention_width": 8}
    # The last batch has one row, which leaves a worker none.
    settings["batch_size"] = len(regionfeat.open_dataset(dataset)) - 1
    for workers in (1, 2):
        regionfeat.train_head(dataset, head, tmp_path / str(workers), val=dataset, settings=settings, workers=workers)
    one, two = moments(tmp_path / "1"), moments(tmp_path / "2")
    assert any(tensor.any() for tensor in one.values())
    torch.testing.assert_close(two, one, rtol=1e-3, atol=1e-5)
    [alone], [together] = read_metrics(tmp_path / "1"), read_metrics(tmp_path / "2")
    assert (together.loss, together.score) == pytest.approx((alone.loss, alone.score), rel=1e-4)
