"""Batches for a user's own loop, against the store's records and the annotations."""

import dataclasses
import json
import pickle
import tarfile

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, DistributedSampler, Subset
from torch.utils.data._utils.pin_memory import pin_memory

import regionfeat
from regionfeat.data.regions import Relation, SceneGraph, SceneObject
from regionfeat.data.store.index import fold_journal
from tests.builders import add_to_store, make_regions, make_store, write_captions, write_table
from tests.released.test_released import ARCHIVES

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*")


def scattered(number):
    """Scores are in no order, and nodes are some of the rows, so that no two numberings agree by chance."""
    random = np.random.default_rng(number)
    regions = make_regions(f"{number}.jpg", number, count=int(random.integers(3, 9)))
    rows = np.sort(random.choice(len(regions), len(regions) - 1, replace=False)).tolist()
    pairs = [random.choice(rows, 2, replace=False).tolist() for _ in range(number % 7)]
    relations = tuple(Relation(first, f"near {(number + first) % 5}", second, 1.0) for first, second in pairs)
    graph = SceneGraph("geometric", tuple(SceneObject(row, regions.objects[row], ("red",)) for row in rows), relations)
    scores = random.permutation(regions.scores)
    return dataclasses.replace(regions, width=640 + number, scores=scores, scene_graph=graph if number else None)


def prepared(annotations, **options):
    out = annotations.with_suffix(".dataset")
    regionfeat.prepare_dataset(annotations.parent / "store", annotations, out, **{"parser": "none", **options})
    return out


@pytest.fixture
def store(tmp_path):
    return make_store(tmp_path / "store", list(map(scattered, range(20))))


@pytest.fixture
def questions(store, tmp_path):
    rows = [(f"{n * 7 % 20}.jpg", "Is it " + "very " * n + f"W{n}?", f"a{n % 4}") for n in range(45)]
    return prepared(write_table(tmp_path / "questions.csv", rows))


def whole(dataset):
    return dataset.collate(list(dataset))


def assert_holds_the_records(batch, dataset, most=None):
    expected_edges = []
    for place, image_id in enumerate(batch.image_ids):
        record, mask = dataset.dataset.store[image_id], batch.mask[place]
        rows = list(range(len(record)))
        rows = rows[:most] if record.scores is None else sorted(sorted(rows, key=lambda r: -record.scores[r])[:most])
        np.testing.assert_array_equal(
            batch.features[place, mask], record.features[rows].astype(np.float32), strict=True
        )
        np.testing.assert_array_equal(batch.boxes[place, mask], record.boxes[rows])
        size = [record.width, record.height]
        np.testing.assert_allclose(batch.unit_boxes[place, mask], record.boxes[rows] / (size * 2), rtol=1e-6)
        assert batch.sizes[place].tolist() == size
        assert not batch.features[place, ~mask].any()
        expected_edges += [
            (place, place, record.features[subject].tolist(), record.features[target].tolist(), predicate)
            for subject, predicate, target, _ in record.relations
            if subject in rows and target in rows
        ]
    owners, ends = batch.edge_index // batch.mask.shape[1], batch.features.flatten(0, 1)[batch.edge_index]
    predicates = [dataset.vocabulary.predicates[number] for number in batch.edge_type]
    assert list(zip(*owners.tolist(), *ends.tolist(), predicates, strict=True)) == expected_edges
    return len(expected_edges)


@pytest.mark.parametrize(("most", "start"), [(None, None), (1, None), (3, None), (5, "fork"), (None, "spawn")])
def test_shuffled_batches_hold_each_example_once_with_its_images_records(questions, most, start):
    dataset = regionfeat.torch_dataset(questions, regions=most)
    rows = {row["id"]: row for row in regionfeat.open_dataset(questions).examples().to_pylist()}
    options = {"num_workers": int(bool(start)), "multiprocessing_context": start, "collate_fn": dataset.collate}
    edges = 0
    for batch in DataLoader(dataset, 8, shuffle=True, generator=torch.Generator().manual_seed(0), **options):
        edges += assert_holds_the_records(batch, dataset, most)
        for place, row in enumerate(map(rows.pop, batch.ids)):
            assert (batch.texts[place], batch.image_ids[place]) == (row["text"], row["image"])
            assert dataset.vocabulary.decode(batch.words[place]) == row["words"]
            assert batch.targets[place].tolist() == [answer in row["answers"] for answer in dataset.vocabulary.answers]
        assert torch.equal(batch.word_mask, batch.words != 0)
        assert batch.heads is batch.dependencies is None
    assert not rows
    assert bool(edges) == (most != 1)


def test_it_works_with_torchs_samplers_and_wrappers(questions):
    dataset = regionfeat.torch_dataset(questions)
    ids = whole(dataset).ids
    samplers = [DistributedSampler(dataset, 3, rank) for rank in range(3)]
    loaders = [DataLoader(dataset, 4, sampler=sampler, collate_fn=dataset.collate) for sampler in samplers]
    assert sorted(name for loader in loaders for batch in loader for name in batch.ids) == sorted(ids)
    [batch] = DataLoader(ConcatDataset([Subset(dataset, [-1, 3]), dataset]), 50, collate_fn=dataset.collate)
    assert batch.ids == [ids[-1], ids[3], *ids]


def test_a_batch_moves_and_is_pinned_whole(questions, monkeypatch):
    batch = whole(regionfeat.torch_dataset(questions))
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, *_: tensor.to("meta"))  # Pinning needs a GPU.
    for moved in (batch.to("meta"), pin_memory(batch)):
        assert [field.device.type for field in moved if torch.is_tensor(field)] == ["meta"] * 10
        assert moved.texts == batch.texts


def test_a_test_split_is_numbered_by_the_training_splits_vocabulary(store, tmp_path):
    train = prepared(write_table(tmp_path / "a.csv", [("1.jpg", "is it red", "yes"), ("1.jpg", "is it", "no")]))
    test = prepared(write_table(tmp_path / "b.csv", [("6.jpg", "a red", "yes"), ("1.jpg", "?", "maybe")]))
    vocabulary = pickle.loads(pickle.dumps(regionfeat.torch_dataset(train).vocabulary))
    batch = whole(regionfeat.torch_dataset(test, vocabulary))
    assert list(map(vocabulary.decode, batch.words)) == [["<unknown>", "red"], ["<unknown>"]]
    assert (vocabulary.answers, batch.targets.tolist()) == (["no", "yes"], [[0, 1], [0, 0]])
    [known] = scattered(1).relations
    expected = [r.predicate if r.predicate == known.predicate else "<unknown>" for r in scattered(6).relations]
    assert "<unknown>" in expected
    assert [vocabulary.predicates[number] for number in batch.edge_type] == [*expected, known.predicate]


def test_targets_are_vqas_credits_or_the_soft_labels(store, tmp_path):
    answers = [["kite"] * 7 + ["two", "2", "bird"], {"bird": 1, "kite": 0.25}]
    lines = [json.dumps({"image": "1.jpg", "question": "what", "answer": answer}) for answer in answers]
    (tmp_path / "soft.jsonl").write_text("\n".join(lines))
    (tmp_path / "answers.txt").write_text("bird\n2\nkite\n")
    path = prepared(tmp_path / "soft.jsonl")
    batch = whole(regionfeat.torch_dataset(path, answers=tmp_path / "answers.txt"))
    np.testing.assert_allclose(batch.targets, [[0.3, 0.6, 1], [1, 0, 0.25]], rtol=1e-6)
    assert whole(regionfeat.torch_dataset(path, most_answers=1)).targets.shape == (2, 1)


def test_captions_and_unanswered_questions_have_no_targets(questions, tmp_path):
    captions = regionfeat.torch_dataset(prepared(write_captions(tmp_path / "c.csv", [("3.jpg", "A dog's cup.")])))
    assert captions.vocabulary.decode(captions[0].words) == ["a", "dog", "'s", "cup"]
    assert whole(captions).targets is None
    unanswered = prepared(write_table(tmp_path / "unanswered.csv", [("3.jpg", "Is it?", "")]))
    assert whole(regionfeat.torch_dataset(unanswered, regionfeat.torch_dataset(questions).vocabulary)).targets is None
    with pytest.raises(regionfeat.RegionfeatError, match="this vocabulary has none"):
        regionfeat.torch_dataset(questions, captions.vocabulary)


def test_node_rows_are_those_of_the_objects(questions):
    images = regionfeat.open_dataset(questions).images(["node_rows", "image", "nodes"]).to_pylist()
    for image in images:
        record = scattered(int(image["image"].removesuffix(".jpg")))
        objects = [(thing.name, thing.row) for thing in record.scene_graph.objects] if record.scene_graph else []
        others = ["red"] * len(objects) + [relation.predicate for relation in record.relations]
        assert list(zip(image["nodes"], image["node_rows"], strict=True)) == objects + [(name, None) for name in others]
    assert len(images) == 20


def test_annotated_graphs_are_never_given_as_rows(store, tmp_path):
    objects = {"7": {"name": "cat", "relations": [{"name": "on", "object": "8"}]}, "8": {"name": "mat"}}
    (graphs := tmp_path / "graphs.json").write_text(json.dumps({"3": {"objects": objects}}))
    path = prepared(write_table(tmp_path / "q.csv", [("3.jpg", "what", "cat")]), scene_graphs=graphs)
    batch = whole(regionfeat.torch_dataset(path))
    assert batch.edge_index is batch.edge_type is None
    with pytest.raises(regionfeat.RegionfeatError, match="nodes are not regions"):
        regionfeat.open_dataset(path).images(["node_rows"])


def test_a_stale_dataset_is_refused(store, questions):
    add_to_store(store, [dataclasses.replace(scattered(3), scene_graph=None)])
    fold_journal(store)
    with pytest.raises(regionfeat.RegionfeatError, match=r"stale: 1 of its images, such as 3\.jpg"):
        regionfeat.torch_dataset(questions)
    assert whole(regionfeat.torch_dataset(questions, edges=False)).edge_index is None
    add_to_store(store, [make_regions("4.jpg", 99)])
    with pytest.raises(regionfeat.RegionfeatError, match=r"stale: 1 of its images, such as 4\.jpg"):
        regionfeat.torch_dataset(questions, edges=False)


@pytest.mark.parametrize("options", [{"regions": 0}, {"most_answers": 1.5}, {"vocabulary": "train.dataset"}])
def test_a_bad_option_is_named(questions, options):
    with pytest.raises(regionfeat.RegionfeatError, match=f"^{next(iter(options))} must be"):
        regionfeat.torch_dataset(questions, **options)


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_released_datasets_give_their_edges_and_trees(archive, tmp_path):
    with tarfile.open(archive) as files:
        files.extractall(tmp_path, filter="data")
    for name in ("learned", "captions", "questions"):
        dataset = regionfeat.torch_dataset(tmp_path / f"{name}.dataset", regions=3)
        batch = whole(dataset)
        assert assert_holds_the_records(batch, dataset, 3)
    assert not batch.word_mask.all()
    for place, row in enumerate(dataset.dataset.examples().to_pylist()):
        assert batch.heads[place].tolist() == row["heads"] + list(range(len(row["heads"]), batch.words.shape[1]))
        names = [dataset.vocabulary.dependencies[number] for number in batch.dependencies[place] if number]
        assert names == row["dependencies"]


def test_a_vocabulary_of_the_first_tokeniser_reads_words_as_it_was_taught(store, tmp_path, spacy_model):
    rows = [("1.jpg", "is it 50% full", "no")]
    path = prepared(write_table(tmp_path / "plain.csv", rows))
    vocabulary = dataclasses.replace(regionfeat.torch_dataset(path).vocabulary, tokeniser=1)
    assert vocabulary.decode(regionfeat.torch_dataset(path, vocabulary)[0].words) == ["is", "it", "50", "full"]
    with pytest.raises(regionfeat.RegionfeatError, match="another version's words"):
        regionfeat.torch_dataset(prepared(write_table(tmp_path / "trees.csv", rows), parser=spacy_model), vocabulary)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_store_whose_ids_are_digits_is_shuffled_and_stays_a_mapping(tmp_path, workers):
    records = [dataclasses.replace(make_regions(str(number), number), width=number) for number in range(1, 13)]
    store = regionfeat.open_store(make_store(tmp_path / "store", records))
    options = {"collate_fn": regionfeat.collate, "num_workers": workers, "generator": torch.Generator().manual_seed(0)}
    seen = []
    for batch in DataLoader(store, 5, shuffle=True, **options):
        for features, mask, (number, _) in zip(batch.features, batch.mask, batch.sizes.tolist(), strict=True):
            np.testing.assert_array_equal(features[mask], records[number - 1].features)
            seen.append(str(number))
    assert sorted(seen) == list(store) != seen
    assert store.get(2) is None
    assert store["2"].id == "2"
