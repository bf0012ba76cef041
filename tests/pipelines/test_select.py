"""`select`: what it keeps, what it leaves no trace of, and what its fingerprint claims."""

import dataclasses
import random
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

import regionfeat
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.manifests.fingerprint import GIVEN_BOXES, Fingerprint, require_same_features
from regionfeat.data.manifests.folders import STORE
from regionfeat.data.regions import OPTIONAL_COLUMNS
from regionfeat.data.store.gaps import pipeline_gap, with_gaps
from regionfeat.data.store.index import Entry
from regionfeat.data.store.writer import StoreWriter
from regionfeat.graphs.scene import geometric_scene_graph
from tests.builders import add_to_store, assert_same_regions, coco_name, files_in, make_regions, make_store

RECORDS = [make_regions(coco_name(number), number, dtype=np.float32) for number in range(12)]


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return make_store(Path("store"), RECORDS, shard_size=4)


def amend(store, **fields):
    STORE.write_manifest(store, replace(STORE.read_manifest(store), **fields))


def all_bytes(folder):
    """With the Parquet files unpacked."""
    tables = (str(pq.read_table(path).to_pydict()).encode() for path in Path(folder).rglob("*.parquet"))
    return b"".join([*files_in(Path(folder)).values(), *tables])


@pytest.mark.parametrize("seed", range(8))
def test_any_selection_is_what_a_plain_scan_gives(store, seed):
    chance = random.Random(seed)
    shuffled = [dataclasses.replace(regions, scores=regions.object_scores) for regions in RECORDS]
    records = [dataclasses.replace(one, scene_graph=geometric_scene_graph(one, 0.2)) for one in shuffled]
    add_to_store(store, records, shard_size=3)
    keep, drop = chance.sample(range(12), 10), chance.sample(range(12), 2)
    label, most, dtype = chance.choice([None, "dog"]), chance.choice([None, 1, 3]), chance.choice([None, "float16"])
    lists = {"keep": map(str, keep), "drop": [Path(coco_name(number)).stem for number in drop]}
    report = regionfeat.select_images(store, "out", **lists, label=label, regions=most, dtype=dtype)

    wanted = [records[number] for number in sorted(set(keep) - set(drop))]
    wanted = [one for one in wanted if not label or (one.object_scores[one.object_ids == 1] >= 0.2).any()]
    out = regionfeat.open_store("out")
    assert list(out) == [regions.id for regions in wanted]
    assert (report.copied, report.left_out) == (len(wanted), 12 - len(wanted))
    for regions in wanted:
        rows = sorted(np.argsort(-regions.scores)[:most])
        columns = {name: getattr(regions, name)[rows] for name in ("boxes", *OPTIONAL_COLUMNS)}
        kept = dataclasses.replace(regions, features=regions.features[rows].astype(dtype or "float32"), **columns)
        assert_same_regions(out[regions.id], dataclasses.replace(kept, scene_graph=geometric_scene_graph(kept, 0.2)))
        assert out.entry(regions.id).regions == len(rows)
    assert (out.manifest.dtype, out.manifest.complete) == (dtype or "float32", True)
    assert regionfeat.verify("out").damage == []


def test_the_best_of_a_range_are_what_extracting_fewer_gives(pictures, detr_weights):
    for regions in ("6-20", "4"):
        regionfeat.extract_images(pictures, regions, weights=detr_weights, regions=regions, size=64, workers=0)
    regionfeat.select_images("6-20", "cut", regions=4)
    cut, extracted = regionfeat.open_store("cut"), regionfeat.open_store("4")
    assert cut.fingerprint == extracted.fingerprint
    assert [cut.records(image_id) for image_id in cut] == [extracted.records(image_id) for image_id in extracted]


@pytest.mark.parametrize(
    ("before", "most", "changes"),
    [
        (Fingerprint("d", regions="3-6"), 2, {"regions": "2"}),
        (Fingerprint("d", regions="3-6"), 4, {"regions": "3-4"}),
        (Fingerprint("d", regions="6-100"), 6, {"regions": "6"}),
        (Fingerprint("d", regions="3-6"), 50, {}),
        (Fingerprint("d", regions="a grid of 7x7", grid=7), 4, {"best": 4}),
        (Fingerprint("d", regions=GIVEN_BOXES), 4, {"best": 4}),
        (Fingerprint(source="theirs"), 4, {"best": 4}),
        (Fingerprint(source="theirs"), 6, {}),
    ],
)
def test_the_fingerprint_follows(store, before, most, changes):
    amend(store, fingerprint=before)
    regionfeat.select_images(store, "out", regions=most)
    after = STORE.read_manifest(Path("out")).fingerprint
    assert after == replace(before, **changes)
    for pair in ((before, after), (after, before)) if changes else ():
        with pytest.raises(RegionfeatError):
            require_same_features(*pair, "", "")


def test_graphs_that_cannot_be_made_again_keep_their_origin_and_their_kept_rows(store):
    before = regionfeat.open_store(store)
    with StoreWriter(store) as writer:
        for image_id, regions in before.items():
            writer.replace_graph(before.entry(image_id), regions.scene_graph._replace(source="learned"), "abc")
    regionfeat.select_images(store, "out", regions=3)
    out = regionfeat.open_store("out")
    for regions in RECORDS:
        objects = tuple(thing for thing in regions.scene_graph.objects if thing.row < 3)
        edges = tuple(edge for edge in regions.relations if max(edge.subject, edge.object) < 3)
        assert out[regions.id].scene_graph == ("learned", objects, edges)
        assert out.entry(regions.id).graph_run == "abc"


def test_a_takedown_leaves_no_trace_even_of_what_out_held(store):
    gone, late = RECORDS[5], make_regions("late.jpg", 99, dtype=np.float32)
    with StoreWriter(store) as writer:
        writer.add(Entry("beside.jpg", "", 0, 0), RECORDS[0])
        writer.add_failure(Entry("secret.jpg", "/photos/secret.jpg", 0, 0), "secret.jpg is broken")
        writer.add_failure(Entry("other.jpg", "", 0, 0), "broken")
    with StoreWriter(store) as writer:  # as if stopped between a record and its entry
        writer.add(Entry("early.jpg", "", 0, 0), RECORDS[1])
        writer.add(Entry(late.id, "", 0, 0), late)
        del writer._entries[late.id]
    STORE.write_manifest(store, with_gaps(STORE.read_manifest(store), pipeline_gap(gone.id)))
    add_to_store(store, [late])
    add_to_store(store, [RECORDS[11]])  # whose header has that gap
    regionfeat.select_images(store, "out")
    Path("out/listings").mkdir()
    pq.write_table(regionfeat.open_store(store).entries, f"out/listings/{'0' * 16}.parquet")
    Path(f"out/index.parquet.{'0' * 16}.damaged").write_text(gone.id)
    traces = [gone.id.encode(), b"secret", b"late.jpg", gone.features[0].tobytes(), late.features[0].tobytes()]
    assert all(trace in all_bytes("out") for trace in traces)

    with pytest.raises(RegionfeatError, match="--overwrite"):
        regionfeat.select_images(store, "out", drop=[gone.id])
    report = regionfeat.select_images(store, "out", drop=["5", "secret", "late"], overwrite=True)
    assert [trace for trace in traces if trace in all_bytes("out")] == []
    assert (report.copied, [failure.id for failure in report.failed]) == (13, ["other.jpg"])
    assert report.partial == ["store had not finished"] == regionfeat.describe("out")["partial"]


def test_untouched_shards_are_copied_as_files_but_never_with_damage(store):
    regionfeat.select_images(store, "out", drop=["0"])
    assert len(files_in(store / "shards").items() & files_in(Path("out/shards")).items()) == 2
    Path("out/index.parquet").unlink()
    assert regionfeat.verify("out", repair=True)[:2] == (11, [])
    entry = regionfeat.open_store(store).entry(coco_name(6))
    with (store / "shards" / entry.shard).open("r+b") as file:
        file.seek(entry.offset + 40)
        file.write(b"damage")
    before = files_in(Path("out"))
    with pytest.raises(RegionfeatError, match="checksum"):
        regionfeat.select_images(store, "out", overwrite=True)
    assert files_in(Path("out")) == before


def test_a_stopped_selection_says_so_and_resumes(store, monkeypatch):
    amend(store, guessed_sizes=True, numbers="coco")
    add, added = StoreWriter.add_records, []

    def add_five(writer, *records):
        if len(added) == 5:
            raise KeyboardInterrupt
        added.append(add(writer, *records))

    with monkeypatch.context() as patch:
        patch.setattr(StoreWriter, "add_records", add_five)
        with pytest.raises(KeyboardInterrupt):
            regionfeat.select_images(store, "out", regions=2)
    assert not regionfeat.describe("out")["finished"]
    with pytest.raises(RegionfeatError, match="same options"):
        regionfeat.select_images(store, "out", regions=3)
    assert regionfeat.select_images(store, "out", regions=2)[:2] == (7, 5)
    assert regionfeat.select_images(store, "out", regions=2)[:2] == (0, 12)
    assert regionfeat.describe("out").items() >= {"finished": True, "guessed_sizes": True, "numbers": "coco"}.items()


@pytest.mark.parametrize(
    ("options", "names", "status", "said"),
    [
        (["--drop", "list"], "3\nnobody.jpg", 1, "lacks 1 of the 2 images to drop, such as 'nobody.jpg'"),
        (["--drop", "list"], "twin.jpg", 1, "could be a/twin.jpg or b/twin.jpg"),
        (["--drop", "list"], "\n", 1, "is empty"),
        (["--keep", "list"], "nobody.jpg", 1, "leaves none"),
        (["--keep", "list"], "3\nnobody.jpg", 3, "Not in the store: nobody.jpg"),
        (["--label", "dgo"], "", 1, "The nearest are: dog"),
        (["--regions", "0"], "", 2, "at least 1"),
        (["--out", "store", "--overwrite"], "", 2, "not the store itself"),
    ],
)
def test_no_mistake_passes_silently(store, cli, options, names, status, said):
    add_to_store(store, [dataclasses.replace(RECORDS[0], id=f"{folder}/twin.jpg") for folder in "ab"])
    Path("list").write_text(names)
    result = cli("select", store, "--out", "out", *options)
    assert (result.exit_code, said in result.stderr, Path("out").exists()) == (status, True, status == 3)


def test_features_that_float16_cannot_hold_are_refused(store):
    add_to_store(store, [dataclasses.replace(RECORDS[0], id="huge", features=RECORDS[0].features * 1e6)])
    with pytest.raises(RegionfeatError, match="huge has features too large"):
        regionfeat.select_images(store, "out", dtype="float16")
