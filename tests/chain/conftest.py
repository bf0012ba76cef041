"""These tests run several commands in turn, in a working directory of their own."""

import json
from pathlib import Path

import pytest

from tests.builders import write_table, write_tsv


class Chain:
    """Each step must end with the given `status`, and returns all that it printed."""

    def __init__(self, cli):
        self._cli = cli

    def __call__(self, *arguments, status=0):
        result = self._cli(*arguments)
        assert result.exit_code == status, result.output
        return result.output

    def facts(self, *arguments):
        return json.loads(self._cli(*arguments, "--json").stdout)

    def store(self, name="store", numbers=range(20), seed=0):
        return self("import", write_tsv(Path(f"{name}.tsv"), [f"img{n}" for n in numbers], seed), "--out", name)

    def table(self, name="q.csv", numbers=range(20)):
        return write_table(Path(name), [(f"img{n}", f"What is number {n}?", f"a{n % 4}") for n in numbers])

    def prepare(self, store, annotations, out, *options, status=0):
        return self("prepare", store, annotations, "--parser", "none", "--out", out, *options, status=status)

    def train(self, dataset, out, *options, status=0, head="topdown"):
        return self(
            "train", dataset, "--head", head, "--set", "width=8", "--epochs", 1, "--out", out, *options, status=status
        )

    def whole(self):
        """Makes `store`, `dataset` and `run`."""
        self.store()
        self.prepare("store", self.table(), "dataset")
        self.train("dataset", "run")


@pytest.fixture
def chain(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Chain(cli)
