"""The relation head that comes with the package."""

import dataclasses
import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

import regionfeat
from regionfeat.data.regions import Labels, Regions
from regionfeat.graphs.relations import source
from regionfeat.graphs.relations.prediction import RelationPredictor
from regionfeat.graphs.relations.run import RelationRun
from regionfeat.graphs.relations.source import RelationSource
from regionfeat.train.relations.corpus import read_related_images

FOLDER = Path(source.__file__).with_name("builtin")
LABELS = Labels(("man", "helmet", "horse", "sky", "tree", "trees", "pillow", "bed"), ("red", "tall"))


@pytest.fixture(scope="module")
def graph_of():
    return RelationSource("builtin").graph_maker(LABELS, 0.2)


def regions_of(ids, boxes, scores):
    ids, scores = np.array(ids, np.int32), np.array(scores, np.float32)
    features, boxes = np.zeros((len(ids), 2), np.float32), np.array(boxes, np.float32)
    return Regions("a", 640, 480, features, boxes, scores, ids, scores, ids % 2, scores, LABELS)


def assert_each_thing_is_there_once(regions):
    graph = regions.scene_graph
    overlaps = box_iou(*[torch.from_numpy(regions.boxes.copy())] * 2)
    for one, other in itertools.combinations(graph.objects, 2):
        assert one.name != other.name or overlaps[one.row, other.row] <= 0.5
    rows = {thing.row for thing in graph.objects}
    assert all(edge.subject != edge.object and {edge.subject, edge.object} <= rows for edge in graph.relations)


def test_it_is_small_and_reads_as_english(graph_of):
    assert sum(path.stat().st_size for path in FOLDER.iterdir()) <= 2_000_000
    boxes = [[200, 100, 300, 330], [225, 95, 270, 135], [120, 220, 420, 460], [203, 102, 298, 320]]
    regions = regions_of([0, 1, 2, 0], boxes, [0.9, 0.8, 0.8, 0.6])
    said = {(edge.subject, edge.predicate, edge.object) for edge in graph_of(regions).relations}
    assert (0, "wearing", 1) in said
    assert said & {(0, "riding", 2), (0, "on", 2)}


@pytest.mark.parametrize("seed", range(20))
def test_each_thing_is_there_once(graph_of, seed):
    random = np.random.default_rng(seed)
    count = random.integers(1, 60)
    things = np.sort(random.random((8, 2, 2)) * 400, axis=1).reshape(8, 4)
    chosen = random.integers(8, size=count)
    boxes = np.sort((things[chosen] + random.normal(0, 15, (count, 4))).reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    regions = regions_of(chosen, boxes, random.random(count))
    assert_each_thing_is_there_once(dataclasses.replace(regions, scene_graph=graph_of(regions)))


def test_published_regions_get_it_by_default(real_data, tmp_path):
    published = real_data / "real-features/lxmert-obj36/train2014_obj36.tsv"
    regionfeat.import_features(published, tmp_path / "store", labels=real_data / "vg-vocab")
    for regions in regionfeat.open_store(tmp_path / "store").values():
        assert (regions.scene_graph.source, len(regions.relations) > 5) == ("learned", True)
        assert_each_thing_is_there_once(regions)


def test_it_names_the_predicates_of_vrds_test_split(real_data):
    predictor, verdicts = RelationPredictor(RelationRun(FOLDER)), []
    for image in read_related_images(real_data / "vrd/annotations_test.json"):
        best = predictor.scores(image.names, image.boxes, torch.zeros(len(image.names), 0)).predicates
        verdicts += [predictor.predicates[best[s, o]] == predicate for s, predicate, o, _ in image.relations]
    assert np.mean(verdicts) >= 0.57


@pytest.mark.parametrize("relations", [None, "geometric"])
def test_a_store_is_added_to_as_it_was_made(cli, seeded_weights, pictures, tmp_path, relations):
    out, weights = tmp_path / "store", shutil.copytree(seeded_weights, tmp_path / "weights")
    made = {"weights": weights, "grid": 2, "size": 64, "dtype": "float32", "relations": relations}
    regionfeat.extract_images(pictures[0], out, workers=0, **made)
    assert "1 extracted" in cli("extract", pictures[1], "--out", out, "--workers", 0).stdout
    store, alone = regionfeat.open_store(out), regionfeat.Extractor(**made)(pictures[1])
    assert (store[pictures[1].name].features.dtype, store[pictures[1].name].scene_graph) == (
        np.float32,
        alone.scene_graph,
    )
    assert regionfeat.describe(out)["scene_graphs"] == [relations or "learned"]
    assert len(set(store.index["graph_run"].to_pylist())) == 1
    shutil.rmtree(weights)
    assert "If they have moved, pass --weights" in cli("extract", pictures[2], "--out", out).stderr


@pytest.mark.parametrize("format", ["parquet", "lxmert-tsv"])
@pytest.mark.parametrize("relations", ["builtin", "geometric"])
def test_an_export_comes_back_with_its_kind_of_graph(seeded_weights, pictures, tmp_path, format, relations):
    out = tmp_path / "store"
    regionfeat.extract_images(pictures[0], out, weights=seeded_weights, grid=2, size=64, relations=relations, workers=0)
    regionfeat.export(out, format, tmp_path / "export")
    regionfeat.import_features(tmp_path / "export", tmp_path / "back")
    before, after = (regionfeat.open_store(path).index for path in (out, tmp_path / "back"))
    assert after.select(["graph_source", "graph_run"]) == before.select(["graph_source", "graph_run"])


def test_people_in_the_background_are_not_the_one_in_front(graph_of):
    boxes = [[0, 0, 400, 480], [20, 20, 60, 120], [300, 20, 340, 120], [10, 200, 390, 470]]
    assert [thing.row for thing in graph_of(regions_of([0] * 4, boxes, [0.9, 0.8, 0.7, 0.6])).objects] == [0, 1, 2]
