import pytest

from regionfeat.data.io.locations import location
from tests.builders import coco_name, make_regions, make_store


@pytest.fixture
def records():
    return [make_regions(coco_name(number), number) for number in range(12)]


@pytest.fixture
def store(bucket, records):
    return make_store(location(bucket) / "store", records, shard_size=5)


@pytest.fixture
def requests(bucket, monkeypatch):
    """The method and the range of each request that this process makes from now on."""
    made, system = [], location(bucket).fs
    call = system._call_s3

    def counted(method, *arguments, **options):
        made.append((method, options.get("Range")))
        return call(method, *arguments, **options)

    monkeypatch.setattr(system, "_call_s3", counted)
    return made
