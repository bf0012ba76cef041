"""`find` and `inspect` agree with a plain scan of the records, however the store came to be."""

import dataclasses
import json
import random
import shutil
from collections import Counter

import numpy as np
import pytest

import regionfeat
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.regions import Labels, Relation, SceneGraph, SceneObject
from regionfeat.data.store import label_counts, label_files
from regionfeat.data.store.index import Entry, fold_journal
from regionfeat.data.store.phrases import meanings, predicate_stem
from regionfeat.data.store.writer import StoreWriter
from regionfeat.graphs.scene import PREDICATES
from tests.builders import LABELS, add_to_store, files_in, make_regions, make_store, write_tsv

PHRASES = [
    *((None, None, thing) for thing in LABELS.objects),
    *((None, colour, thing) for colour in LABELS.attributes for thing in (None, *LABELS.objects)),
    *((subject, predicate, "traffic light") for subject in LABELS.objects for predicate in (*PREDICATES, "next to")),
]


def scan(store, subject, middle, thing, least):
    """Each match's id, score and rows, best first."""
    found = []
    for regions in store.values():
        if subject:
            names = regions.objects
            sure = {name for name, score in zip(names, regions.object_scores, strict=True) if score >= least}
            hits = [
                (np.float32(score), (one, other))
                for one, predicate, other, score in regions.relations
                if (names[one], predicate, names[other]) == (subject, middle, thing) and {subject, thing} <= sure
            ]
        else:
            hits = []
            for row, (name, colour) in enumerate(zip(regions.objects, regions.attributes, strict=True)):
                score = min(regions.object_scores[row] if thing else 1, regions.attribute_scores[row] if middle else 1)
                if thing in (None, name) and middle in (None, colour) and score >= least:
                    hits.append((score, (row,)))
        if hits:
            found.append((regions.id, max(hits)[0], tuple(sorted({row for _, rows in hits for row in rows}))))
    return sorted(found, key=lambda match: -match[1])


def assert_as_scanned(path, least=0.2):
    store, total = regionfeat.open_store(path), 0
    for words in PHRASES:
        phrase, expected = " ".join(filter(None, words)).title(), scan(store, *words, least)
        assert [(m.id, m.score, m.rows) for m in regionfeat.find_matches(store, phrase, least)] == expected
        assert regionfeat.find_images(path, phrase, min_score=least) == [match[0] for match in expected]
        total += len(expected)
    assert total
    counts = {thing: len(scan(store, None, None, thing, 0.2)) for thing in LABELS.objects}
    assert regionfeat.describe(path)["commonest_labels"] == +Counter(counts)


@pytest.fixture
def store(tmp_path):
    return make_store(tmp_path / "store", [make_regions(f"{n}.jpg", n) for n in range(12)], shard_size=5)


@pytest.mark.parametrize("seed", range(4))
def test_any_history_of_writes_is_searched_as_it_now_stands(store, seed, monkeypatch):
    monkeypatch.setattr(label_files, "_BLOCK_POSTINGS", 7)
    monkeypatch.setattr(label_files, "_FIRST_READ", 64)
    chance = random.Random(seed)
    for _ in range(5):
        before = regionfeat.open_store(store)
        with StoreWriter(store, chance.choice([1, 3, 50])) as writer:
            for image_id in (f"{n}.jpg" for n in chance.sample(range(20), 6)):
                if (draw := chance.random()) < 0.15:
                    writer.add_failure(Entry(image_id, "", 0, 0), "broken")
                elif draw < 0.6 and image_id in before:
                    graph = before[image_id].scene_graph
                    edges = tuple(edge._replace(predicate="next to") for edge in graph.relations)
                    writer.replace_graph(before.entry(image_id), graph._replace(relations=edges), None)
                else:
                    writer.add(Entry(image_id, "", 0, 0), make_regions(image_id, chance.getrandbits(30)))
        if chance.random() < 0.5:
            fold_journal(store)
    least = chance.choice([0, 0.2, 0.6])
    assert_as_scanned(store, least)
    regionfeat.merge_stores(store, store.with_name("merged"))
    assert_as_scanned(store.with_name("merged"), least)
    for path in sorted((store / "labels").iterdir())[::2]:
        path.unlink()
    assert_as_scanned(store, least)


def test_no_shard_is_read(store):
    expected = [regionfeat.find_images(store, phrase) for phrase in ("dog", "red cat", "cup left of dog")]
    shutil.rmtree(store / "shards")
    assert [regionfeat.find_images(store, phrase) for phrase in ("dog", "red cat", "cup left of dog")] == expected
    assert expected[0]


def test_a_damaged_label_file_changes_no_answer_and_is_reported_and_rebuilt(store):
    before, expected = files_in(store / "labels"), regionfeat.find_images(store, "dog")
    path, other, _ = sorted((store / "labels").iterdir())
    intact = path.read_bytes()
    flips = (intact[:at] + bytes([intact[at] ^ 16]) + intact[at + 1 :] for at in (0, 17, 23, 25, 50, len(intact) - 9))
    for content in (*flips, b"", intact[:-1], intact + b"\0", other.read_bytes()):
        path.write_bytes(content)
        assert regionfeat.find_images(store, "dog") == expected
        assert [damage.file for damage in regionfeat.verify(store).damage] == [path]
    shutil.rmtree(store / "labels")
    (store / "index.parquet").unlink()
    assert regionfeat.verify(store, repair=True).damage == []
    assert files_in(store / "labels") == before


def test_a_bucket_gives_the_same_answers(store, bucket):
    regionfeat.select_images(store, f"{bucket}/copy")
    regionfeat.select_images(f"{bucket}/copy", f"{bucket}/copy2")
    regionfeat.select_images(f"{bucket}/copy", f"{bucket}/copy2", drop=["0.jpg"], overwrite=True)
    assert regionfeat.verify(f"{bucket}/copy2").damage == []
    for phrase in ("dog", "blue", "red cat"):
        expected = [image_id for image_id in regionfeat.find_images(store, phrase) if image_id != "0.jpg"]
        assert regionfeat.find_images(f"{bucket}/copy2", phrase) == expected


@pytest.mark.parametrize(
    "forms",
    [
        ("ride", "riding", "Rides a"),
        ("sit on", "sitting on"),
        ("has", "have"),
        ("park on", "parked on"),
        ("feed", "feeding"),
        ("on the left of", "left of"),
        ("on the top of", "on top of"),
        ("lying on", "lie on"),
    ],
)
def test_a_predicate_is_found_in_any_of_its_forms(store, forms):
    things = SceneObject(0, "cat", ()), SceneObject(1, "dog", ())
    regions = dataclasses.replace(make_regions("new", count=2), object_ids=np.int32([0, 1]), object_scores=None)
    for stored in forms:
        graph = SceneGraph("learned", things, (Relation(0, stored.lower(), 1, 0.01),))
        add_to_store(store, [dataclasses.replace(regions, scene_graph=graph, scores=None)])
        assert all("new" in regionfeat.find_images(store, f"cat {form} dog") for form in forms)
        assert "new" not in regionfeat.find_images(store, f"dog {stored} cat")


def test_different_predicates_stay_apart():
    predicates = ["on", "in", "on top of", "left of", "right of", "sit on", "sit next to", "has", "hold", "by", "use"]
    assert len(set(map(predicate_stem, predicates))) == len(predicates)


def test_a_phrase_has_every_meaning_that_the_labels_allow():
    labels = Labels(("orange", "Hot-Dog", "dog"), ("hot", "orange"))
    assert [meaning[:2] for meaning in meanings("orange", labels)] == [(0, -1), (-1, 1)]
    assert [meaning[:2] for meaning in meanings("a HOT dog", labels)] == [(1, -1), (2, 0)]


def test_the_command_lists_ids_and_explains_what_it_does_not_know(store, cli):
    expected = regionfeat.find_images(store, "red cat")
    assert cli("find", store, "red", "cat").stdout.split() == expected
    assert json.loads(cli("find", store, "red cat", "--json").stdout) == {"images": expected}
    unknown = cli("find", store, "red trafic light")
    assert (unknown.exit_code, "The nearest are: traffic light" in unknown.stderr) == (1, True)
    assert "no label 'dgo'. The nearest are: dog" in cli("find", store, "red dgo").stderr
    assert "predicate 'abuve'. The nearest are: above" in cli("find", store, "cat abuve dog").stderr
    assert cli("find", store, " ").exit_code == cli("find", store, "dog", "--min-score", "20").exit_code == 2


def test_a_store_without_label_names_says_so(tmp_path):
    regionfeat.import_features(write_tsv(tmp_path / "a.tsv", ["1", "2"]), tmp_path / "store")
    with pytest.raises(RegionfeatError, match="no label names"):
        regionfeat.find_images(tmp_path / "store", "dog")
    assert "commonest_labels" not in regionfeat.describe(tmp_path / "store")


def test_inspect_says_when_it_counted_a_sample(store, monkeypatch):
    assert "labels_counted_in" not in regionfeat.describe(store)
    monkeypatch.setattr(label_counts, "_MOST_SHARDS", 2)
    assert regionfeat.describe(store)["labels_counted_in"] in (7, 10)
    monkeypatch.setattr(label_counts, "_MOST_SCANNED", 3)
    shutil.rmtree(store / "labels")
    facts = regionfeat.describe(store)
    assert max(facts["commonest_labels"].values()) <= facts["labels_counted_in"] == 3
