"""Learned relations: a store must take a head's edges and nothing else."""

import dataclasses
import json
import shutil
from collections import Counter

import numpy as np
import pytest

import regionfeat
from benchmarks import trivial
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.regions import Labels, Regions
from regionfeat.data.store.writer import StoreWriter
from regionfeat.graphs.relations.prediction import RelationPredictor
from regionfeat.graphs.relations.run import RelationRun
from regionfeat.graphs.relations.words import label_words
from regionfeat.graphs.scene import geometric_scene_graph
from regionfeat.pipelines.extract import plan
from tests import builders
from tests.pipelines import jobs
from tests.relation_builders import NAMES, relabel


def scene(image_id, names, lefts):
    boxes = np.array([[left, 50, left + 60, 110] for left in lefts], np.float32)
    features, ids = np.zeros((len(names), 16), np.float16), np.arange(len(names), dtype=np.int32)
    regions = Regions(image_id, 400, 300, features, boxes, object_ids=ids, labels=Labels(names))
    return dataclasses.replace(regions, scene_graph=geometric_scene_graph(regions, 0.2))


@pytest.fixture
def store(tmp_path):
    records = [builders.make_regions(builders.coco_name(number), number) for number in range(12)]
    return builders.make_store(tmp_path / "store", records)


def sources(store):
    return Counter(regions.scene_graph.source for regions in regionfeat.open_store(store).values())


@pytest.mark.parametrize("names", [NAMES, ("cat", "puppy", "cup", "lantern")])
def test_only_related_pairs_get_edges_and_new_labels_go_by_their_vectors(relation_run, tmp_path, names):
    records = [scene("a.jpg", names, (0, 100, 200, 300)), scene("b.jpg", names, (300, 0, 200, 100))]
    store = relabel(builders.make_store(tmp_path / "store", records), labels=Labels(names)._asdict())
    regionfeat.relate_store(store, relation_run)
    found = [{relation[:3] for relation in regions.relations} for regions in regionfeat.open_store(store).values()]
    assert found == [{(0, side, 2), (1, "sniffs", 2)} for side in ("left of", "right of")]


def test_a_thing_detected_twice_is_not_related_to_itself(relation_run):
    predictor = RelationPredictor(RelationRun(relation_run))
    predictor.head.classifier[-1].bias.data[:2] = 100  # so that every pair is taken as related, and surely so
    regions = scene("a.jpg", ("cat", "cat", "cat", "dog"), (0, 5, 400, 200))
    graph = predictor.with_learned_edges(regions, regions.scene_graph.objects)
    assert [thing.row for thing in graph.objects] == [0, 2, 3]
    assert sorted(sorted((edge.subject, edge.object)) for edge in graph.relations) in (
        [[0, 2], [0, 3]],
        [[0, 2], [2, 3]],
    )


def test_the_default_vectors_cover_common_things(spacy_model):
    assert {"zebra", "bicycle", "frisbee", "toothbrush"} <= set(label_words(None, ["cat", "dog"])[0].words)


def test_edges_are_replaced_and_nothing_else(cli, relation_run, other_relation_run, store):
    before, old = jobs.contents(store), regionfeat.open_store(store)
    assert "12 given new edges" in cli("extract", "--out", store, "--relations", relation_run).stdout
    new = regionfeat.open_store(store)
    assert new.index.select(["shard", "offset", "checksum"]) == old.index.select(["shard", "offset", "checksum"])
    assert any(regions.relations for regions in new.values())
    for image_id, regions in new.items():
        assert regions.scene_graph[:2] == ("learned", old[image_id].scene_graph.objects)
        assert sorted(regions.relations, key=lambda relation: -relation.score) == list(regions.relations)
    assert [regionfeat.relate_store(store, one) for one in (relation_run, other_relation_run)] == [0, 12]
    assert regionfeat.describe(store)["relation_runs"] == [regionfeat.describe(other_relation_run)["id"]]
    assert not regionfeat.verify(store).damage
    regionfeat.relate_store(store, "geometric")
    assert jobs.contents(store) == before


def test_a_pass_that_dies_before_sealing_resumes_and_is_not_used_meanwhile(relation_run, store, tmp_path, monkeypatch):
    whole = shutil.copytree(store, tmp_path / "whole")
    regionfeat.relate_store(whole, relation_run)
    seal, copies = StoreWriter.seal, []

    def seal_and_copy(writer):
        known = set((store / "shards").iterdir())
        seal(writer)
        copies.append(shutil.copytree(store, tmp_path / f"copy{len(copies)}"))
        for shard in set((store / "shards").glob("*.lmdb")) - known:  # as if killed just after writing the journal
            (copies[-1] / "shards" / shard.name).unlink()

    with monkeypatch.context() as patch:
        patch.setattr(StoreWriter, "seal", seal_and_copy)
        regionfeat.relate_store(store, relation_run, shard_size=5)
    assert sources(copies[1]) == {"learned": 5, "geometric": 7}
    questions = builders.write_cocoqa(tmp_path / "train", [(number, "what is it", "cat", 0) for number in range(12)])
    with pytest.raises(RegionfeatError, match="mixed: geometric, learned by"):
        regionfeat.prepare_dataset(copies[1], questions, tmp_path / "dataset", parser="none")
    assert regionfeat.relate_store(copies[1], relation_run) == 7
    assert jobs.contents(copies[1]) == jobs.contents(whole)


def test_merge_keeps_the_run_and_refuses_a_mixture(relation_run, other_relation_run, store, tmp_path):
    second = builders.make_store(tmp_path / "second", [builders.make_regions("more.jpg")])
    regionfeat.relate_store(store, relation_run)
    regionfeat.relate_store(second, other_relation_run)
    with pytest.raises(RegionfeatError, match="mixed"):
        regionfeat.merge_stores([store, second], tmp_path / "out")
    regionfeat.merge_stores(store, tmp_path / "out")
    with pytest.raises(RegionfeatError, match="mixed"):
        regionfeat.merge_stores(second, tmp_path / "out")
    assert jobs.contents(tmp_path / "out") == jobs.contents(store)
    assert regionfeat.relate_store(tmp_path / "out", relation_run) == 0


def test_images_added_later_need_the_run_too(cli, relation_run, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "ExtractJob", jobs.ScriptedJob)
    images, out = jobs.write_images(tmp_path / "images", 2), tmp_path / "out"
    command = "extract", images, "--weights", trivial.write_weights(tmp_path / "weights"), "--workers", 0, "--out", out
    cli(*command)
    assert "0 extracted, 2 already stored, 2 given new edges" in cli(*command, "--relations", relation_run).stdout
    assert cli(*command).exit_code == 0
    assert len((tmp_path / "loads").read_text().splitlines()) == 1  # The detector was loaded only the first time.
    (images / "new.jpg").touch()
    assert "Pass that run as --relations" in cli(*command).stderr
    assert "1 extracted, 2 already stored, 1 given new edges" in cli(*command, "--relations", relation_run).stdout
    assert sources(out) == {"learned": 3}
    assert max(len(regions.relations) for regions in regionfeat.open_store(out).values()) <= 20


def test_han_learns_from_learned_graphs_and_asks_with_them(
    vrd, other_relation_run, tmp_path, detr_weights, spacy_model
):
    import skimage.data
    from PIL import Image

    Image.fromarray(skimage.data.coffee()).save(photo := tmp_path / "coffee.jpg")
    (tmp_path / "q.jsonl").write_text(json.dumps({"image": "coffee.jpg", "question": "What is it?", "answer": "cup"}))
    store, dataset, han, run = tmp_path / "store", tmp_path / "dataset", tmp_path / "han", tmp_path / "run"
    regionfeat.train_relations(vrd / "annotations_train.json", run, vectors="none", epochs=1, seed=1)
    settings = {"weights": detr_weights, "size": 160, "regions": 9, "device": "cpu", "relations": run}
    regionfeat.extract_images(photo, store, workers=0, **settings)
    stored = regionfeat.open_store(store)["coffee.jpg"]
    assert stored.relations
    builders.assert_same_regions(regionfeat.Extractor(**settings)(photo), stored)

    regionfeat.prepare_dataset(store, tmp_path / "q.jsonl", dataset)
    assert regionfeat.describe(dataset)["scene_graphs"] == "learned"
    words = {word for relation in stored.relations for word in relation.predicate.split()}
    assert words <= set(regionfeat.open_dataset(dataset).word_vectors().words)
    regionfeat.train_head(dataset, "han", han, settings={"epochs": 1, "width": 16, "holdout": 0})
    for wrong in (None, other_relation_run):
        with pytest.raises(RegionfeatError, match=f"Pass --relations .* is {regionfeat.describe(run)['id']}"):
            regionfeat.ask_question(han, photo, "What is it?", relations=wrong)
    assert regionfeat.ask_question(han, photo, "Is it?", relations=run).regions.scene_graph == stored.scene_graph

    regionfeat.relate_store(store, other_relation_run)
    with pytest.raises(RegionfeatError, match="is stale"):
        regionfeat.evaluate_run(han, dataset)
    regionfeat.prepare_dataset(store, tmp_path / "q.jsonl", dataset, overwrite=True)
    with pytest.raises(RegionfeatError, match="relation_run is"):
        regionfeat.evaluate_run(han, dataset)
