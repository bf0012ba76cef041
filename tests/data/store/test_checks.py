"""`compare` and `verify`."""

import dataclasses
import json
import os

import numpy as np
import pytest
from PIL import Image

import regionfeat
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.regions import OPTIONAL_COLUMNS
from regionfeat.data.store.verify import lost_images
from tests.builders import coco_name, make_regions, make_store, write_cocoqa


def compare(store, tmp_path, others, **options):
    return regionfeat.compare_stores(store, make_store(tmp_path / "other", others, fingerprint="other"), **options)


@pytest.mark.parametrize("rename", [lambda name: str(int(name[-16:-4])), lambda name: f"elsewhere/{name[10:-4]}.png"])
def test_images_are_paired_by_the_id_rules_and_regions_by_box(store, records, tmp_path, rename):
    def reversed_rows(regions):
        names = ["features", "boxes", *OPTIONAL_COLUMNS]
        return dataclasses.replace(regions, id=rename(regions.id), **{n: getattr(regions, n)[::-1] for n in names})

    facts = compare(store, tmp_path, list(map(reversed_rows, records[:5])))
    assert (facts["images"], facts["only_in_first"], facts["same_percent"]) == (5, 2, 100)
    assert (facts["same_label_percent"], facts["verdict"][:17]) == (100, "The same features")


def test_the_same_boxes_with_other_features_are_told_apart(store, records, tmp_path):
    others = [dataclasses.replace(r, features=r.features + np.float16(0.1), width=481) for r in records]
    facts = compare(store, tmp_path, others, sample=3)
    assert (facts["images"], facts["matched_percent"], facts["same_regions"]) == (3, 100, 0)
    assert facts["verdict"].startswith("Different features")
    assert "3 images differ in size" in facts["verdict"]


def test_stores_with_nothing_or_no_width_in_common(store, tmp_path):
    assert "16 and 9 wide" in compare(store, tmp_path / "a", [make_regions(coco_name(0), width=9)])["verdict"]
    with pytest.raises(RegionfeatError, match="no image is clearly in both"):
        compare(store, tmp_path / "b", [make_regions("cat.jpg")])


def test_the_published_pair_shares_fifteen_regions(cli, real_data, tmp_path):
    stores = [tmp_path / name for name in ("caffe_official_36", "detectron2_port_36")]
    for store in stores:
        regionfeat.import_features(real_data / f"real-features/paired-150367/{store.name}.tsv", store)
    facts = json.loads(cli("compare", *stores, "--json").stdout)
    assert (facts["same_regions"], facts["regions"], facts["verdict"][:6]) == (15, 36, "Partly")


def test_swapped_colour_channels_are_caught(real_data, detr_weights, tmp_path):
    extractor, stores = regionfeat.Extractor(detr_weights, size=128, regions=10), []
    for order in (1, -1):
        for photo in sorted((real_data / "photos").glob("*.jpg"))[:5]:
            pixels = np.array(Image.open(photo).convert("RGB").reduce(3))
            Image.fromarray(pixels[..., ::order]).save(tmp_path / f"{photo.stem}.bmp")
        records = [dataclasses.replace(r, object_ids=None) for r in extractor.map(sorted(tmp_path.glob("*.bmp")))]
        stores.append(make_store(tmp_path / f"store{order}", records))
    assert regionfeat.compare_stores(*stores)["verdict"].startswith("Different features")
    assert regionfeat.compare_stores(stores[0], stores[0])["verdict"].startswith("Identical")


def flip_a_bit(store, image_id):
    entry = store.entry(image_id)
    content = bytearray((shard := store.path / "shards" / entry.shard).read_bytes())
    content[entry.offset + entry.length - 1] ^= 1
    shard.write_bytes(content)
    return shard


def test_verify_names_each_damaged_shard_and_deletes_nothing(cli, store, records):
    assert cli("verify", store).stdout.endswith("all 7 images are intact\n")
    opened = regionfeat.open_store(store)
    flipped, cut = flip_a_bit(opened, records[1].id), store / "shards" / opened.entry(records[6].id).shard
    os.truncate(cut, 100)
    for _ in range(2):
        result = cli("verify", store)
        assert result.exit_code == 1
        assert sorted(text.split()[1] for text in result.stdout.splitlines()) == sorted(map(str, (flipped, cut)))
    assert lost_images(opened) == {records[1].id, records[6].id}
    flip_a_bit(opened, records[1].id)
    assert lost_images(opened) == {records[6].id}


def test_verify_reads_a_datasets_files_and_its_own_images(store, records, tmp_path):
    questions = write_cocoqa(tmp_path / "qa", [(0, "why", "so", 0)])
    regionfeat.prepare_dataset(store, questions, dataset := tmp_path / "dataset", parser="none")
    flip_a_bit(regionfeat.open_store(store), records[1].id)
    assert regionfeat.verify(dataset)[:2] == (1, [])
    shard = flip_a_bit(regionfeat.open_store(store), records[0].id)
    assert [damage.file for damage in regionfeat.verify(dataset).damage] == [shard]
    (part := next((dataset / "examples").iterdir())).write_bytes(b"")
    assert [damage.file for damage in regionfeat.verify(dataset).damage] == [part]
