"""train-relations: a head must find planted rules, and its scores must be as defined."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from msgspec.structs import replace

import regionfeat
from regionfeat.data.annotations.boxes.annotated import AnnotatedImage
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.manifests.folders import RELATION_RUN
from regionfeat.data.manifests.run_files import read_metrics
from regionfeat.data.regions import Labels, Regions, Relation
from regionfeat.graphs.relations.head import PairScores
from regionfeat.graphs.relations.run import RelationRun
from regionfeat.train.relations.corpus import Corpus, UnrelatedPairs, read_related_images
from regionfeat.train.relations.prior import FrequencyPrior
from regionfeat.train.relations.scores import Scorer
from tests import builders
from tests.relation_builders import relabel, write_vrd
from tests.train.runs import stopped_at, watched_steps


@pytest.fixture
def store(tmp_path):
    records = [builders.make_regions(builders.coco_name(number), number) for number in range(12)]
    return builders.make_store(tmp_path / "store", records)


def test_the_head_finds_the_planted_rule_and_the_prior_cannot(relation_run):
    scores = regionfeat.describe(relation_run)["scores"]
    assert min(scores["predicate_accuracy"], scores["mean_recall_at_20"], scores["pair_average_precision"]) > 95
    assert 65 < scores["frequency_prior"]["predicate_accuracy"] < 85  # every sniff, and half of the sides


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


def test_a_run_is_repeatable_and_never_replaced_unasked(cli, vrd, other_relation_run, tmp_path):
    out = tmp_path / "run"
    command = "train-relations", vrd / "annotations_train.json", "--vectors", "none", "--epochs", 2, "--out", out
    first = json.loads(cli(*command, "--json").stdout)
    assert (first["id"], first["images"]) == (regionfeat.describe(other_relation_run)["id"], 10)
    assert "already trained" in cli(*command).stderr
    assert "seed is 1, not 0" in cli(*command, "--seed", 1).stderr
    assert "is not a store" in cli(*command, "--overwrite", "--store", tmp_path).stderr
    assert regionfeat.describe(out)["id"] == first["id"]
    assert json.loads(cli(*command, "--seed", 1, "--overwrite", "--json").stdout)["id"] != first["id"]

    RELATION_RUN.write_manifest(
        out, replace(RELATION_RUN.read_manifest(out), complete=False, id=None)
    )  # as a kill leaves it
    assert "is not finished" in cli("extract", "--out", tmp_path, "--relations", out).stderr
    assert json.loads(cli(*command, "--json").stdout) == first


def test_mistakes_get_one_line(cli, vrd, relation_run, store, tmp_path):
    (tmp_path / "boxes.csv").write_text("image,x1,y1,x2,y2\na.jpg,0,0,9,9\n")
    damaged = shutil.copytree(relation_run, tmp_path / "damaged")
    (damaged / "best.safetensors").write_bytes((relation_run / "best.safetensors").read_bytes()[:-4] + b"oops")
    unnamed = relabel(shutil.copytree(store, tmp_path / "unnamed"), labels=Labels(())._asdict())
    train = "train-relations", vrd / "annotations_train.json", "--out", tmp_path / "new"
    for message, command in {
        "there are no relations": ("train-relations", tmp_path / "boxes.csv", "--out", tmp_path / "new"),
        "epochs must be a whole number, at least 1": (*train, "--epochs", 0),
        "none of the annotated images": (*train, "--store", store),
        "is a store, not a relation run": ("extract", "--out", store, "--relations", store),
        "is damaged": ("extract", "--out", store, "--relations", damaged),
        "does not exist": ("extract", "--out", tmp_path / "new", "--relations", relation_run),
        "import them with --labels": ("extract", "--out", unnamed, "--relations", relation_run),
        "is for `extract --relations`": ("train", store, "--init", relation_run, "--out", tmp_path / "new"),
    }.items():
        result = cli(*command)
        assert (bool(result.exit_code), message in result.stderr, result.stderr.count("\n")) == (True, True, 1), message
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(("stop", "resumed"), [(3, 0), (11, 8)])
def test_a_stopped_run_resumes_at_its_epoch_and_ends_as_an_unbroken_one(
    vrd, other_relation_run, tmp_path, stop, resumed
):
    def train():
        return regionfeat.train_relations(vrd / "annotations_train.json", tmp_path / "run", vectors="none", epochs=2)

    with stopped_at(stop):
        train()
    with pytest.raises(RegionfeatError, match="is not finished"):
        RelationRun(tmp_path / "run")
    if resumed:
        with pytest.raises(RegionfeatError, match="started otherwise: epochs is 3, not 2"):
            regionfeat.train_relations(vrd / "annotations_train.json", tmp_path / "run", vectors="none", epochs=3)
    with watched_steps() as taken:
        report = train()
    assert taken == list(range(resumed, 16))
    assert report["id"] == regionfeat.describe(other_relation_run)["id"]
    ours, unbroken = ([line.loss for line in read_metrics(run)] for run in (tmp_path / "run", other_relation_run))
    assert (len(ours), ours) == (2, unbroken)
    assert not (tmp_path / "run/last.safetensors").exists()
