import dataclasses

import pytest

from tests.builders import coco_name, make_regions, make_store


@pytest.fixture
def records():
    """Ragged, of differing non-square sizes, and with no scores or labels on one."""
    made = [dataclasses.replace(make_regions(coco_name(10 * n), n), width=640 + n, height=481) for n in range(7)]
    bare = dict.fromkeys(("scores", "object_ids", "object_scores", "attribute_ids", "attribute_scores", "scene_graph"))
    return [*made[:-1], dataclasses.replace(made[-1], **bare)]


@pytest.fixture
def store(tmp_path, records):
    return make_store(tmp_path / "store", records, shard_size=3)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
