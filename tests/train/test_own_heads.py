"""A head in the user's own file, as docs/heads.md shows it."""

import json
import re
import subprocess
import sys
from importlib.metadata import EntryPoint, EntryPoints
from pathlib import Path

import pytest
import torch

import regionfeat
from regionfeat.data.errors import RegionfeatError
from regionfeat.train import models
from regionfeat.train.run import Run
from tests.train.runs import same_weights, stopped_at

DOCS = Path(__file__).parents[2] / "docs/heads.md"
[SOURCE] = [code for code in re.findall(r"```python\n(.*?)```", DOCS.read_text(), re.DOTALL) if "(Head)" in code]


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    file = tmp_path_factory.mktemp("mine") / "mine.py"
    file.write_text(f"{SOURCE}\nopen(__file__ + '.ran', 'w').close()\n")
    return f"{file}:BoxHead"


@pytest.fixture(scope="module")
def run(colours, head, tmp_path_factory):
    regionfeat.train_head(
        colours / "train", head, out := tmp_path_factory.mktemp("own") / "run", settings={"epochs": 2}
    )
    return out


def test_it_resumes_and_is_scored_by_its_file_or_its_class(cli, colours, head, run, tmp_path):
    with stopped_at(40):
        regionfeat.train_head(colours / "train", head, tmp_path / "run", settings={"epochs": 2})
    itself = models.model_class(head).build
    regionfeat.train_head(colours / "train", itself, tmp_path / "run", settings={"epochs": 2})
    assert same_weights(run, tmp_path / "run")
    scores = json.loads(cli("evaluate", run, colours / "test", "--head", head, "--json").stdout)
    assert (scores["head"], scores) == ("BoxHead", regionfeat.evaluate_run(run, colours / "test", head=itself))


def test_opening_its_run_imports_nothing(colours, head, run):
    (ran := Path(head.rpartition(":")[0] + ".ran")).unlink(missing_ok=True)
    command = [sys.executable, "-m", "regionfeat", "evaluate", run, colours / "test"]
    refused = subprocess.run(command, cwd=ran.parent, capture_output=True, text=True, check=False)
    assert (refused.returncode, "--head mine.py:BoxHead" in refused.stderr, ran.exists()) == (1, True, False)
    assert str(ran.parent) not in (run / "manifest.json").read_text()


def test_an_installed_head_need_not_be_named(colours, head, run, monkeypatch):
    point = EntryPoint("boxy", f"{models.model_class(head).build.__module__}:BoxHead", models.ENTRY_POINTS)
    monkeypatch.setattr(models, "entry_points", lambda group: EntryPoints([point]).select(group=group))
    assert regionfeat.evaluate_run(run, colours / "test")["head"] == models.model_class("boxy").name == "BoxHead"


@pytest.mark.parametrize(
    ("choice", "message"),
    [("absent.py:BoxHead", "not a Python file"), ("{}:Absent", "has no class Absent"), ("{}:nn", "no subclass")],
)
def test_a_mistaken_head_is_refused(colours, head, tmp_path, choice, message):
    with pytest.raises(RegionfeatError, match=message):
        regionfeat.train_head(colours / "train", choice.format(head.rpartition(":")[0]), tmp_path / "run")


def test_a_batch_has_each_images_boxes_and_size(colours, head, run):
    dataset, opened = regionfeat.open_dataset(colours / "test"), Run(run, torch.device("cpu"), head)
    examples, images = opened.examples(dataset), dataset.examples(["image"])["image"].to_pylist()
    [(rows, batch)] = examples.load(examples.in_order(9)[1:2], opened.device)
    for row, image in zip(rows, batch.image_of, strict=True):
        record = dataset.store[images[row]]
        assert batch.boxes[image, batch.region_mask[image]].tolist() == record.boxes.tolist()
        assert batch.sizes[image].tolist() == [record.width, record.height]


def test_it_trains_on_two_workers(colours, head, tmp_path):
    report = regionfeat.train_head(colours / "test", head, tmp_path / "run", settings={"epochs": 1}, workers=2)
    assert (report.epochs, regionfeat.describe(tmp_path / "run")["finished"]) == (1, True)


TIED = """
from dataclasses import dataclass
from torch import nn
from regionfeat.train.heads.base import Head, Output
from regionfeat.train.settings import Settings

@dataclass(frozen=True)
class Widths(Settings):
    widths: tuple[int, ...] = (2,)

class Net(Head):
    defaults = Widths()

    def __init__(self, settings, sizes):
        super().__init__(settings, sizes)
        assert settings.widths == (3, 4)
        self.first = self.second = nn.Linear(sizes.features, sizes.answers)

    def forward(self, batch):
        return Output(SIGN * self.second(batch.regions.mean(1))[batch.image_of])
"""


def test_namesakes_in_two_files_with_tuples_and_tied_layers(colours, tmp_path):
    heads, runs, data = [], [tmp_path / "a", tmp_path / "b"], colours / "test"
    for run, sign in zip(runs, (1, -1), strict=True):
        run.with_suffix(".py").write_text(f"SIGN = {sign}{TIED}")
        heads.append(f"{run}.py:Net")
        regionfeat.train_head(data, heads[-1], run, settings={"widths": "3,4", "epochs": 1})
    assert [Run(run, torch.device("cpu"), heads).head.file for run in runs] == ["a.py", "b.py"]
    assert [row["runs"] for row in regionfeat.report_runs(runs, data, head=heads)["rows"]] == [1, 1]
    (tmp_path / "b.py").write_text("")
    with pytest.raises(RegionfeatError, match="has no class Net"):
        models.model_class(heads[1])
