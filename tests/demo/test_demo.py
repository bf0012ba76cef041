import re

from regionfeat.demo import inputs
from regionfeat.extract.weights import transfer
from regionfeat.train.heads import HEADS


def test_the_demo_finds_objects_and_beats_the_blind_floor(cli, tmp_path, detr_weights, monkeypatch):
    monkeypatch.setattr(inputs, "COLLAGES", {"train": 80, "test": 20})
    monkeypatch.setattr(HEADS["topdown"], "defaults", HEADS["topdown"].defaults.overridden({"width": 128}))
    monkeypatch.setattr(transfer, "_RETRIES", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))  # The user's may hold the published weights.
    result = cli("demo", "--out", tmp_path / "demo")
    assert result.exit_code == 0
    assert "so the demo uses DETR" in result.stdout
    assert f"put it in {tmp_path / 'cache/regionfeat'}" in result.stderr
    assert re.search(r"photos/cat\.jpg.*\n  objects: +cat", result.stdout)
    assert result.stderr.count("Extracting 5 images") == 1
    commands = re.findall(r"^\$ regionfeat (\w+)", result.stdout, re.MULTILINE)
    assert commands == ["extract", "view", "extract", *["prepare"] * 2, *["train", "evaluate"] * 2, "ask", "view"]
    seeing, blind = map(float, re.search(r"scores ([\d.]+)% and the blind floor ([\d.]+)%", result.stdout).groups())
    assert seeing > blind + 20
    page = tmp_path / "demo" / "topdown.html"
    assert result.stdout.endswith(f"{page.as_uri()}\n")
    assert f"{seeing:.1f}%" in page.read_text()
