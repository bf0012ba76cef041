"""Learned relations: a head must find planted rules, and a store must take its edges and nothing else."""

import dataclasses
import json
import shutil
from collections import Counter

import numpy as np
import pytest
import torch

import regionfeat
from benchmarks import trivial
from regionfeat.data.annotations.boxes import AnnotatedImage
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.manifests.folders import RELATION_RUN, STORE
from regionfeat.data.regions import Labels, Regions, Relation
from regionfeat.data.store.writer import StoreWriter
from regionfeat.graphs.relations.head import PairScores
from regionfeat.graphs.relations.prediction import RelationPredictor
from regionfeat.graphs.relations.run import RelationRun
from regionfeat.graphs.relations.words import label_words
from regionfeat.graphs.scene import geometric_scene_graph
from regionfeat.pipelines.extract import plan as extraction
from regionfeat.train.relations.corpus import Corpus, UnrelatedPairs, read_related_images
from regionfeat.train.relations.prior import FrequencyPrior
from regionfeat.train.relations.scores import Scorer
from tests import builders
from tests.pipelines import jobs

NAMES = ("cat", "dog", "cup", "lamp")
PREDICATES = ("left of", "right of", "sniffs", "licks")
# Two words that no annotation has: one close to the dog, and one to the lamp.
VECTORS = "cat 1 0 0 .1\ndog 0 1 0 .1\ncup 0 0 1 0\nlamp 0 0 0 1\npuppy .1 .9 0 .1\nlantern 0 0 .1 .9\n"


def write_vrd(folder, name, images, seed, rule=None):
    """A dog sniffs the cup, and a cat is left or right of it. The lamp is related to nothing but itself."""
    random, annotations = np.random.default_rng(seed), {}
    for number in range(images):
        lefts, tops = random.permutation(4) * 100, random.integers(200, size=4)
        things = [
            {"category": category, "bbox": [top, top + 60, left, left + 60]}
            for category, (left, top) in enumerate(zip(lefts.tolist(), tops.tolist(), strict=True))
        ]
        said = rule(f"{name}{number}.jpg") if rule else int(lefts[0] > lefts[2])
        triples = [(0, said, 2), (1, 2, 2), *([(3, 2, 3)] if name == "train" else [])]
        annotations[f"{name}{number}.jpg"] = [
            {"subject": things[subject], "predicate": predicate, "object": things[target]}
            for subject, predicate, target in triples
        ]
    for file, content in (("objects", NAMES), ("predicates", PREDICATES), (f"annotations_{name}", annotations)):
        (folder / f"{file}.json").write_text(json.dumps(content))
    return folder / f"annotations_{name}.json"


def scene(image_id, names, lefts):
    boxes = np.array([[left, 50, left + 60, 110] for left in lefts], np.float32)
    features, ids = np.zeros((len(names), 16), np.float16), np.arange(len(names), dtype=np.int32)
    regions = Regions(image_id, 400, 300, features, boxes, object_ids=ids, labels=Labels(names))
    return dataclasses.replace(regions, scene_graph=geometric_scene_graph(regions, 0.2))


def relabel(store, **fields):
    STORE.write_manifest(store, STORE.read_manifest(store) | fields)
    return store


def sources(store):
    return Counter(regions.scene_graph.source for regions in regionfeat.open_store(store).values())


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """On batches this small, more threads only wait for one another."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("relations")
    write_vrd(folder, "train", 100, 0)
    write_vrd(folder, "test", 40, 1)
    (folder / "vectors.txt").write_text(VECTORS)
    return folder


@pytest.fixture(scope="module")
def run(folder):
    options = {"val": folder / "annotations_test.json", "vectors": folder / "vectors.txt", "epochs": 25}
    regionfeat.train_relations(folder / "annotations_train.json", folder / "run", **options)
    return folder / "run"


@pytest.fixture(scope="module")
def other_run(folder):
    regionfeat.train_relations(folder / "annotations_train.json", folder / "other", vectors="none", epochs=2)
    return folder / "other"


@pytest.fixture
def store(tmp_path):
    records = [builders.make_regions(builders.coco_name(number), number) for number in range(12)]
    return builders.make_store(tmp_path / "store", records)


def test_the_head_finds_the_planted_rule_and_the_prior_cannot(run):
    scores = regionfeat.describe(run)["scores"]
    assert min(scores["predicate_accuracy"], scores["mean_recall_at_20"], scores["pair_average_precision"]) > 95
    assert 65 < scores["frequency_prior"]["predicate_accuracy"] < 85  # every sniff, and half of the sides


@pytest.mark.parametrize("names", [NAMES, ("cat", "puppy", "cup", "lantern")])
def test_only_related_pairs_get_edges_and_new_labels_go_by_their_vectors(run, tmp_path, names):
    records = [scene("a.jpg", names, (0, 100, 200, 300)), scene("b.jpg", names, (300, 0, 200, 100))]
    store = relabel(builders.make_store(tmp_path / "store", records), labels=Labels(names)._asdict())
    regionfeat.relate_store(store, run)
    found = [{relation[:3] for relation in regions.relations} for regions in regionfeat.open_store(store).values()]
    assert found == [{(0, side, 2), (1, "sniffs", 2)} for side in ("left of", "right of")]


def test_a_thing_detected_twice_is_not_related_to_itself(run):
    predictor = RelationPredictor(RelationRun(run))
    predictor.head.classifier[-1].bias.data[0] = 100  # so that every pair is taken as related
    regions = scene("a.jpg", ("cat", "cat", "cat", "dog"), (0, 5, 40, 0))
    graph = predictor.with_learned_edges(regions, regions.scene_graph.objects)
    pairs = sorted(tuple(sorted((edge.subject, edge.object))) for edge in graph.relations)
    assert pairs == [(0, 2), (0, 3), (1, 2), (1, 3), (2, 3)]


def test_features_are_used_and_tie_the_head_to_their_detector(cli, tmp_path, store):
    def hidden(image_id):
        """Whether the cat sniffs or licks shows only in its features."""
        return 2 + sum(image_id.encode()) % 2

    files = [write_vrd(tmp_path, name, 80, seed, hidden) for seed, name in enumerate(("train", "test"))]
    records, random = [], np.random.default_rng(0)
    for image in read_related_images(files):  # The store has them in another order, and a little displaced.
        features = random.normal(0, 0.1, (len(image.names), 16)).astype(np.float16)
        features[image.names.index("cat"), 0] += 2 * hidden(image.reference) - 5
        records.append(Regions(image.reference, 640, 480, features[::-1], image.boxes[::-1] + 2))
    given = builders.make_store(tmp_path / "given", records)
    relabel(given, fingerprint={"detector": "test", "regions": "given boxes"})
    command = "train-relations", files[0], "--val", files[1], "--vectors", "none", "--epochs", 15, "--json"
    with_them = json.loads(cli(*command, "--out", tmp_path / "run", "--store", given).stdout)
    without = json.loads(cli(*command, "--out", tmp_path / "blind").stdout)
    assert with_them["predicate_accuracy"] > 95 > 85 > without["predicate_accuracy"]

    assert regionfeat.relate_store(store, tmp_path / "run") == 12
    with pytest.raises(RegionfeatError, match="another detector's features: detector is other, not test"):
        regionfeat.relate_store(relabel(store, fingerprint={"detector": "other"}), tmp_path / "run")


def test_scores_are_as_written_plainly():
    random, scorer, images = np.random.default_rng(0), Scorer(["a", "b"]), []
    for count in (3, 9, 14, 14):
        best, strengths = random.integers(2, size=(count, count)), random.random((count, count))
        drawn = random.integers((count, 3, count), size=(3 * count, 3)).tolist()  # with repeats, loops and a stranger
        truth = [Relation(subject, "abc"[said], target, 1.0) for subject, said, target in drawn]
        scorer.add(PairScores(*map(torch.from_numpy, (best, strengths, strengths))), truth)
        pairs = sorted(((s, o) for s in range(count) for o in range(count) if s != o), key=lambda p: -strengths[p])
        right = ["ab"[best[s, o]] == said for s, said, o, _ in truth]
        images.append(([(s, "ab"[best[s, o]], o) for s, o in pairs], {relation[:3] for relation in truth}, right))

    def recall(k, predicates):
        wanted = [(ranked, {triple for triple in truth if triple[1] in predicates}) for ranked, truth, _ in images]
        return np.mean([len(truth & set(ranked[:k])) / len(truth) for ranked, truth in wanted if truth])

    def average_precision(ranked, truth):
        hits = np.array([any((s, o) == (a, b) for a, _, b in truth) for s, _, o in ranked])
        return (hits.cumsum() / np.arange(1, len(hits) + 1))[hits].mean()

    expected = {
        "predicate_accuracy": np.mean([one for _, _, right in images for one in right]),
        "pair_average_precision": np.mean([average_precision(ranked, truth) for ranked, truth, _ in images]),
        **{f"recall_at_{k}": recall(k, "abc") for k in (20, 50, 100)},
        **{f"mean_recall_at_{k}": np.mean([recall(k, said) for said in "abc"]) for k in (20, 50, 100)},
    }
    assert scorer.result() == pytest.approx({name: 100 * share for name, share in expected.items()}, abs=0.006)


def test_unrelated_pairs_are_drawn_evenly_from_within_images():
    def image(count, *pairs):
        relations = tuple(Relation(subject, "on", target, 1.0) for subject, target in pairs)
        return AnnotatedImage("", "any", None, np.ones((count, 4), np.float32), ("a",) * count, (), relations)

    torch.manual_seed(0)
    pairs = UnrelatedPairs(Corpus.of([image(2, (0, 1)), image(1, (0, 0)), image(3, (0, 1), (0, 1), (2, 0))]))
    drawn = Counter(map(tuple, pairs.draw(5000).tolist()))
    assert set(drawn) == {(1, 0), (3, 5), (4, 3), (4, 5), (5, 4)}
    assert min(drawn.values()) > 900
    assert len(UnrelatedPairs(Corpus.of([image(2, (0, 1), (1, 0))])).draw(5)) == 0


def test_the_prior_on_vrd_is_the_commonest_predicate_of_two_labels(real_data):
    train, test = (read_related_images(real_data / "vrd" / f"annotations_{name}.json") for name in ("train", "test"))
    corpus = Corpus.of(train)
    prior, scorer = FrequencyPrior(corpus, len(corpus.predicates)), Scorer(corpus.predicates)
    for image in test:
        scorer.add(prior.scores(image.names), image.relations)
    seen, asked = ([(i.names[s], i.names[o], p) for i in part for s, p, o, _ in i.relations] for part in (train, test))
    counts = Counter(seen)
    right = [max(corpus.predicates, key=lambda said: counts[s, o, said]) == p for s, o, p in asked]
    assert len(right) == 6432
    assert scorer.result()["predicate_accuracy"] == round(100 * np.mean(right), 2)


def test_the_default_vectors_cover_common_things(spacy_model):
    assert {"zebra", "bicycle", "frisbee", "toothbrush"} <= set(label_words(None, ["cat", "dog"])[0].words)


def test_a_run_is_repeatable_and_never_replaced_unasked(cli, folder, other_run, tmp_path):
    out = tmp_path / "run"
    command = "train-relations", folder / "annotations_train.json", "--vectors", "none", "--epochs", 2, "--out", out
    first = json.loads(cli(*command, "--json").stdout)
    assert (first["id"], first["images"]) == (regionfeat.describe(other_run)["id"], 10)
    assert "already trained" in cli(*command).stderr
    assert "seed is 1, not 0" in cli(*command, "--seed", 1).stderr
    assert "is not a store" in cli(*command, "--overwrite", "--store", tmp_path).stderr
    assert regionfeat.describe(out)["id"] == first["id"]
    assert json.loads(cli(*command, "--seed", 1, "--overwrite", "--json").stdout)["id"] != first["id"]

    RELATION_RUN.write_manifest(out, RELATION_RUN.read_manifest(out) | {"id": None})  # as a kill leaves it
    assert "is not finished" in cli("extract", "--out", tmp_path, "--relations", out).stderr
    assert json.loads(cli(*command, "--json").stdout) == first


def test_mistakes_get_one_line(cli, folder, run, store, tmp_path):
    (tmp_path / "boxes.csv").write_text("image,x1,y1,x2,y2\na.jpg,0,0,9,9\n")
    damaged = shutil.copytree(run, tmp_path / "damaged")
    (damaged / "best.safetensors").write_bytes((run / "best.safetensors").read_bytes()[:-4] + b"oops")
    unnamed = relabel(shutil.copytree(store, tmp_path / "unnamed"), labels=Labels(())._asdict())
    train = "train-relations", folder / "annotations_train.json", "--out", tmp_path / "new"
    for message, command in {
        "there are no relations": ("train-relations", tmp_path / "boxes.csv", "--out", tmp_path / "new"),
        "epochs must be 1 or more": (*train, "--epochs", 0),
        "none of the annotated images": (*train, "--store", store),
        "is a store, not a relation run": ("extract", "--out", store, "--relations", store),
        "is damaged": ("extract", "--out", store, "--relations", damaged),
        "does not exist": ("extract", "--out", tmp_path / "new", "--relations", run),
        "import them with --labels": ("extract", "--out", unnamed, "--relations", run),
        "is for `extract --relations`": ("train", store, "--init", run, "--out", tmp_path / "new"),
    }.items():
        result = cli(*command)
        assert (bool(result.exit_code), message in result.stderr, result.stderr.count("\n")) == (True, True, 1), message
    assert not (tmp_path / "new").exists()


def test_edges_are_replaced_and_nothing_else(cli, run, other_run, store):
    before, old = jobs.contents(store), regionfeat.open_store(store)
    assert "12 given new edges" in cli("extract", "--out", store, "--relations", run).stdout
    new = regionfeat.open_store(store)
    assert new.index.select(["shard", "offset", "checksum"]) == old.index.select(["shard", "offset", "checksum"])
    assert any(regions.relations for regions in new.values())
    for image_id, regions in new.items():
        assert regions.scene_graph[:2] == ("learned", old[image_id].scene_graph.objects)
        assert sorted(regions.relations, key=lambda relation: -relation.score) == list(regions.relations)
    assert [regionfeat.relate_store(store, one) for one in (run, other_run)] == [0, 12]
    assert regionfeat.describe(store)["relation_runs"] == [regionfeat.describe(other_run)["id"]]
    assert not regionfeat.verify(store).damage
    regionfeat.relate_store(store, "geometric")
    assert jobs.contents(store) == before


def test_a_pass_that_dies_before_sealing_resumes_and_is_not_used_meanwhile(run, store, tmp_path, monkeypatch):
    whole = shutil.copytree(store, tmp_path / "whole")
    regionfeat.relate_store(whole, run)
    seal, copies = StoreWriter.seal, []

    def seal_and_copy(writer):
        known = set((store / "shards").iterdir())
        seal(writer)
        copies.append(shutil.copytree(store, tmp_path / f"copy{len(copies)}"))
        for shard in set((store / "shards").glob("*.lmdb")) - known:  # as if killed just after writing the journal
            (copies[-1] / "shards" / shard.name).unlink()

    with monkeypatch.context() as patch:
        patch.setattr(StoreWriter, "seal", seal_and_copy)
        regionfeat.relate_store(store, run, shard_size=5)
    assert sources(copies[1]) == {"learned": 5, "geometric": 7}
    questions = builders.write_cocoqa(tmp_path / "train", [(number, "what is it", "cat", 0) for number in range(12)])
    with pytest.raises(RegionfeatError, match="mixed: geometric, learned by"):
        regionfeat.prepare_dataset(copies[1], questions, tmp_path / "dataset", parser="none")
    assert regionfeat.relate_store(copies[1], run) == 7
    assert jobs.contents(copies[1]) == jobs.contents(whole)


def test_merge_keeps_the_run_and_refuses_a_mixture(run, other_run, store, tmp_path):
    second = builders.make_store(tmp_path / "second", [builders.make_regions("more.jpg")])
    regionfeat.relate_store(store, run)
    regionfeat.relate_store(second, other_run)
    with pytest.raises(RegionfeatError, match="mixed"):
        regionfeat.merge_stores([store, second], tmp_path / "out")
    regionfeat.merge_stores(store, tmp_path / "out")
    with pytest.raises(RegionfeatError, match="mixed"):
        regionfeat.merge_stores(second, tmp_path / "out")
    assert jobs.contents(tmp_path / "out") == jobs.contents(store)
    assert regionfeat.relate_store(tmp_path / "out", run) == 0


def test_images_added_later_need_the_run_too(cli, run, tmp_path, monkeypatch):
    monkeypatch.setattr(extraction, "ExtractJob", jobs.ScriptedJob)
    images, out = jobs.write_images(tmp_path / "images", 2), tmp_path / "out"
    command = "extract", images, "--weights", trivial.write_weights(tmp_path / "weights"), "--workers", 0, "--out", out
    cli(*command)
    assert "0 extracted, 2 already stored, 2 given new edges" in cli(*command, "--relations", run).stdout
    assert cli(*command).exit_code == 0
    assert len((tmp_path / "loads").read_text().splitlines()) == 1  # The detector was loaded only the first time.
    (images / "new.jpg").touch()
    assert "Pass that run as --relations" in cli(*command).stderr
    assert "1 extracted, 2 already stored, 1 given new edges" in cli(*command, "--relations", run).stdout
    assert sources(out) == {"learned": 3}
    assert max(len(regions.relations) for regions in regionfeat.open_store(out).values()) <= 20


def test_han_learns_from_learned_graphs_and_asks_with_them(folder, other_run, tmp_path, detr_weights, spacy_model):
    import skimage.data
    from PIL import Image

    Image.fromarray(skimage.data.coffee()).save(photo := tmp_path / "coffee.jpg")
    (tmp_path / "q.jsonl").write_text(json.dumps({"image": "coffee.jpg", "question": "What is it?", "answer": "cup"}))
    store, dataset, han, run = tmp_path / "store", tmp_path / "dataset", tmp_path / "han", tmp_path / "run"
    regionfeat.train_relations(folder / "annotations_train.json", run, vectors="none", epochs=1, seed=1)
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
    for wrong in (None, other_run):
        with pytest.raises(RegionfeatError, match=f"Pass --relations .* is {regionfeat.describe(run)['id']}"):
            regionfeat.ask_question(han, photo, "What is it?", relations=wrong)
    assert regionfeat.ask_question(han, photo, "Is it?", relations=run).regions.scene_graph == stored.scene_graph

    regionfeat.relate_store(store, other_run)
    with pytest.raises(RegionfeatError, match="is stale"):
        regionfeat.evaluate_run(han, dataset)
    regionfeat.prepare_dataset(store, tmp_path / "q.jsonl", dataset, overwrite=True)
    with pytest.raises(RegionfeatError, match="relation_run is"):
        regionfeat.evaluate_run(han, dataset)
